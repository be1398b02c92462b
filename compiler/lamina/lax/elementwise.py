"""Functions of one element at a time. Unlike those of `lamina.numpy`, they never promote."""

from __future__ import annotations

import builtins
import enum
import math
from collections.abc import Callable

import numpy as np

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import NUMBERS, scalar, to_array
from lamina.core.dtypes import canonical_dtype, default_dtype
from lamina.core.errors import explain
from lamina.core.naming import published
from lamina.lax.arguments import DTypeLike, ShapeError, broadcast_shapes, static_int
from lamina.lax.key_array import moves_keys_among
from lamina.primitives import elementwise, reductions, shapes, transcendental
from lamina_dialects.lengths import Symbolic
from lamina_dialects.types import BOOL, COMPLEXES, F32, FLOATS, INEXACT, INTEGERS

__all__ = [
    "RoundingMethod", "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh",
    "bitcast_convert_type", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt",
    "ceil", "clamp", "clz", "complex", "conj", "convert_element_type", "cos", "cosh", "div", "eq",
    "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "imag", "integer_pow",
    "is_finite", "le", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg",
    "nextafter", "population_count", "pow", "real", "reciprocal", "rem", "round", "rsqrt", "select",
    "select_n", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sin",
    "sinh", "sqrt", "square", "sub", "tan", "tanh",
]  # fmt: skip


class RoundingMethod(enum.IntEnum):
    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def _stretching(primitive: elementwise.Pointwise) -> Callable[[ArrayLike, ArrayLike], Array]:
    """The primitive, for operands of one rank whose axes of length 1 may be stretched."""

    def function(x: ArrayLike, y: ArrayLike) -> Array:
        if type(x) in NUMBERS or type(y) in NUMBERS:
            return primitive(x, y)
        first, second = to_array(x), to_array(y)
        if first.ndim != second.ndim:
            return primitive(first, second)
        shape = broadcast_shapes(first.shape, second.shape)
        return primitive(shapes.broadcast_to(first, shape), shapes.broadcast_to(second, shape))

    is_bitwise = primitive.name in ("and", "or", "xor")
    return published(function, "lamina.lax", "bitwise_" * is_bitwise + primitive.name)


def _extreme(
    primitive: elementwise.Pointwise, exceeds: elementwise.Pointwise
) -> Callable[[ArrayLike, ArrayLike], Array]:
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""
    of_reals = _stretching(primitive)

    def function(x: ArrayLike, y: ArrayLike) -> Array:
        if getattr(x, "dtype", None) not in COMPLEXES:
            return of_reals(x, y)
        x, y = to_array(x), to_array(y)
        shape = broadcast_shapes(x.shape, y.shape)
        x, y = (
            shapes.broadcast_to(x, shape),
            shapes.broadcast_to(elementwise.convert(y, x.dtype) if y.weak_type else y, shape),
        )
        in_order = [exceeds(part(x), part(y)) for part in (real, imag)]
        wins = elementwise.select(eq(real(x), real(y)), in_order[1], in_order[0])
        return elementwise.select(bitwise_or(wins, ne(x, x)), x, y)

    return published(function, "lamina.lax", primitive.name)


neg, sign, abs = elementwise.neg, elementwise.sign, elementwise.absolute
floor, ceil = elementwise.floor, elementwise.ceil
real, imag = elementwise.real, elementwise.imag
bitwise_not, population_count, clz = elementwise.bitwise_not, elementwise.popcount, elementwise.clz

sqrt, rsqrt, cbrt = transcendental.sqrt, transcendental.rsqrt, transcendental.cbrt
exp, exp2, expm1 = transcendental.exp, transcendental.exp2, transcendental.expm1
log, log1p, logistic = transcendental.log, transcendental.log1p, transcendental.logistic
sin, cos, tan = transcendental.sin, transcendental.cos, transcendental.tan
asin, acos, atan = transcendental.asin, transcendental.acos, transcendental.atan
sinh, cosh, tanh = transcendental.sinh, transcendental.cosh, transcendental.tanh
asinh, acosh, atanh = transcendental.asinh, transcendental.acosh, transcendental.atanh
erf, erfc, erf_inv = transcendental.erf, transcendental.erfc, transcendental.erf_inv

add, sub = _stretching(elementwise.add), _stretching(elementwise.sub)
_multiply, div = _stretching(elementwise.mul), _stretching(elementwise.div)
rem, atan2 = _stretching(elementwise.rem), _stretching(transcendental.atan2)
max = _extreme(elementwise.maximum, elementwise.gt)
min = _extreme(elementwise.minimum, elementwise.lt)
nextafter, complex = _stretching(elementwise.nextafter), _stretching(elementwise.make_complex)
eq, ne = _stretching(elementwise.eq), _stretching(elementwise.ne)
lt, le = _stretching(elementwise.lt), _stretching(elementwise.le)
gt, ge = _stretching(elementwise.gt), _stretching(elementwise.ge)
bitwise_and = _stretching(elementwise.bitwise_and)
bitwise_or = _stretching(elementwise.bitwise_or)
bitwise_xor = _stretching(elementwise.bitwise_xor)
shift_left = _stretching(elementwise.shift_left)
shift_right_logical = _stretching(elementwise.shift_right_logical)
shift_right_arithmetic = _stretching(elementwise.shift_right_arithmetic)


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike = None) -> Array:
    """With `out_dtype`, the factors are converted to that first."""
    if out_dtype is not None:
        x, y = convert_element_type(x, out_dtype), convert_element_type(y, out_dtype)
    return _multiply(x, y)


def integer_pow(x: ArrayLike, y: int) -> Array:
    return elementwise.IntegerPow(static_int(y, "an exponent"))(x)


_power = _stretching(transcendental.power)


def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x` to the power `y`, which has the same dtype or is an integer."""
    base, exponent = to_array(x), to_array(y)
    if base.dtype in FLOATS and exponent.dtype in INTEGERS:
        return _whole_power(base, exponent)
    if base.dtype in INEXACT and (exponent.dtype in INTEGERS or exponent.weak_type):
        exponent = elementwise.convert(exponent, base.dtype, True)
    return _power(x, exponent)


def _whole_power(base: Array, count: Array) -> Array:
    wide = base if base.itemsize >= 4 else elementwise.convert(base, F32)
    exponent = elementwise.convert(count, wide.dtype, True)
    result = _power(wide, exponent)
    # Beyond this every float is even, so rounding an odd count loses the sign of the result.
    exact_up_to, known = 2 / float(np.finfo(wide.dtype).eps), count.known_value()
    if known is None or (np.abs(known.astype(float)) >= exact_up_to).any():
        is_lost = bitwise_and(ge(abs(exponent), exact_up_to), eq(bitwise_and(count, 1), 1))
        is_negative = lt(elementwise.Bitcast(np.dtype(f"i{wide.itemsize}"))(wide), 0)
        result = elementwise.select(bitwise_and(is_lost, is_negative), neg(result), result)
    return elementwise.convert(result, base.dtype, base.weak_type)


def square(x: ArrayLike) -> Array:
    return integer_pow(x, 2)


def reciprocal(x: ArrayLike) -> Array:
    return integer_pow(x, -1)


def conj(x: ArrayLike) -> Array:
    x = to_array(x)
    return elementwise.conj(x) if x.dtype.kind == "c" else complex(x, 0)


def is_finite(x: ArrayLike) -> Array:
    return lt(abs(x), math.inf)


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    nearest = elementwise.round(x)
    if RoundingMethod(rounding_method) == RoundingMethod.TO_NEAREST_EVEN:
        return nearest
    whole = elementwise.trunc(x)
    return elementwise.select(eq(abs(sub(x, whole)), 0.5), add(whole, sign(x)), nearest)


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` held between two bounds. On a bound, as beyond it, the derivative is the bound's."""
    raised = elementwise.select(le(x, min), min, elementwise.maximum(x, min))
    return elementwise.select(ge(raised, max), max, elementwise.minimum(raised, max))


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    return select_n(pred, on_false, on_true)


@moves_keys_among("cases")
def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """For each element, that of the case that `which`, a bool or an integer, numbers."""
    which, (result, *others) = to_array(which), map(to_array, cases)
    if any(case.shape != result.shape for case in others) or which.shape not in ((), result.shape):
        listed = ", ".join(str(case.shape) for case in (result, *others))
        cause = f"select cannot choose by shape {which.shape} between shapes {listed}."
        raise ShapeError(explain(cause, "use `jnp.where`, which broadcasts."))
    if which.dtype not in INTEGERS and (which.dtype != BOOL or len(others) > 1):
        raise TypeError(explain(f"a {which.dtype} cannot choose between {len(cases)} cases."))
    for number, case in enumerate(others, 1):
        result = elementwise.select(
            which if which.dtype == BOOL else ge(which, number), case, result
        )
    return result


def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """Convert to a dtype. Python's `int`, `float` and `complex` give a weak type."""
    weak = any(new_dtype is kind for kind in (int, float, builtins.complex))
    dtype = default_dtype(new_dtype) if weak else canonical_dtype(new_dtype)
    # A number that the dtype can hold must not pass through a default type that cannot.
    if type(operand) in (bool, int, Symbolic) or (type(operand) is float and dtype in INEXACT):
        return scalar(operand, dtype, weak)
    return elementwise.convert(to_array(operand), dtype, weak)


def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same bits as another dtype. A narrower one adds a last axis, and a wider one takes it."""
    x, dtype = to_array(operand), canonical_dtype(new_dtype)
    if dtype.itemsize == x.itemsize:
        return elementwise.Bitcast(dtype)(x)
    narrow, wide = (np.dtype(f"u{size}") for size in sorted((x.itemsize, dtype.itemsize)))
    pieces = wide.itemsize // narrow.itemsize
    splits = dtype.itemsize < x.itemsize
    shape = (*x.shape, pieces) if splits else x.shape
    if shape[-1:] != (pieces,):
        raise ShapeError(explain(f"a {dtype} is made from a last axis of {pieces}, not {x.type}."))
    shifts = mul(shapes.iota(shape, len(shape) - 1, wide), scalar(8 * narrow.itemsize, wide))
    if splits:
        whole = shapes.broadcast(elementwise.Bitcast(wide)(x), shape, range(x.ndim))
        bits = elementwise.convert(shift_right_logical(whole, shifts), narrow)
    else:
        parts = shift_left(elementwise.convert(elementwise.Bitcast(narrow)(x), wide), shifts)
        bits = reductions.Reduce("or", (x.ndim - 1,))(parts)
    return elementwise.Bitcast(dtype)(bits)
