"""`lamina run`: Python itself, in an environment where `jax` is Lamina."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from lamina_tools.errors import require_python_file

JAX_FOLDER = str(Path(__file__).with_name("as_jax"))


def run_as_jax(
    script: str, arguments: Sequence[str], x32: bool, clamp: bool, is_module: bool
) -> NoReturn:
    """Replace this process. Since the environment holds all of it, child processes agree."""
    if not is_module:
        require_python_file(script, "name a script, or a module after -m")
    folders = JAX_FOLDER, os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if x32:
        os.environ["LAMINA_ENABLE_X64"] = "0"
    if clamp:
        os.environ["LAMINA_OUT_OF_BOUNDS"] = "clamp"
    os.execv(sys.executable, [sys.executable, "-m" if is_module else "--", script, *arguments])
