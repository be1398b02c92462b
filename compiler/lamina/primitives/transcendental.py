"""Elementary and special functions, with slopes that stay accurate in the tails."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamina.core.array import Array
from lamina.primitives import pointwise
from lamina.primitives.composite import Composite
from lamina.primitives.elementwise import (
    Elementwise,
    Pointwise,
    absolute,
    add,
    div,
    eq,
    gt,
    lt,
    maximum,
    mul,
    neg,
    real,
    scale,
    select,
    slope,
    stop_gradient,
    sub,
)
from lamina_dialects.types import COMPLEXES

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_NEGLIGIBLE_ONE = {2: 2.0**6, 4: 2.0**13, 8: 2.0**27}  # By width: where x² + 1 rounds to x².


def _unary(name: str, function: Callable[..., Any], formula: Callable[..., Array]) -> Elementwise:
    """A function whose slope is `formula(result, x)`."""
    return Elementwise(name, function, [slope(formula)])


def _square(x: Array) -> Array:
    return mul(x, x)


@dataclass(frozen=True)
class OneMinusSquare(Composite, Pointwise):
    """1 - x² cancels near ±1, and the derivative of (1 - x)(1 + x) near 0. This does neither."""

    name = "one_minus_square"
    partials = (slope(lambda _, x: mul(-2, x)),)

    def formula(self, x: Array) -> Array:
        return mul(sub(1, x), add(1, x))


@dataclass(frozen=True)
class AtanSlope(Composite, Pointwise):
    """1 / (1 + x²). The chain rule would square that, which underflows long before its slope."""

    name = "atan_slope"
    partials = (slope(lambda result, x: scale(scale(mul(-2, result), x), result)),)

    def formula(self, x: Array) -> Array:
        return div(1, add(1, _square(x)))


_one_minus_square, _atan_slope = OneMinusSquare(), AtanSlope()


def _asinh_slope(result: Array, x: Array) -> Array:
    if x.dtype in COMPLEXES:
        turned = mul(x, 1j)
        return mul(rsqrt(add(1, turned)), rsqrt(sub(1, turned)))
    # Long before x² overflows, adding 1 to it changes nothing.
    is_large = gt(absolute(x), _NEGLIGIBLE_ONE[x.itemsize])
    return select(is_large, div(1, absolute(x)), rsqrt(add(1, _square(x))))


def _over_squared_length(x: Array, y: Array) -> Array:
    """x / (x² + y²), with both rescaled so that the squares stay in range."""
    unit = stop_gradient(maximum(absolute(x), absolute(y)))
    x, y = div(x, unit), div(y, unit)
    return div(div(x, add(_square(x), _square(y))), unit)


@dataclass(frozen=True)
class LogisticSlope(Composite, Pointwise):
    """The derivative of `logistic`: e / (1 + e)², for e = exp(-|x|).

    The usual s (1 - s) is all rounding error once s nears 1. This is a primitive so that its own
    derivative, -tanh(x / 2) times itself, does not cancel near 0 either.
    """

    name = "logistic_slope"
    partials = (slope(lambda result, x: mul(result, tanh(mul(x, -0.5)))),)

    def formula(self, x: Array) -> Array:
        is_complex = x.dtype in COMPLEXES
        small = exp(select(lt(real(x), 0), x, neg(x)) if is_complex else neg(absolute(x)))
        return div(small, _square(add(1, small)))


logistic_slope = LogisticSlope()

sqrt = _unary("sqrt", np.sqrt, lambda root, x: div(0.5, root))
rsqrt: Elementwise = _unary("rsqrt", pointwise.rsqrt, lambda y, x: div(mul(-0.5, y), x))
cbrt = _unary("cbrt", np.cbrt, lambda root, x: div(1 / 3, _square(root)))

exp: Elementwise = _unary("exp", np.exp, lambda y, x: y)
exp2 = _unary("exp2", np.exp2, lambda y, x: mul(y, math.log(2)))
expm1 = _unary("expm1", np.expm1, lambda _, x: exp(x))
log = _unary("log", np.log, lambda _, x: div(1, x))
log2 = _unary("log2", np.log2, lambda _, x: div(1 / math.log(2), x))
log1p = _unary("log1p", pointwise.log1p, lambda _, x: div(1, add(1, x)))
logistic = _unary("logistic", pointwise.logistic, lambda _, x: logistic_slope(x))

sin: Elementwise = _unary("sin", np.sin, lambda _, x: cos(x))
cos: Elementwise = _unary("cos", np.cos, lambda _, x: neg(sin(x)))
tan = _unary("tan", np.tan, lambda y, x: add(1, _square(y)))
asin = _unary("asin", np.arcsin, lambda _, x: rsqrt(_one_minus_square(x)))
acos = _unary("acos", np.arccos, lambda _, x: neg(rsqrt(_one_minus_square(x))))
atan = _unary("atan", np.arctan, lambda _, x: _atan_slope(x))

sinh: Elementwise = _unary("sinh", np.sinh, lambda _, x: cosh(x))
cosh: Elementwise = _unary("cosh", np.cosh, lambda _, x: sinh(x))
tanh: Elementwise = _unary("tanh", np.tanh, lambda _, x: mul(4, logistic_slope(mul(2, x))))
asinh = _unary("asinh", np.arcsinh, _asinh_slope)
acosh = _unary("acosh", np.arccosh, lambda _, x: mul(rsqrt(sub(x, 1)), rsqrt(add(x, 1))))
atanh = _unary("atanh", np.arctanh, lambda _, x: div(1, _one_minus_square(x)))

erf = _unary("erf", pointwise.special("erf"), lambda _, x: mul(_ERF_SLOPE, exp(neg(_square(x)))))
erfc = _unary(
    "erfc", pointwise.special("erfc"), lambda _, x: mul(-_ERF_SLOPE, exp(neg(_square(x))))
)
erf_inv = _unary(
    "erf_inv", pointwise.special("erfinv"), lambda y, x: mul(1 / _ERF_SLOPE, exp(_square(y)))
)

atan2 = Elementwise(
    "atan2",
    np.arctan2,
    [
        slope(lambda _, y, x: _over_squared_length(x, y)),
        slope(lambda _, y, x: neg(_over_squared_length(y, x))),
    ],
)
power: Elementwise = Elementwise(
    "pow",
    np.power,
    [
        # `scale` makes x⁰ flat at 0 too, at every order.
        slope(lambda _, x, y: scale(y, power(x, sub(y, 1)))),
        slope(lambda result, x, y: scale(result, log(select(eq(x, 0), 1, x)))),
    ],
)
