"""Comparisons, truth values, and tests for special numbers."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import NUMBERS, to_array
from lamina.core.dtypes import promote
from lamina.core.lengths import are_equal
from lamina.lax.arguments import ShapeError
from lamina.lax.bounds import as_positions
from lamina.numpy.creation import asarray, zeros_like
from lamina.numpy.lossless import comparable, difference, lossless
from lamina.numpy.promotion import (
    Binary,
    aligned,
    kind_of,
    named,
    operands,
    require_real,
    unary,
)
from lamina.numpy.ufuncs import ufunc
from lamina.primitives import elementwise, shapes
from lamina.primitives.elementwise import absolute, convert, eq, ge, gt, imag, le, lt, ne, real
from lamina.primitives.reductions import Reduce
from lamina_dialects.lengths import Symbolic, is_static, may_equal
from lamina_dialects.ops.reductions import Combiner
from lamina_dialects.types import BOOL, FLOATS, INEXACT, INTEGERS, U64

__all__ = [
    "allclose", "array_equal", "array_equiv", "equal", "greater", "greater_equal", "isclose",
    "iscomplex", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "isreal", "less",
    "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal", "signbit",
]  # fmt: skip


def _promote_exactly(x: Array, y: Array) -> bool:
    """A traced Python integer may not fit the other's dtype, and none holds uint64 and int64."""
    dtype = promote(map(kind_of, (x, y)))[0]
    return dtype in INTEGERS and np.can_cast(x.dtype, dtype) and np.can_cast(y.dtype, dtype)


def _compared_by_value(compare: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    as_signed = compare(as_positions(x), as_positions(y))
    if U64 not in (x.dtype, y.dtype):
        return as_signed
    is_negative = lt(y if x.dtype == U64 else x, 0)
    return elementwise.select(is_negative, as_signed, compare(convert(x, U64), convert(y, U64)))


def _comparison(name: str, compare: Callable[[Array, Array], Array]) -> Binary:
    def function(x: ArrayLike, y: ArrayLike, /) -> Array:
        if Symbolic in (type(x), type(y)) and all(kind_of(z)[0] in INTEGERS for z in (x, y)):
            wide = (as_positions(z) if type(z) in NUMBERS else to_array(z) for z in (x, y))
            return _compared_by_value(compare, *aligned(wide))
        if getattr(y, "dtype", None) in INTEGERS and getattr(x, "dtype", None) in INTEGERS:
            x, y = to_array(x), to_array(y)
            if x.dtype != y.dtype and not _promote_exactly(x, y):
                return _compared_by_value(compare, *aligned([x, y]))
        try:
            pair = operands(x, y)
        except OverflowError:
            # A Python integer that the dtype cannot hold is on the same side of all as of zero.
            pair = operands(*(float(z) if type(z) is int else zeros_like(z) for z in (x, y)))
        return compare(*pair)

    return named(function, name)


def _ordering(name: str, compare: Callable[[Array, Array], Array]) -> Binary:
    def body(x: Array, y: Array) -> Array:
        if x.dtype.kind != "c":
            return compare(x, y)
        by_imag, by_real = compare(imag(x), imag(y)), compare(real(x), real(y))
        return elementwise.select(eq(real(x), real(y)), by_imag, by_real)

    return _comparison(name, body)


equal, not_equal = _comparison("equal", eq), _comparison("not_equal", ne)
less, less_equal = _ordering("less", lt), _ordering("less_equal", le)
greater, greater_equal = _ordering("greater", gt), _ordering("greater_equal", ge)


def _truths(*values: ArrayLike) -> list[Array]:
    return aligned(convert(to_array(value), BOOL) for value in values)


def logical_not(x: ArrayLike, /) -> Array:
    return elementwise.bitwise_not(*_truths(x))


def _connective(name: Combiner, identity: bool) -> ufunc:
    def function(x: ArrayLike, y: ArrayLike, /) -> Array:
        return combine(*_truths(x, y))

    combine: Binary = getattr(elementwise, f"bitwise_{name}")
    return ufunc(named(function, f"logical_{name}"), identity=identity, combine=name)


logical_and, logical_or = _connective("and", True), _connective("or", False)
logical_xor = _connective("xor", False)


def _everywhere(answer: bool, x: Array) -> Array:
    return shapes.full(x.shape, answer, BOOL)


def isinf(x: ArrayLike, /) -> Array:
    x = to_array(x)
    if x.dtype.kind == "c":
        return isinf(real(x)) | isinf(imag(x))
    return eq(absolute(x), math.inf) if x.dtype in FLOATS else _everywhere(False, x)


def isfinite(x: ArrayLike, /) -> Array:
    x = to_array(x)
    if x.dtype.kind == "c":
        return isfinite(real(x)) & isfinite(imag(x))
    return lt(absolute(x), math.inf) if x.dtype in FLOATS else _everywhere(True, x)


def _is_exactly(infinity: float, x: Array) -> Array:
    require_real("the sign of an infinity", x)
    return eq(x, infinity) if x.dtype in FLOATS else _everywhere(False, x)


isnan = unary("isnan", lambda x: ne(x, x) if x.dtype in INEXACT else _everywhere(False, x))
isposinf = unary("isposinf", lambda x: _is_exactly(math.inf, x))
isneginf = unary("isneginf", lambda x: _is_exactly(-math.inf, x))
iscomplex = unary("iscomplex", lambda x: x.imag != 0)
isreal = unary("isreal", lambda x: x.imag == 0)


def signbit(x: ArrayLike, /) -> Array:
    x = to_array(x)
    require_real("signbit", x)
    if x.dtype in FLOATS:
        x = elementwise.Bitcast(np.dtype(f"i{x.itemsize}"))(x)
    return lt(x, 0) if x.dtype in INTEGERS else _everywhere(False, x)


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    x, y = aligned(lossless(a, b))
    close = ((abs(difference(a, b)) <= atol + rtol * abs(y)) & isfinite(y)) | equal(
        *comparable(a, b)
    )
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def _all(holds: Array) -> Array:
    return Reduce("and", tuple(range(holds.ndim)))(holds)


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    return _all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    x, y = asarray(a1), asarray(a2)
    if (
        x.ndim != y.ndim
        or not all(map(may_equal, x.shape, y.shape))
        or not all(map(are_equal, x.shape, y.shape))
    ):
        return to_array(False)
    return _all((x == y) | (isnan(x) & isnan(y)) if equal_nan else x == y)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    try:
        return _all(equal(asarray(a1), asarray(a2)))
    except ShapeError:
        if not is_static(*asarray(a1).shape, *asarray(a2).shape):
            raise  # They might broadcast at some lengths.
        return to_array(False)
