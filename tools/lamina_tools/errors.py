"""The one kind of failure that the command reports without a traceback."""

import os


class UsageError(Exception):
    """A mistake of the user's. The message names its cause."""


def require_python_file(path: str, otherwise: str) -> None:
    if path.endswith(".ipynb"):
        raise UsageError(f"{path} is a notebook: use `jupyter nbconvert --to script` on it first")
    if not os.path.isfile(path):
        fix = f"did you mean {path}.py?" if os.path.isfile(f"{path}.py") else otherwise
        raise UsageError(f"there is no file {path}: {fix}")
