"""The normal distribution's integral and its inverse, accurate far into the tails."""

from __future__ import annotations

import math

from lamina.core.array import Array
from lamina.lax.polynomial import polynomial
from lamina.lax.special.definition import by_precision, special
from lamina.primitives.elementwise import minimum, scale, select, slope, trunc, with_partials
from lamina.primitives.transcendental import erf_inv, erfc, exp, log, log1p, sqrt

_ROOT_TWO, _ROOT_TWO_PI = math.sqrt(2), math.sqrt(2 * math.pi)


def ndtr(x: Array) -> Array:
    return erfc(x * (-1 / _ROOT_TWO)) / 2


def _excess(x: Array) -> Array:
    """1 / (sqrt(pi) erfcx(x)) - x. Where that cancels, Laplace's continued fraction gives it."""
    fraction = 0 * x
    for n in range(by_precision(x, 28, 80), 0, -1):
        fraction = n / 2 / (x + fraction)
    return select(
        x < 2, 1 / (math.sqrt(math.pi) * erfcx(x)) - x, select(x == math.inf, 0, fraction)
    )


@special("erfcx", lambda value, x: -2 * _excess(x) * value)
def erfcx(x: Array) -> Array:
    """exp(x²) erfc(x)."""
    # exp would magnify the rounding of x², so most of it is the square of a short number.
    short = trunc(select(x < -30, -30, x) * 16) / 16
    near = exp(short * short) * erfc(x) * exp((x - short) * (x + short))
    series = [1 / math.sqrt(math.pi)]
    for k in range(1, by_precision(x, 6, 17)):
        series.append(series[-1] * (0.5 - k))
    return select(x < 8, near, polynomial(1 / (x * x), series) / x)


@with_partials(slope(lambda value, x: -_ROOT_TWO * scale(value, _excess(x * (-1 / _ROOT_TWO)))))
def _hazard(x: Array) -> Array:
    """The density over the integral."""
    lower = (2 / _ROOT_TWO_PI) / erfcx(x * (-1 / _ROOT_TWO))
    return select(x < 0, lower, exp(-x * x / 2) / (_ROOT_TWO_PI * ndtr(x)))


@special("log_ndtr", lambda _, x: _hazard(x))
def log_ndtr(x: Array) -> Array:
    lower = log(erfcx(x * (-1 / _ROOT_TWO)) / 2) - x * (x / 2)
    return select(x < 0, lower, log1p(-ndtr(-x)))


def _ndtri_curvature(value: Array, p: Array) -> Array:
    return ndtri(p) * value * value


@with_partials(slope(_ndtri_curvature))
def _ndtri_slope(p: Array) -> Array:
    """One over the density, but not by exp(x² / 2), which would magnify the error of x."""
    tail = minimum(p, 1 - p)
    return select(tail == 0, math.inf, _ROOT_TWO_PI / 2 * erfcx(abs(ndtri(p)) / _ROOT_TWO) / tail)


@special("ndtri", lambda _, p: _ndtri_slope(p))
def ndtri(p: Array) -> Array:
    """In the tails 2 p - 1 has lost p, so Newton's method solves log_ndtr(x) = log p."""
    tail = minimum(p, 1 - p)
    target = log(tail)
    x = -sqrt(-2 * target - log(-4 * math.pi * target))
    for _ in range(by_precision(p, 3, 4)):
        scaled = erfcx(x * (-1 / _ROOT_TWO)) / 2
        x = x - (log(scaled) - x * x / 2 - target) * scaled * _ROOT_TWO_PI
    x = select(tail == 0, -math.inf, x)
    return select(tail < 0.05, select(p < 0.5, x, -x), _ROOT_TWO * erf_inv(2 * p - 1))
