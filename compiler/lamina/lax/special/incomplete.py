"""The regularised incomplete gamma and beta functions.

Series and continued fractions are evaluated from the far end, to a depth chosen from the
arguments. A test for convergence would stop where a fraction ends, but its derivative does not.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.dtypes import default_dtype
from lamina.lax.control_flow import fori_loop
from lamina.lax.polynomial import polynomial
from lamina.lax.special.definition import Special
from lamina.lax.special.gamma import (
    LOG_ROOT_TWO_PI,
    STIRLING_FROM,
    lgamma,
    lgamma1p,
    stirling_error,
)
from lamina.lax.special.ratios import log_beta
from lamina.primitives.elementwise import convert, minimum, scale, select, stop_gradient
from lamina.primitives.transcendental import erfc, exp, expm1, log, log1p, sqrt

_UNIFORM_FROM = 1e5  # From this `a` on, Temme's expansion serves wherever x is near it.
_DEEPEST = 100_000


def _in_double(formula: Callable[..., Array]) -> Callable[..., Array]:
    """Exponents here reach hundreds, and exp magnifies their rounding as many times."""

    def widened(*operands: Array) -> Array:
        result = formula(*(convert(x, default_dtype(float)) for x in operands))
        return convert(result, operands[0].dtype)

    return widened


def _backwards(depths: Array, step: Callable[[Array, Any], Any], last: Any) -> Any:
    """Apply `step(n, state)` for n from the largest depth down to 1."""
    wanted = stop_gradient(minimum(depths, _DEEPEST))
    count = wanted.max(initial=0, where=wanted > 0).astype(int)
    return fori_loop(0, count, lambda i, state: step((count - i).astype(depths.dtype), state), last)


def deviance(a: Array, x: Array) -> Array:
    """x - a - a log(x / a), whose terms cancel where x is near a."""
    ratio = (x - a) / (x + a)
    odd_terms = ratio**3 * polynomial(ratio * ratio, [2 / power for power in range(3, 21, 2)])
    return select(abs(ratio) < 0.1, (x - a) * ratio - a * odd_terms, x - a - a * log(x / a))


def _gamma_weight(a: Array, x: Array) -> Array:
    """log(x^a e^-x / Gamma(a))."""
    large = log(a) / 2 - LOG_ROOT_TWO_PI - stirling_error(a) - deviance(a, x)
    return select(a < STIRLING_FROM, a * log(x) - x - lgamma(a), large)


def _uniform_tail(a: Array, x: Array, side: int) -> Array:
    """Temme's expansion of the upper tail (`side` 1) or the lower one (-1)."""
    u = (x - a) / a
    eta = u * sqrt(polynomial(-u, [2 / power for power in range(2, 22)]))
    first = -1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600
    second = polynomial(eta, [-1 / 540, -1 / 288, 1 / 378, -77 / 77760]) + 25 / 6048 / a
    rest = exp(-a * eta * eta / 2) / sqrt(2 * math.pi * a) * (polynomial(eta, first) + second / a)
    return erfc(side * eta * sqrt(a / 2)) / 2 + side * rest


def _small_upper_tail(a: Array, x: Array) -> Array:
    """For a and x below about 1, where one minus the lower tail would cancel."""
    exponent = a * log(x) - lgamma1p(a)
    total = 0 * x
    for n in range(20, 0, -1):
        total = (total + 1 / (a + n)) * x * (-1 / n)
    return -expm1(exponent) - a * exp(exponent) * total


def _incomplete_gamma(side: int, a: Array, x: Array) -> Array:
    is_uniform = (a > _UNIFORM_FROM) & (abs(x - a) < 0.15 * a)
    is_low = (x < a) | (x < 1.1)

    def step(n: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        series, fraction = state
        return 1 + series * x / (a + n), n * (a - n) / (x - a + 2 * n + 1 + fraction)

    depths = select(is_uniform, 0, 100 + minimum(9 * sqrt(a), 40 / abs(log(x / a))))
    series, fraction = _backwards(depths, step, (0 * x, 0 * x))
    weight = exp(_gamma_weight(a, x))
    nearer = select(is_low, weight / a * series, weight / (x - a + 1 + fraction))
    tail = select(is_low == (side < 0), nearer, 1 - nearer)
    if side > 0:
        tail = select(is_low & (a < 1), _small_upper_tail(a, x), tail)
    tail = select(is_uniform, _uniform_tail(a, x, side), tail)
    is_start, is_end = (x == 0) | (a == math.inf), (a == 0) | (x == math.inf)
    tail = select(is_start, float(side > 0), select(is_end, float(side < 0), tail))
    return select((a >= 0) & (x >= 0) & ~(is_start & is_end), tail, math.nan)


def _gamma_density(a: Array, x: Array) -> Array:
    near_zero = x ** (a - 1) * exp(-x - lgamma(a))
    return select(x == math.inf, 0, select(x < 1, near_zero, exp(_gamma_weight(a, x)) / x))


igamma = Special(
    "gammainc",
    _in_double(functools.partial(_incomplete_gamma, -1)),
    [None, lambda _, a, x: _gamma_density(a, x)],
)
igammac = Special(
    "gammaincc",
    _in_double(functools.partial(_incomplete_gamma, 1)),
    [None, lambda _, a, x: -_gamma_density(a, x)],
)


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    return igamma.slope(0, igamma(a, x), to_array(a), to_array(x))


def _beta_weight(a: Array, b: Array, x: Array) -> Array:
    """log(x^a (1 - x)^b / B(a, b))."""
    total = a + b
    errors = stirling_error(total) - stirling_error(a) - stirling_error(b)
    deviances = deviance(a, total * x) + deviance(b, total * (1 - x))
    large = log(a * (b / total)) / 2 - LOG_ROOT_TWO_PI + errors - deviances
    return select(minimum(a, b) < STIRLING_FROM, a * log(x) + b * log1p(-x) - log_beta(a, b), large)


def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    # The fraction converges below the mean, and I(a, b, x) = 1 - I(b, a, 1 - x).
    is_low = x * (a + b + 2) < a + 1
    p, q, y = select(is_low, a, b), select(is_low, b, a), select(is_low, x, 1 - x)

    def step(m: Array, tail: Array) -> Array:
        even = m * (q - m) * y / ((p + 2 * m - 1) * (p + 2 * m))
        odd = (p + m - 1) * (p + q + m - 1) * y / ((p + 2 * m - 2) * (p + 2 * m - 1))
        first = (p + q) * y / (p + 1)  # The same for m = 1, without rounding a small p.
        return 1 - select(m == 1, first, odd) / (1 + even / tail)

    fraction = _backwards(100 + 5 * sqrt(minimum(a, b)), step, 1 + 0 * x)
    nearer = exp(_beta_weight(a, b, x)) / (p * fraction)
    tail = select(is_low, nearer, 1 - nearer)
    is_start, is_end = (b == 0) | (a == math.inf), (a == 0) | (b == math.inf)
    tail = select((x == 0) | (x == 1), x, select(is_start, 0, select(is_end, 1, tail)))
    return select((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(is_start & is_end), tail, math.nan)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return exp(scale(a - 1, log(x)) + scale(b - 1, log1p(-x)) - log_beta(a, b))


betainc = Special(
    "betainc", _in_double(_incomplete_beta), [None, None, lambda _, *at: _beta_density(*at)]
)
