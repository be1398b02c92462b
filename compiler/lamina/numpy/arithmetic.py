"""Arithmetic, rounding and signs, one element at a time."""

from __future__ import annotations

import functools

import ml_dtypes
import numpy as np

from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.dtypes import default_dtype
from lamina.core.errors import explain
from lamina.lax.arguments import refuse, static_int
from lamina.lax.bounds import as_positions
from lamina.numpy.logic import greater, isinf, isnan, less, signbit
from lamina.numpy.promotion import (
    Unary,
    aligned,
    binary,
    inexact,
    like,
    numeric,
    operands,
    promoted,
    require_real,
    unary,
    widened,
)
from lamina.numpy.ufuncs import ufunc
from lamina.primitives import elementwise, transcendental
from lamina.primitives.elementwise import convert, div, eq, lt, mul, ne, neg, rem, select, sub
from lamina.primitives.indexing import Check
from lamina_dialects import lengths
from lamina_dialects.lengths import Symbolic
from lamina_dialects.types import BOOL, F64, FLOATS, INEXACT, INTEGERS, SIGNED, UNSIGNED, DType

__all__ = [
    "abs", "absolute", "add", "around", "ceil", "clip", "conj", "conjugate", "copysign", "divide",
    "divmod", "fabs", "fix", "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod",
    "heaviside", "imag", "maximum", "minimum", "mod", "modf", "multiply", "nan_to_num", "negative",
    "nextafter", "positive", "pow", "power", "real", "reciprocal", "remainder", "rint", "round",
    "sign", "square", "subtract", "true_divide", "trunc",
]  # fmt: skip


def _add(x: Array, y: Array) -> Array:
    return (elementwise.bitwise_or if x.dtype == BOOL else elementwise.add)(x, y)


def _multiply(x: Array, y: Array) -> Array:
    return (elementwise.bitwise_and if x.dtype == BOOL else mul)(x, y)


def _absolute(x: Array) -> Array:
    return x if x.dtype.kind in "bu" else elementwise.absolute(x)


def _maximum(x: Array, y: Array) -> Array:
    if x.dtype.kind == "c":
        return select(isnan(x) | (greater(x, y) & ~isnan(y)), x, y)
    return elementwise.maximum(x, y)


def _minimum(x: Array, y: Array) -> Array:
    if x.dtype.kind == "c":
        return select(isnan(x) | (less(x, y) & ~isnan(y)), x, y)
    return elementwise.minimum(x, y)


def _copysign(x: Array, y: Array) -> Array:
    return select(ne(signbit(x), signbit(y)), neg(x), x)


def _heaviside(x: Array, at_zero: Array) -> Array:
    return select(eq(x, 0), at_zero, elementwise.maximum(elementwise.sign(x), 0))


add = ufunc(binary("add", _add), identity=0, combine="add")
multiply = ufunc(binary("multiply", _multiply), identity=1, combine="mul")
subtract, divide = ufunc(binary("subtract", sub)), binary("divide", div, inexact)
negative, positive = ufunc(unary("negative", neg), 1), unary("positive", lambda x: x)
absolute, fabs = unary("absolute", _absolute), unary("fabs", _absolute, inexact)
sign, copysign = unary("sign", elementwise.sign), binary("copysign", _copysign, inexact)
square = unary("square", lax.square, numeric)
reciprocal = unary("reciprocal", lax.reciprocal, inexact)
maximum = ufunc(binary("maximum", _maximum), combine="max")
minimum = ufunc(binary("minimum", _minimum), combine="min")
fmax = binary("fmax", lambda x, y: select(greater(x, y) | isnan(y), x, y))
fmin = binary("fmin", lambda x, y: select(less(x, y) | isnan(y), x, y))
fmod = binary("fmod", rem, numeric)
heaviside = binary("heaviside", _heaviside, inexact)
nextafter = binary("nextafter", elementwise.nextafter, inexact)
conj = unary("conj", lambda x: elementwise.conj(x) if x.dtype.kind == "c" else x)
real = unary("real", lambda x: elementwise.real(x) if x.dtype.kind == "c" else x)
imag = unary("imag", lambda x: elementwise.imag(x) if x.dtype.kind == "c" else lax.full_like(x, 0))


# The primitives truncate a quotient, as C does. Python floors it, which differs when the
# remainder is not zero and its sign is not the divisor's.


def _needs_flooring(left_over: Array, y: Array) -> Array:
    return ne(left_over, 0) & ne(lt(left_over, 0), lt(y, 0))


def _remainder(x: Array, y: Array) -> Array:
    left_over = rem(x, y)
    if x.dtype in UNSIGNED:
        return left_over
    result = select(_needs_flooring(left_over, y), _add(left_over, y), left_over)
    if x.dtype in SIGNED:
        return result
    # Both forms are the identity, except that they give a zero the divisor's sign.
    return select(lt(y, 0), neg(sub(0, result)), elementwise.add(result, 0))


def _floor_divide(x: Array, y: Array) -> Array:
    quotient, left_over = div(x, y), rem(x, y)
    if x.dtype in UNSIGNED:
        return quotient
    if x.dtype in SIGNED:
        return select(_needs_flooring(left_over, y), sub(quotient, 1), quotient)
    if (wide := widened(x)) is not x:
        return like(_floor_divide(wide, widened(y)), quotient)
    # Flooring the rounded quotient would make 1 // 0.1 be 10, where it is 9.
    whole = elementwise.round(div(sub(x, left_over), y))
    floored = select(_needs_flooring(left_over, y), sub(whole, 1), whole)
    return elementwise.stop_gradient(select(eq(y, 0), quotient, _copysign(floored, quotient)))


remainder = binary("remainder", _remainder, numeric)
floor_divide = binary("floor_divide", _floor_divide, numeric)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    return floor_divide(x1, x2), remainder(x1, x2)


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`. An integer has no negative powers."""
    if isinstance(x2, int | np.integer):
        if x2 < 0 and to_array(x1).dtype not in INEXACT:
            raise ValueError(explain(_NEGATIVE_POWER.format(x2)))
        return lax.integer_pow(promoted(x1, to=numeric)[0], int(x2))
    base, exponent = operands(x1, x2, to=numeric)
    if type(x2) is not float and (given := to_array(x2)).dtype in INTEGERS:
        base, exponent = aligned([base, given])  # Promotion could round it, or wrap it.
    if base.dtype in INEXACT:
        return lax.pow(base, exponent)
    if exponent.dtype in SIGNED:
        Check("value", _NEGATIVE_POWER)(exponent >= 0, as_positions(exponent))
    known = exponent.known_value()
    bits = 8 * exponent.itemsize if known is None else int(known.max(initial=1)).bit_length()
    result = lax.full_like(base, 1)
    for bit in range(bits):
        result = select(((exponent >> bit) & 1) == 1, mul(result, base), result)
        base = mul(base, base)
    return result


_NEGATIVE_POWER = "integers cannot be raised to the negative power {}.\nFix: use a float base."

float_power = binary("float_power", transcendental.power, inexact)


def _rounding(name: str, primitive: elementwise.Elementwise) -> Unary:
    return unary(name, lambda x: primitive(x) if x.dtype in INEXACT else x)


floor, ceil = _rounding("floor", elementwise.floor), _rounding("ceil", elementwise.ceil)
trunc = _rounding("trunc", elementwise.trunc)


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimal places, with ties going to the even neighbour."""
    refuse(out=out)
    x, decimals = to_array(a), static_int(decimals, "`decimals`")
    if x.dtype.kind == "c":
        return lax.complex(round(x.real, decimals), round(x.imag, decimals))
    if decimals == 0 or (decimals > 0 and x.dtype not in FLOATS):
        return elementwise.round(x) if x.dtype in FLOATS else x
    if x.dtype in INTEGERS:
        return _nearest_multiple(x, 10**-decimals)
    wide = widened(x) if x.dtype in FLOATS else convert(x, F64)
    # A power of ten that the dtype cannot hold is applied in two parts.
    most = int(np.log10(np.finfo(wide.dtype).max))
    digits = max(decimals, -decimals)
    units = [10.0 ** min(part, most) for part in (digits, digits - most) if part > 0]
    scale, unscale = (mul, div) if decimals > 0 else (div, mul)
    scaled = functools.reduce(scale, units, wide)
    rounded = functools.reduce(unscale, units, elementwise.round(scaled))
    return like(select(isinf(scaled), elementwise.stop_gradient(wide), rounded), x)


def _nearest_multiple(x: Array, unit: int) -> Array:
    if unit > np.iinfo(x.dtype).max:
        return lax.full_like(x, 0)
    below, excess = divmod(x, unit)
    return (below + (excess + (below & 1) > unit // 2)) * unit


rint = unary("rint", round, lambda dtype: dtype if dtype in INEXACT else default_dtype(float))


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional part and the whole part."""
    refuse(out=out)
    (x,) = promoted(x, to=inexact)
    whole = trunc(x)
    return _copysign(select(isinf(x), 0, sub(x, whole)), x), whole


def _within(bound: ArrayLike | None, dtype: DType) -> ArrayLike | None:
    """A Python integer, traced or not, moved to the nearest value that `dtype` holds."""
    limits = np.iinfo(dtype)
    if type(bound) is int:
        return max(limits.min, min(bound, limits.max))
    if type(bound) is Symbolic:
        highest = min(limits.max, np.iinfo(np.int64).max)  # Lengths are computed in int64.
        return lengths.maximum(limits.min, lengths.minimum(bound, highest))
    if isinstance(bound, Array) and bound.weak_type and bound.dtype in SIGNED:
        own = np.iinfo(bound.dtype)
        return lax.clamp(max(limits.min, own.min), bound, min(limits.max, own.max))
    return bound


def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    x = to_array(arr)
    require_real("clip", x)
    if x.dtype in INTEGERS and not x.weak_type:
        min, max = _within(min, x.dtype), _within(max, x.dtype)
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    x = to_array(x)
    if x.dtype.kind == "c":
        return lax.complex(
            *(nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag))
        )
    if x.dtype not in FLOATS:
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    replacements = (
        (isnan(x), nan),
        (eq(x, np.inf), largest if posinf is None else posinf),
        (eq(x, -np.inf), -largest if neginf is None else neginf),
    )
    for special, value in replacements:
        x = select(*aligned([special, like(to_array(value), x), x]))
    return x


true_divide, mod, pow, abs = divide, remainder, power, absolute
conjugate, around, fix = conj, round, trunc
