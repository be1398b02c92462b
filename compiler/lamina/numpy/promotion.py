"""Bringing the operands of a function to one dtype and one shape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import NUMBERS, PYTHON_SCALARS, scalar, to_array
from lamina.core.dtypes import default_dtype, promote
from lamina.core.errors import explain
from lamina.core.naming import published
from lamina.lax.arguments import broadcast_shapes
from lamina.primitives.elementwise import convert
from lamina.primitives.shapes import broadcast_to
from lamina_dialects.lengths import Symbolic
from lamina_dialects.types import BF16, BOOL, F16, F32, F64, I32, INEXACT, DType

# Moves a promoted dtype up to one that a function is defined for.
Widening: TypeAlias = Callable[[DType], DType]
Unary: TypeAlias = Callable[[ArrayLike], Array]
Binary: TypeAlias = Callable[[ArrayLike, ArrayLike], Array]
Function = TypeVar("Function", bound=Callable[..., Array])


def unchanged(dtype: DType) -> DType:
    return dtype


def numeric(dtype: DType) -> DType:
    return I32 if dtype == BOOL else dtype


def inexact(dtype: DType) -> DType:
    if dtype in INEXACT:
        return dtype
    return F64 if dtype.itemsize == 8 else F32


def kind_of(value: ArrayLike) -> tuple[DType, bool]:
    """The dtype, and whether it is weak."""
    if type(value) in PYTHON_SCALARS:
        return default_dtype(type(value)), type(value) is not bool
    if type(value) is Symbolic:  # As an array, it would have to fit the default integer.
        return default_dtype(int), True
    known = to_array(value).type
    return known.dtype, known.weak


def promoted(*values: ArrayLike, to: Widening = unchanged) -> list[Array]:
    """Arrays of one dtype. A Python number is made in that dtype, so it needs no conversion."""
    # The commonest case by far: the first is strongly typed, and no other changes its dtype.
    first = values[0] if values else None
    if isinstance(first, Array) and not first.type.weak and to(dtype := first.type.dtype) is dtype:
        arrays = [first]
        for other in values[1:]:
            if isinstance(other, Array) and other.type.dtype is dtype:
                arrays.append(other)
            elif type(other) in (int, float) and dtype.kind == "f":
                arrays.append(scalar(other, dtype, weak=False))
            else:
                break
        else:
            return arrays
    given = [value if type(value) in NUMBERS else to_array(value) for value in values]
    dtype, weak = promote(map(kind_of, given))
    dtype = to(dtype)
    return [
        (x if x.dtype == dtype else convert(x, dtype, weak))
        if isinstance(x, Array)
        else scalar(x, dtype, weak)
        for x in given
    ]


def aligned(arrays: Iterable[Array]) -> list[Array]:
    """Arrays of one shape, except for scalars, which elementwise primitives take as they are."""
    arrays = list(arrays)
    distinct = {x.type.shape: None for x in arrays if x.type.shape}
    if len(distinct) <= 1:
        return arrays
    shape = _common_shape(*distinct)
    return [broadcast_to(x, shape) if x.type.shape else x for x in arrays]


_common_shape = functools.lru_cache(maxsize=4096)(broadcast_shapes)


def operands(*values: ArrayLike, to: Widening = unchanged) -> list[Array]:
    return aligned(promoted(*values, to=to))


def widened(x: Array) -> Array:
    """Half-precision floats as float32, so that a formula rounds to them only once."""
    return convert(x, F32) if x.dtype in (F16, BF16) else x


def like(x: Array, model: Array) -> Array:
    """`x` with the dtype and weakness of `model`."""
    return convert(x, model.dtype, model.weak_type)


def require_real(name: str, x: Array) -> None:
    if x.dtype.kind == "c":
        raise TypeError(explain(f"`{name}` is not defined for {x.dtype}."))


def unary(name: str, body: Callable[[Array], Array], to: Widening = unchanged) -> Unary:
    """`body`, applied after its argument is promoted."""

    def function(x: ArrayLike, /) -> Array:
        return body(*promoted(x, to=to))

    return named(function, name)


def binary(name: str, body: Callable[[Array, Array], Array], to: Widening = unchanged) -> Binary:
    """`body`, applied after its arguments are promoted and broadcast."""

    def function(x: ArrayLike, y: ArrayLike, /) -> Array:
        return body(*operands(x, y, to=to))

    return named(function, name)


def named(function: Function, name: str) -> Function:
    function.__doc__ = f"As `numpy.{name}`, with JAX's promotion."
    return published(function, "lamina.numpy", name)
