"""Finds LAPACK's routines in scipy-openblas32, which is loaded for the first program to use one."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path

HOLD_OFF_FORKS, ALLOW_FORKS, FORK_LOCK = AGAINST_FORKS = (
    "hold_off_forks",
    "allow_forks",
    "fork_lock",
)
"""Among a program's functions: two that go round each call to LAPACK, and their one argument."""


def library_path() -> Path:
    # Importing the package would load it globally, in front of SciPy's copy of the same symbols.
    package = importlib.util.find_spec("scipy_openblas32")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("large factorisations need the package scipy-openblas32")
    return next(Path(package.origin).parent.glob("lib/libscipy_openblas*"))


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path()))


def symbol(routine: str) -> str:
    return f"scipy_{routine}_"


def routine_address(routine: str) -> int | None:
    return ctypes.cast(library()[symbol(routine)], ctypes.c_void_p).value
