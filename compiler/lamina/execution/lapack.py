"""Finds LAPACK's routines in scipy-openblas32, which is loaded for the first program to use one."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path

from lamina_runtime.threads import thread_count


@functools.cache
def _library() -> ctypes.CDLL:
    # Importing the package would load it globally, in front of SciPy's copy of the same symbols.
    package = importlib.util.find_spec("scipy_openblas32")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("large factorisations need the package scipy-openblas32")
    library = ctypes.CDLL(str(next(Path(package.origin).parent.glob("lib/libscipy_openblas*"))))
    library.scipy_openblas_set_num_threads(thread_count())
    return library


@functools.cache
def routines(names: tuple[str, ...]) -> ctypes.Array[ctypes.c_void_p]:
    """A table of the routines' addresses, which lasts as long as the process."""
    addresses = (ctypes.cast(_library()[f"scipy_{name}_"], ctypes.c_void_p) for name in names)
    return (ctypes.c_void_p * len(names))(*addresses)
