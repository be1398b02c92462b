"""Arrays to and from files and text. NumPy does the work, so none of this can be traced."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import save as save
from numpy import savez as savez

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.lax.arguments import DTypeLike
from lamina_dialects.types import BF16

__all__ = ["array_repr", "array_str", "fromfile", "fromiter", "fromstring", "load", "save", "savez"]


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """An `Array` from a `.npy` file, or NumPy's own mapping for a `.npz` one."""
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    # The format has no name for bfloat16, which it saves as pairs of raw bytes.
    return to_array(loaded.view(BF16) if loaded.dtype == "V2" else loaded)


def fromfile(file: Any, dtype: DTypeLike = float, *args: Any, **kwargs: Any) -> Array:
    return to_array(np.fromfile(file, dtype, *args, **kwargs))


def fromiter(iter: Iterable[Any], dtype: DTypeLike, count: int = -1) -> Array:
    return to_array(np.fromiter(iter, dtype, count))


def fromstring(string: str, dtype: DTypeLike = float, count: int = -1, *, sep: str) -> Array:
    return to_array(np.fromstring(string, dtype, count, sep=sep))


def array_repr(arr: ArrayLike, *args: Any, **kwargs: Any) -> str:
    return np.array_repr(np.asarray(arr), *args, **kwargs)


def array_str(a: ArrayLike, *args: Any, **kwargs: Any) -> str:
    return np.array_str(np.asarray(a), *args, **kwargs)
