"""The operators, methods and properties that `Array` declares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lamina import lax
from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.core.conversion import PYTHON_SCALARS
from lamina.core.dtypes import canonical_dtype
from lamina.core.errors import explain
from lamina.lax.arguments import DTypeLike, ShapeError
from lamina.numpy.indexing import Indexer, getitem
from lamina_dialects.types import BOOL, real_dtype

# Containers are here so that they get an error, where `[0] * x` would repeat the list.
_OPERANDS = (Array, *PYTHON_SCALARS, np.ndarray, np.generic, list, tuple, set, dict)

_COMPARISONS = {
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": jnp.add,
    "sub": jnp.subtract,
    "mul": jnp.multiply,
    "matmul": jnp.matmul,
    "truediv": jnp.divide,
    "floordiv": jnp.floor_divide,
    "mod": jnp.remainder,
    "divmod": jnp.divmod,
    "pow": jnp.power,
    "lshift": jnp.left_shift,
    "rshift": jnp.right_shift,
    "and": jnp.bitwise_and,
    "or": jnp.bitwise_or,
    "xor": jnp.bitwise_xor,
}
# Methods that are the function of the same name. Those that do not exist yet are left out.
_PLAIN = [
    "all", "any", "argmax", "argmin", "argsort", "astype", "choose", "clip", "conj", "conjugate",
    "copy", "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ptp",
    "ravel", "repeat", "round", "searchsorted", "sort", "squeeze", "std", "sum", "swapaxes", "take",
    "trace", "var",
]  # fmt: skip


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Array, other: object) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _gathered(arguments: tuple[Any, ...]) -> Any:
    """Both `f(2, 3)` and `f((2, 3))` mean the pair."""
    return arguments[0] if len(arguments) == 1 else arguments


def _reshape(self: Array, *shape: Any, order: str = "C") -> Array:
    return jnp.reshape(self, _gathered(shape), order)


def _transpose(self: Array, *axes: Any) -> Array:
    return jnp.transpose(self, _gathered(axes) if axes else None)


def _round(self: Array, ndigits: int | None = None) -> Array:
    return jnp.round(self).astype(int) if ndigits is None else jnp.round(self, ndigits)


def _view(self: Array, dtype: DTypeLike) -> Array:
    """The same bytes as another dtype. One of another width changes the last axis's length."""
    wanted, x = canonical_dtype(dtype), self
    if wanted.itemsize != x.itemsize and (not x.ndim or x.shape[-1] * x.itemsize % wanted.itemsize):
        raise ShapeError(explain(f"the last axis of {x.type} is no whole number of {wanted}."))
    length = (x.shape[-1] * x.itemsize // wanted.itemsize,) if x.ndim else ()
    shape = (*x.shape[:-1], *length)
    if x.dtype.kind == "c":
        x = jnp.stack([x.real, x.imag], -1)
    x = x.astype(np.uint8) if x.dtype == BOOL else x
    part = np.dtype(np.uint8) if wanted == BOOL else real_dtype(wanted)
    if part.itemsize > x.itemsize:
        x = x.reshape(x.nbytes // part.itemsize, part.itemsize // x.itemsize)
    x = lax.bitcast_convert_type(x, part)
    if wanted.kind == "c":
        return lax.complex(*jnp.unstack(x.reshape(*shape, 2), axis=-1))
    return x.reshape(shape).astype(wanted)


METHODS: dict[str, Any] = {
    **{f"__{name}__": _operator(f) for name, f in (_COMPARISONS | _ARITHMETIC).items()},
    **{f"__r{name}__": _operator(f, reflected=True) for name, f in _ARITHMETIC.items()},
    **{name: getattr(jnp, name) for name in _PLAIN if hasattr(jnp, name)},
    "__neg__": jnp.negative,
    "__pos__": jnp.positive,
    "__abs__": jnp.absolute,
    "__invert__": jnp.invert,
    "__round__": _round,
    "__getitem__": getitem,
    "flatten": jnp.ravel,
    "reshape": _reshape,
    "transpose": _transpose,
    "view": _view,
    "at": property(Indexer),
    "T": property(jnp.transpose),
    "mT": property(jnp.matrix_transpose),
    "real": property(jnp.real),
    "imag": property(jnp.imag),
}
