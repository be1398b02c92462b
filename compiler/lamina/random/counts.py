"""Counts of events: Poisson, binomial and multinomial.

A small count is made event by event. A large one is drawn by Hörmann's transformed rejection,
from "The transformed rejection method for generating Poisson random variables" and "The
generation of binomial random variates". Probabilities are formulas of the distance from the mean,
so they do not cancel however large that is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lamina import lax
from lamina import numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.lax.arguments import DTypeLike, ShapeError, ShapeLike
from lamina.lax.polynomial import polynomial
from lamina.random.keys import Key, split
from lamina.random.sampling import (
    Parameter,
    SampleShape,
    each_with_own_key,
    sample_dtype,
    sample_shape,
    sampler,
    standard_exponential,
    unit,
)
from lamina_dialects.types import FLOATS, INTEGERS

__all__ = ["binomial", "multinomial", "poisson"]

_LARGE_MEAN = 10  # The least for which the rejection methods are valid.


def _arrivals(key: Array, horizon: Array, gap: Callable[[Array], Array]) -> Array:
    """How many events fit in a time, when `gap` of an exponential draw lies between each two."""

    def wait(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, own = split(state[0])
        return key, state[1] + 1, state[2] - gap(standard_exponential(own, (), horizon.dtype))

    start = key, jnp.full_like(horizon, -1), horizon
    count: Array = lax.while_loop(lambda state: state[2] >= 0, wait, start)[1]
    return count


def _log_poisson(k: Array, mean: Array, excess: Array) -> Array:
    """The log of the chance of `k`, by Stirling's series. `excess` is `k - mean`, unrounded."""
    ratio = excess / (k + mean)
    odd_terms = polynomial(ratio * ratio, [1 / power for power in range(3, 17, 2)])
    near = excess * ratio + 2 * k * ratio**3 * odd_terms
    deviance = jnp.where(abs(ratio) < 0.1, near, k * jnp.log(k / mean) - excess)
    correction = polynomial(1 / (k * k), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]) / k
    for n in range(1, 5):
        exact = math.lgamma(n + 1) - (n + 0.5) * math.log(n) + n - math.log(2 * math.pi) / 2
        correction = jnp.where(k == n, exact, correction)
    general = -deviance - jnp.log(2 * math.pi * k) / 2 - correction
    return jnp.where(k > 0, general, jnp.where(k == 0, -mean, -jnp.inf))


def _by_rejection(
    key: Array, mean: Array, a: Array, b: Array, shift: float, log_height: Callable[..., Array]
) -> Array:
    """`a`, `b` and `shift` shape the hat, under which `log_height(k, k - mean)` must lie."""
    whole = jnp.floor(mean)
    fraction = mean - whole

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, own = split(state[0])
        place, height = unit(own, (2,), mean.dtype)
        u = place - 0.5
        room = 0.5 - abs(u)
        offset = jnp.floor((2 * a / room + b) * u + fraction + shift)
        k = whole + offset
        return key, k, jnp.log(height / (a / room**2 + b)) < log_height(k, offset - fraction)

    count: Array = lax.while_loop(lambda state: ~state[2], attempt, (key, mean, False))[1]
    return count


def _one_poisson(key: Array, lam: Array) -> Sequence[Array]:
    def large() -> Array:
        b = 0.931 + 2.53 * jnp.sqrt(lam)
        log_hat = jnp.log(1.1239 + 1.1328 / (b - 3.4))

        def log_height(k: Array, excess: Array) -> Array:
            return _log_poisson(k, lam, excess) - log_hat

        return _by_rejection(key, lam, 0.02483 * b - 0.059, b, 0.43, log_height)

    return [lax.cond(lam >= _LARGE_MEAN, large, lambda: _arrivals(key, lam, lambda time: time))]


def _one_binomial(key: Array, n: Array, p: Array) -> Sequence[Array]:
    """For a `p` of at most a half."""
    mean = n * p

    def log_weight(k: Array, excess: Array) -> Array:
        return _log_poisson(k, mean, excess) + _log_poisson(n - k, n - mean, -excess)

    def large() -> Array:
        deviation, mode = jnp.sqrt(mean * (1 - p)), jnp.floor(mean + p)
        b = 1.15 + 2.53 * deviation
        log_hat = log_weight(mode, mode - mean) + jnp.log((2.83 + 5.1 / b) * deviation)
        a = 0.0248 * b + 0.01 * p - 0.0873
        return _by_rejection(key, mean, a, b, 0.5, lambda *count: log_weight(*count) - log_hat)

    def small() -> Array:
        return _arrivals(key, n, lambda time: jnp.floor(time / -jnp.log1p(-p)) + 1)

    return [lax.cond(mean >= _LARGE_MEAN, large, small)]


def _is_sharp(mean: Array) -> Array:
    """Whether a count's spread is far below the spacing of floats, so that it equals its mean."""
    return mean > 1e4 / float(jnp.finfo(mean.dtype).eps) ** 2


@sampler(int, INTEGERS)
def poisson(key: Key, lam: Parameter, shape: SampleShape = None, dtype: DTypeLike = None) -> Array:
    """Of mean `lam`, and at most what `dtype` holds. A negative or NaN `lam` gives -1."""
    lam = lax.stop_gradient(jnp.broadcast_to(lam.astype(float), shape))
    is_plain = _is_sharp(lam) | (lam == 0)
    (count,) = each_with_own_key(_one_poisson, key, jnp.where(is_plain, -1, lam))
    return jnp.where(is_plain, lam, count)


@sampler()
def binomial(
    key: Key, n: Parameter, p: Parameter, shape: SampleShape = None, dtype: DTypeLike = None
) -> Array:
    """The successes among `n` trials of chance `p`, as floats. Invalid parameters give NaN."""
    n, p = (lax.stop_gradient(jnp.broadcast_to(x, shape)) for x in (jnp.floor(n), p))
    rarer = jnp.minimum(p, 1 - p)
    mean, is_valid = jnp.where(rarer == 0, 0, n * rarer), (n >= 0) & (rarer >= 0)
    is_drawn = is_valid & (mean > 0) & ~_is_sharp(mean)
    (count,) = each_with_own_key(_one_binomial, key, jnp.where(is_drawn, n, -1), rarer)
    count = jnp.where(is_drawn, count, mean)
    failures_drawn = jnp.where(jnp.isinf(n), n, n - count)
    return jnp.where(is_valid, jnp.where(p > 0.5, failures_drawn, count), jnp.nan)


def multinomial(
    key: Key, n: ArrayLike, p: ArrayLike, *, shape: ShapeLike | None = None, dtype: DTypeLike = None
) -> Array:
    """How many of `n` trials have each outcome, whose chances lie along the last axis of `p`."""
    trials, chances = to_array(n), to_array(p)
    if not chances.ndim:
        raise ShapeError(explain("`multinomial` needs a `p` with at least one axis."))
    shape = sample_shape("multinomial", shape, (*trials.shape, 1), chances.shape)
    dtype = sample_dtype("multinomial", dtype, float, FLOATS | INTEGERS)
    chances = jnp.moveaxis(jnp.broadcast_to(chances, shape), -1, 0).astype(float)
    unspent = lax.cumsum(chances, 0, reverse=True)

    def draw(left: Array, outcome: tuple[Key, Array]) -> tuple[Array, Array]:
        count = binomial(outcome[0], left, outcome[1])
        return left - count, count

    outcomes = split(key, shape[-1]), jnp.where(unspent == 0, 0, chances / unspent)
    counts = lax.scan(draw, jnp.broadcast_to(trials, shape[:-1]).astype(float), outcomes)[1]
    return jnp.moveaxis(counts, 0, -1).astype(dtype)
