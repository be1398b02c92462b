"""How a gamma sample moves with its shape parameter, when its quantile is held fixed.

Differentiating F(x; a) = u gives dx/da = -(dF/da) / f(x; a). With t = x e^s, that is

    d(log x)/da = integral of (log x - digamma(a) + s) exp(a s - x (e^s - 1)) ds

from 0 to infinity, or equally from 0 to minus infinity. Every step here is a fixed formula, so
the cost does not grow with `a`, and the slope can be differentiated again.
"""

from __future__ import annotations

import numpy as np

from lamina import lax
from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.lax.polynomial import polynomial

_STEPS = 32  # Terms of the series, and nodes of the quadrature.
_SERIES_BELOW = 3.0
_CUTOFF = 40.0  # The integrand is followed until it has fallen by e to this power.
_SHIFT = 8  # From here on, the asymptotic series of digamma is good to 13 digits.
_DIGAMMA_SERIES = 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760


def log_slope(a: Array, x: Array, log_x: Array) -> Array:
    """d(log x)/da. `log_x` stays finite where `x` underflows."""
    is_small = x < _SERIES_BELOW
    series = _by_series(a, jnp.where(is_small, x, 0), log_x)
    return jnp.where(is_small, series, _by_quadrature(a, jnp.where(is_small, _SERIES_BELOW, x)))


def _log_less_digamma(a: Array) -> Array:
    shifted = a + _SHIFT
    square = 1 / shifted / shifted
    far = 0.5 / shifted + square * polynomial(square, _DIGAMMA_SERIES)
    return far - jnp.log1p(_SHIFT / a) + sum(1 / (a + step) for step in range(_SHIFT))


def _by_series(a: Array, x: Array, log_x: Array) -> Array:
    """F is x^a e^-x / Gamma(a + 1) times the sum of x^n / ((a + 1) ... (a + n))."""

    def add_term(n: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        term, weight, total = state
        inverse = 1 / (a + n.astype(a.dtype))
        term, weight = term * x * inverse, weight + inverse
        return term, weight, total + term * weight

    weight = jnp.log1p(a) - _log_less_digamma(a + 1) - log_x
    total: Array = lax.fori_loop(1, _STEPS, add_term, (jnp.ones_like(x), weight, weight))[2]
    return total / a


def _by_quadrature(a: Array, x: Array) -> Array:
    """Gauss-Legendre, towards the side on which the integrand only falls."""
    gap = a - x
    # Each end solves a bound on the exponent: e^s - 1 - s is over s²/2, or s²/(2 - s) below 0.
    upper = 2 * _CUTOFF / (abs(gap) + jnp.hypot(gap, jnp.sqrt(2 * _CUTOFF * x)))
    upper = jnp.minimum(upper, jnp.log1p(_CUTOFF / x) + 1)
    linear = 2 * abs(gap) - _CUTOFF
    lower = -4 * _CUTOFF / (linear + jnp.hypot(linear, jnp.sqrt(8 * _CUTOFF * a)))
    end = lax.stop_gradient(jnp.where(gap > 0, lower, upper))
    offset = jnp.log1p(-gap / a) + _log_less_digamma(a)

    def add_node(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
        s = end * node[0]
        near_zero = s * s * polynomial(s, [1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720, 1 / 5040])
        curve = jnp.where(abs(s) < 0.03, near_zero, jnp.expm1(s) - s)
        return total + node[1] * (offset + s) * jnp.exp(gap * s - x * curve), None

    nodes, weights = np.polynomial.legendre.leggauss(_STEPS)
    rule = ((nodes + 1) / 2).astype(x.dtype), (weights / 2).astype(x.dtype)
    return jnp.multiply(lax.scan(add_node, jnp.zeros_like(x), rule)[0], end)
