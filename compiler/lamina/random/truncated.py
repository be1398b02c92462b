"""The normal distribution between two bounds, which may lie far out in one tail."""

from __future__ import annotations

import math

from lamina import lax
from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.lax.arguments import DTypeLike
from lamina.primitives.elementwise import convert
from lamina.random.keys import Key
from lamina.random.sampling import Parameter, SampleShape, sampler, unit
from lamina_dialects.types import DType

__all__ = ["truncated_normal"]

_TAIL = 3.0  # Beyond this, erf is too near 1 to be inverted.
_FRACTION_FROM, _FRACTION_DEPTH = 6.0, 16
_NEWTON_STEPS = 4


def _mills_ratio(x: Array) -> Array:
    """The chance of exceeding `x`, over the density there."""
    near, far = jnp.minimum(x, _FRACTION_FROM), x
    direct = math.sqrt(math.pi / 2) * lax.erfc(near / math.sqrt(2)) * jnp.exp(near * near / 2)
    for step in range(_FRACTION_DEPTH, 0, -1):
        far = x + step / far
    return jnp.where(x < _FRACTION_FROM, direct, 1 / far)


def _in_upper_tail(u: Array, lower: Array, upper: Array) -> Array:
    """The quantile `u`, by Newton's method on the log of the chance of exceeding it."""
    at_lower = _mills_ratio(lower)

    def log_chance(excess: Array, ratio: Array) -> Array:
        return jnp.log(ratio / at_lower) - excess * (lower + excess / 2)

    width = jnp.minimum(upper - lower, 40)  # Nothing lies further out, and infinity would be NaN.
    goal = jnp.log1p(u * jnp.expm1(log_chance(width, _mills_ratio(lower + width))))

    def improve(_: Array, excess: Array) -> Array:
        ratio = _mills_ratio(lower + excess)
        return excess + (log_chance(excess, ratio) - goal) * ratio

    start = -2 * goal / (lower + jnp.hypot(lower, jnp.sqrt(-2 * goal)))
    excess: Array = lax.fori_loop(0, _NEWTON_STEPS, improve, lax.stop_gradient(start))
    return lower + excess


def _least_above(bound: Array, dtype: DType) -> Array:
    rounded = convert(lax.stop_gradient(bound), dtype)
    return jnp.where(rounded > bound, rounded, jnp.nextafter(rounded, jnp.inf))


@sampler()
def truncated_normal(
    key: Key, lower: Parameter, upper: Parameter, shape: SampleShape = None, dtype: DTypeLike = None
) -> Array:
    """A standard normal, given that it lies strictly between `lower` and `upper`.

    Equal bounds give their value, and bounds in the wrong order NaN.
    """
    u = unit(key, shape, dtype)
    low, high = lax.erf(lower / math.sqrt(2)), lax.erf(upper / math.sqrt(2))
    # An infinite bound would make an infinite sample of a draw at its very end.
    limit = 1 - float(jnp.finfo(u.dtype).epsneg)
    central = math.sqrt(2) * lax.erf_inv(jnp.clip(u * (high - low) + low, -limit, limit))
    is_above, is_below = lower > _TAIL, upper < -_TAIL
    is_tail = is_above | is_below

    def with_tails() -> Array:
        near = jnp.where(is_above, lower, jnp.where(is_below, -upper, _TAIL))
        far = jnp.where(is_above, upper, jnp.where(is_below, -lower, jnp.inf))
        x = _in_upper_tail(u, near, far)
        return jnp.where(is_above, x, jnp.where(is_below, -x, central))

    x = convert(lax.cond(is_tail.any(), with_tails, lambda: central), dtype)
    x = jnp.clip(x, _least_above(lower, dtype), -_least_above(-upper, dtype))
    return jnp.where(lower < upper, x, convert(jnp.where(lower == upper, lower, jnp.nan), dtype))
