"""Primitives on one element at a time. Operands have one shape, except that any may be a scalar.

This file has arithmetic, comparison and conversion; `transcendental` has the rest.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lamina.core.array import Array, ArrayLike, Buffer
from lamina.core.conversion import NUMBERS, scalar, to_array, type_of
from lamina.core.dtypes import absorbs, default_dtype
from lamina.core.naming import PickledByName
from lamina.core.primitive import Mask, Operand, Primitive, Tangent
from lamina.core.types import ArrayType
from lamina.primitives import pointwise, reductions, shapes
from lamina.primitives.composite import Composite
from lamina_dialects.ir import Value
from lamina_dialects.lengths import Symbolic
from lamina_dialects.table import Effect
from lamina_dialects.types import BF16, COMPLEXES, F16, F32, INEXACT, DType

if TYPE_CHECKING:
    from lamina.core.lowering import Lowering

# What one operand adds to the result's tangent, from `(tangent, result, *operands)`.
Partial: TypeAlias = Callable[..., Array | None]
# An operand's cotangent, from `(cotangent, *operands)`.
Pullback: TypeAlias = Callable[..., Array]


class Pointwise(Primitive):
    """The rules that all elementwise primitives share."""

    partials: Sequence[Partial | None] = ()  # One for each operand; none if the result is flat.
    pullbacks: Sequence[Pullback | None] = ()  # For each operand in which it can be linear.

    def __call__(self, *operands: ArrayLike) -> Array:
        """A Python number takes the dtype of the last array, where promotion would give it that."""
        for operand in operands:
            if not isinstance(operand, Array):
                return self.bind(_with_numbers_converted(operands))[0]
        return self.bind(operands)[0]  # type: ignore[arg-type]

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        terms = [
            term
            for partial, tangent in zip(self.partials, tangents, strict=False)
            if partial and tangent is not None
            if (term := partial(tangent, result, *operands)) is not None
        ]
        return shapes.broadcast_to(functools.reduce(add, terms), result.shape) if terms else None

    def transpose(self, cotangent: Array, *operands: Operand) -> Sequence[Tangent]:
        cotangents: list[Tangent] = [None] * len(operands)
        for index, operand in enumerate(operands):
            if isinstance(operand, ArrayType):
                pullback = self.pullbacks[index] if self.pullbacks else None
                if pullback is None:
                    raise self.not_linear()
                share = pullback(cotangent, *operands)
                cotangents[index] = share if operand.shape else reductions.total(share)
        return cotangents

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        return self(*aligned_batch(operands, batched, size))


def aligned_batch(operands: Sequence[Array], batched: Mask, size: int) -> list[Array]:
    """An elementwise op's operands for a whole batch: of one shape, but for unbatched scalars."""
    pairs = list(zip(operands, batched, strict=True))
    shape = (size, *max((x.shape[1:] if mapped else x.shape for x, mapped in pairs), key=len))

    def aligned(x: Array, mapped: bool) -> Array:
        if mapped:
            return shapes.broadcast(x, shape, range(x.ndim))
        return shapes.broadcast_to(x, shape) if x.shape else x

    return [aligned(x, mapped) for x, mapped in pairs]


def _with_numbers_converted(operands: Sequence[ArrayLike]) -> list[Array]:
    arrays = [None if type(x) in NUMBERS else to_array(x) for x in operands]
    model = next((array.dtype for array in reversed(arrays) if array is not None), None)

    def converted(number: ArrayLike) -> Array:
        own = default_dtype(int if type(number) is Symbolic else type(number))
        return scalar(number, model if model is not None and absorbs(model, own) else own)

    return [converted(x) if a is None else a for x, a in zip(operands, arrays, strict=True)]


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Pointwise, PickledByName):
    """A row of the op table that has no attributes."""

    name: str
    function: Callable[..., Any]
    partials: Sequence[Partial | None] = ()
    pullbacks: Sequence[Pullback | None] = ()

    @property
    def attributes(self) -> dict[str, Any]:
        return {}

    def evaluate(self, *operands: Buffer) -> Any:
        return self.function(*operands)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Composite, Pointwise, PickledByName):
    """An expression with derivatives of its own, for where the chain rule's would be inexact."""

    name: str
    expression: Callable[..., Array]
    partials: Sequence[Partial | None]

    def formula(self, *operands: Array) -> Array:
        dtype = operands[0].dtype
        if dtype not in (F16, BF16):
            return self.expression(*operands)
        return convert(self.expression(*(convert(x, F32) for x in operands)), dtype)

    def __repr__(self) -> str:
        return self.name


def with_partials(*partials: Partial) -> Callable[[Callable[..., Array]], Formula]:
    return lambda expression: Formula(expression.__name__.lstrip("_"), expression, partials)


class Steepness(enum.IntEnum):
    """How a slope can be infinite where the function's operands are finite."""

    BOUNDED = 0
    STEEP = 1  # By overflow, or in no way that is known.
    POLE = 2  # As for `log`, whose value is infinite there too.
    VERTICAL = 3  # As for `cbrt`: an operand that is flat there may yet give any derivative.
    ROOT = 4  # At a domain's edge, where a flat operand is at an extreme and 0 is a subgradient.


@dataclass(frozen=True)
class Chain(Pointwise):
    """`(tangent, slope)`: the chain rule's product, in which only a zero tangent always wins.

    A slope of zero makes NaN of an infinite tangent, as in `cos(sqrt(x))`. So it does of an
    infinite cotangent, unless it `is_factor` of a product, which keeps `sqrt(d * d)` flat at 0.
    """

    name = "chain"

    steepness: Steepness = Steepness.BOUNDED
    is_factor: bool = False

    @property
    def attributes(self) -> dict[str, Any]:
        return {}

    def evaluate(self, tangent: Buffer, slope: Buffer) -> Any:
        return pointwise.chain(tangent, slope)

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        (x, slope), (dx, dslope) = operands, tangents
        terms = [] if dx is None else [self(dx, slope)]
        terms += [] if dslope is None else [chain(x, dslope)]
        return shapes.broadcast_to(functools.reduce(add, terms), result.shape)

    def transpose(self, cotangent: Array, *operands: Operand) -> Sequence[Tangent]:
        x, slope = operands
        if isinstance(slope, ArrayType):  # In a second derivative.
            return scale.transpose(cotangent, *operands)
        share = (scale if self.is_factor else self)(cotangent, slope)
        return [share if x.shape else reductions.total(share)]


def slope(formula: Callable[..., ArrayLike], steepness: Steepness = Steepness.STEEP) -> Partial:
    """The partial that multiplies a tangent by `formula(result, *operands)`."""
    times = Chain(steepness)
    return lambda tangent, *values: times(tangent, formula(*values))


def _constant_slope(formula: Callable[..., ArrayLike]) -> Partial:
    """For a slope that stays zero nearby wherever it is zero, so that the operand is not used."""
    return lambda tangent, *values: scale(tangent, formula(*values))


def constant_like(value: complex, model: Array) -> Array:
    return scalar(value, model.dtype)


def _same(tangent: Array, *values: Operand) -> Array:
    return tangent


def _negated(tangent: Array, *values: Operand) -> Array:
    return neg(tangent)


class _Multiply(Elementwise):
    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        (x, y), (dx, dy) = operands, tangents
        if dx is None or dy is None:  # The other factor is a constant.
            return super().jvp(result, operands, tangents)
        return add(times_factor(dx, y), times_factor(dy, x))


class _Subtract(Elementwise):
    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        dx, dy = tangents
        if dx is None or dy is None:
            return super().jvp(result, operands, tangents)
        return sub(dx, dy)


def _product(kind: type[Elementwise], name: str, function: Callable[..., Any]) -> Elementwise:
    def times(cotangent: Array, factor: Operand) -> Array:
        if isinstance(factor, ArrayType):
            raise product.not_linear()
        return (scale if cotangent.dtype in INEXACT else mul)(cotangent, factor)

    partials = _constant_slope(lambda _, x, y: y), _constant_slope(lambda _, x, y: x)
    pullbacks = (lambda c, x, y: times(c, y)), (lambda c, x, y: times(c, x))
    product = kind(name, function, partials, pullbacks)
    return product


def _divisor_tangent(tangent: Array, quotient: Array, x: Array, y: Array) -> Array:
    # -x / y² is written with the quotient, since y² may overflow or underflow.
    return Chain(Steepness.POLE, is_factor=True)(tangent, neg(div(quotient, y)))


class _Divide(Elementwise):
    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        (x, y), (dx, dy) = operands, tangents
        if dx is None or dy is None:
            return super().jvp(result, operands, tangents)
        return add(Chain(Steepness.STEEP)(dx, div(1, y)), _divisor_tangent(dy, result, x, y))


def _dividend_cotangent(cotangent: Array, x: Operand, y: Operand) -> Array:
    if isinstance(y, ArrayType):
        raise div.not_linear()
    return unscale(cotangent, y)


@dataclass(frozen=True)
class Unscale(Composite, Pointwise):
    """As `scale` is to `mul`. Multiplying by 1 / y instead would overflow for a subnormal y."""

    name = "unscale"
    partials = (
        lambda tangent, _, x, y: unscale(tangent, y),
        slope(lambda quotient, x, y: neg(unscale(quotient, y)), Steepness.POLE),
    )
    pullbacks = (_dividend_cotangent, None)

    def formula(self, x: Array, y: Array) -> Array:
        return select(eq(x, 0), x, div(x, y))

    def evaluate(self, x: Buffer, y: Buffer) -> Any:
        return pointwise.unscale(x, y)


def share_of_extreme(result: Array, own: Array, other: Array) -> Array:
    """The slope of `max` or `min` in one operand. A tie is shared equally."""
    share = select(eq(other, result), constant_like(0.5, result), 1)
    return select(eq(own, result), share, 0)


def _abs_tangent(tangent: Array, result: Array, x: Array) -> Array:
    if x.dtype not in COMPLEXES:
        return select(ge(x, 0), tangent, neg(tangent))
    direction = sign(x)
    return add(at_apex(real(tangent), real(direction)), at_apex(imag(tangent), imag(direction)))


def _sign_tangent(tangent: Array, result: Array, x: Array) -> Array | None:
    """A real sign is flat. A complex one turns with the part of the tangent that is across it."""
    if x.dtype not in COMPLEXES:
        return None
    cosine, sine, length = real(result), imag(result), absolute(x)
    across = at_apex(imag(tangent), div(cosine, length))
    turn = sub(across, at_apex(real(tangent), div(sine, length)))
    return make_complex(chain(turn, neg(sine)), chain(turn, cosine))


def _real_to_complex(part: Array, *values: Operand) -> Array:
    return make_complex(part, 0)


_EXTREME = (
    _constant_slope(share_of_extreme),
    _constant_slope(lambda result, x, y: share_of_extreme(result, y, x)),
)

chain = Chain()
times_factor = Chain(is_factor=True)
at_apex = Chain(Steepness.ROOT)  # For the slope of a cone, which is bounded but jumps at its tip.

neg: Elementwise = Elementwise("neg", np.negative, [_negated], [_negated])
add: Elementwise = Elementwise("add", np.add, [_same, _same], [_same, _same])
sub: Elementwise = _Subtract("sub", np.subtract, [_same, _negated], [_same, _negated])
mul: Elementwise = _product(_Multiply, "mul", np.multiply)
scale: Elementwise = _product(Elementwise, "scale", pointwise.scale)
div: Elementwise = _Divide(
    "div",
    pointwise.div,
    [_constant_slope(lambda _, x, y: div(1, y)), _divisor_tangent],
    [_dividend_cotangent, None],
)
unscale: Unscale = Unscale()
rem = Elementwise(
    "rem", np.fmod, [_same, _constant_slope(lambda left, x, y: round(div(sub(left, x), y)))]
)
maximum = Elementwise("max", np.maximum, _EXTREME)
minimum = Elementwise("min", np.minimum, _EXTREME)
absolute: Elementwise = Elementwise("abs", np.abs, [_abs_tangent])
nextafter = Elementwise("nextafter", np.nextafter, [_same])

sign: Elementwise = Elementwise("sign", pointwise.sign, [_sign_tangent])
floor = Elementwise("floor", np.floor)
ceil = Elementwise("ceil", np.ceil)
trunc = Elementwise("trunc", np.trunc)
round: Elementwise = Elementwise("round", np.rint)

eq = Elementwise("eq", np.equal)
ne = Elementwise("ne", np.not_equal)
lt = Elementwise("lt", np.less)
le = Elementwise("le", np.less_equal)
gt = Elementwise("gt", np.greater)
ge = Elementwise("ge", np.greater_equal)

bitwise_not = Elementwise("not", np.invert)
bitwise_and = Elementwise("and", np.bitwise_and)
bitwise_or = Elementwise("or", np.bitwise_or)
bitwise_xor = Elementwise("xor", np.bitwise_xor)
popcount = Elementwise("popcount", pointwise.popcount)
clz = Elementwise("clz", pointwise.clz)
shift_left = Elementwise("shift_left", np.left_shift)
shift_right_logical = Elementwise("shift_right_logical", pointwise.shift_right_logical)
shift_right_arithmetic = Elementwise("shift_right_arithmetic", pointwise.shift_right_arithmetic)

# As in JAX, a cotangent c pairs with a tangent t as Re(c t), with no conjugate.
conj: Elementwise = Elementwise("conj", np.conj, [lambda t, *_: conj(t)], [lambda c, _: conj(c)])
real: Elementwise = Elementwise("real", np.real, [lambda t, *_: real(t)], [_real_to_complex])
imag: Elementwise = Elementwise(
    "imag", np.imag, [lambda t, *_: imag(t)], [lambda c, _: make_complex(0, neg(c))]
)
make_complex: Elementwise = Elementwise(
    "complex",
    pointwise.from_parts,
    [_real_to_complex, lambda t, *_: make_complex(0, t)],
    [lambda c, *_: real(c), lambda c, *_: neg(imag(c))],
)


@dataclass(frozen=True)
class Select(Pointwise):
    """`on_true` where the condition holds, and `on_false` elsewhere."""

    name = "select"
    pullbacks = (
        None,
        lambda cotangent, condition, *_: select(condition, cotangent, 0),
        lambda cotangent, condition, *_: select(condition, 0, cotangent),
    )

    def is_weak(self, *operands: ArrayType) -> bool:
        return super().is_weak(*operands[1:])

    def evaluate(self, condition: Buffer, on_true: Buffer, on_false: Buffer) -> Buffer:
        return np.where(condition, on_true, on_false)

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        branches = (0 if tangent is None else tangent for tangent in tangents[1:])
        return shapes.broadcast_to(select(operands[0], *branches), result.shape)


select: Select = Select()


@dataclass(frozen=True)
class IntegerPow(Pointwise):
    name = "integer_pow"

    exponent: int

    def __call__(self, *operands: ArrayLike) -> Array:
        if self.exponent < -1 and type_of(operands[0]).dtype in COMPLEXES:
            # A complex power that overflows has NaN for a part, and so would its reciprocal.
            return IntegerPow(-self.exponent)(div(1, *operands))
        return super().__call__(*operands)

    def evaluate(self, x: Buffer) -> Any:
        return pointwise.integer_pow(x, self.exponent)

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        (x,), (tangent,) = operands, tangents
        if tangent is None or self.exponent == 0:
            return None
        if self.exponent == 1:
            return tangent
        lower = x if self.exponent == 2 else IntegerPow(self.exponent - 1)(x)
        steepness = Steepness.POLE if self.exponent < 0 else Steepness.BOUNDED
        return Chain(steepness, self.exponent == 2)(tangent, mul(self.exponent, lower))


@dataclass(frozen=True)
class Convert(Pointwise):
    """Change the dtype, or only whether it is weak."""

    name = "convert"

    dtype: DType
    weak: bool = False

    @property
    def attributes(self) -> dict[str, Any]:
        return {"dtype": self.dtype}

    def is_weak(self, *operands: ArrayType) -> bool:
        return self.weak

    def lower(self, build: Lowering, *operands: Value) -> Sequence[Value]:
        return operands if operands[0].dtype == self.dtype else super().lower(build, *operands)

    def evaluate(self, x: Buffer) -> Any:
        return pointwise.convert(x, self.dtype)

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        return None if tangents[0] is None else self(tangents[0])

    def transpose(self, cotangent: Array, *operands: Operand) -> Sequence[Tangent]:
        (x,) = operands
        return [convert(cotangent, x.dtype, isinstance(x, ArrayType) and x.weak)]


def convert(x: Array, dtype: DType, weak: bool = False) -> Array:
    """`Convert`, unless `x` has that type already."""
    return x if x.type is ArrayType(x.shape, dtype, weak) else Convert(dtype, weak)(x)


def as_type(x: Array, type: ArrayType) -> Array:
    return convert(x, type.dtype, type.weak)


@dataclass(frozen=True)
class Bitcast(Pointwise):
    """Read the same bits as another dtype of the same width."""

    name = "bitcast"
    data_operands = 0

    dtype: DType

    def evaluate(self, x: Buffer) -> Buffer:
        return x.view(self.dtype)


@dataclass(frozen=True)
class Identity(Pointwise):
    """A mark for transformations, which leaves no op behind."""

    effect = Effect.PURE

    def result_types(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands

    def lower(self, build: Lowering, *operands: Value) -> Sequence[Value]:
        return operands

    def evaluate(self, x: Buffer) -> Buffer:
        return x


@dataclass(frozen=True)
class StopGradient(Identity):
    """The identity, with a derivative of zero."""

    name = "stop_gradient"


stop_gradient = StopGradient()
