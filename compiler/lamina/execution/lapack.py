"""Finds LAPACK's routines in scipy-openblas32, which is loaded for the first program to use one."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path


@functools.cache
def _library() -> ctypes.CDLL:
    # Importing the package would load it globally, in front of SciPy's copy of the same symbols.
    package = importlib.util.find_spec("scipy_openblas32")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("large factorisations need the package scipy-openblas32")
    return ctypes.CDLL(str(next(Path(package.origin).parent.glob("lib/libscipy_openblas*"))))


def routine_address(name: str) -> int | None:
    return ctypes.cast(_library()[f"scipy_{name}_"], ctypes.c_void_p).value
