"""What compiled code needs at run time. Imports NumPy only."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lamina_runtime.artefact import Artefact


def load(path: str | os.PathLike[str]) -> Artefact:
    """A shared library from `lamina compile`, as a function of NumPy arrays.

    A file that is not one, or that cannot run here, raises `manifest.ArtefactError`.
    """
    from lamina_runtime.artefact import Artefact  # The compiler imports this package too.

    return Artefact(path)
