"""The gamma distribution, and those made from it. All are differentiable in their parameters."""

from __future__ import annotations

from collections.abc import Sequence

from lamina import lax, nn
from lamina import numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.lax.arguments import DTypeLike, ShapeError, ShapeLike, as_shape, static_int
from lamina.lax.polynomial import polynomial
from lamina.primitives.elementwise import scale
from lamina.random.discrete import rademacher
from lamina.random.gamma_slope import log_slope
from lamina.random.keys import Key, single_key, split
from lamina.random.sampling import (
    Parameter,
    SampleShape,
    each_with_own_key,
    sample_dtype,
    sample_shape,
    sampler,
    standard_exponential,
    standard_normal,
    unit,
)
from lamina.transforms.custom_derivatives import custom_jvp
from lamina_dialects.types import FLOATS

__all__ = [
    "ball", "beta", "chisquare", "dirichlet", "f", "gamma", "generalized_normal", "loggamma", "t",
]  # fmt: skip


def _one_gamma(key: Array, a: Array) -> tuple[Array, Array]:
    """Marsaglia and Tsang's method: d (1 + w)³ for a small normal w, accepted or drawn again."""
    # Below 1 it draws for a + 1, and multiplies by a uniform to the power 1 / a.
    d = jnp.where(a < 1, a + 1, a) - 1 / 3
    deviation = 1 / 3 / jnp.sqrt(d)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, own = split(state[0])
        return key, deviation * standard_normal(own, (), a.dtype)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, for_normal, for_test = split(state[0], 3)
        _, w = lax.while_loop(lambda pair: pair[1] <= -1, propose, (for_normal, lowest))
        # The usual form of this bound cancels when a is large.
        series = -(w**4) * polynomial(w, [1 / 4, -1 / 5, 1 / 6, -1 / 7])
        tail = jnp.where(
            abs(w) < 0.03, series, jnp.log1p(w) - w * polynomial(w, [1, -1 / 2, 1 / 3])
        )
        return key, w, jnp.log(unit(for_test, (), a.dtype)) >= 3 * d * tail

    key, for_boost = split(key)
    lowest = jnp.full_like(a, -1)
    _, w, _ = lax.while_loop(lambda state: state[2], attempt, (key, lowest, True))
    u = unit(for_boost, (), a.dtype)
    log_boost = jnp.where((a < 1) & (u > 0), jnp.log1p(-u) / a, 0)
    # Where a is large, 1 + w would round away the spread.
    cube = jnp.where(abs(w) < 0.03, d + d * w * polynomial(w, [3, 3, 1]), d * (1 + w) ** 3)
    sample = jnp.where(jnp.isinf(a), a, cube * jnp.exp(log_boost))
    log_sample = jnp.log(d) + 3 * jnp.log1p(w) + log_boost
    return jnp.where(a < 0, jnp.nan, sample), jnp.where(a < 0, jnp.nan, log_sample)


@custom_jvp
def _gamma_and_log(key: Array, a: Array) -> Sequence[Array]:
    return each_with_own_key(_one_gamma, key, a)


@_gamma_and_log.defjvp
def _gamma_jvp(
    primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Sequence[Array], Sequence[Array]]:
    x, log_x = _gamma_and_log(*primals)
    slope = log_slope(primals[1], x, log_x)
    return [x, log_x], [scale(tangents[1], s) for s in (jnp.where(x > 0, x * slope, 0), slope)]


def _draw(key: Array, a: Array, shape: SampleShape) -> Sequence[Array]:
    pair: Sequence[Array] = _gamma_and_log(key, jnp.broadcast_to(a, shape))
    return pair


def _log_ratio(key: Array, a: Array, shape: SampleShape, divisor: Array) -> Array:
    """The log of a sample over `divisor`. A difference of large logs would lose the spread."""
    x, log_x = _draw(key, a, shape)
    return jnp.where(x > 1, jnp.log(x / divisor), log_x - jnp.log(divisor))


def _log_mean(key: Array, df: Array, shape: SampleShape) -> Array:
    """The log of a chi-squared sample over its degrees of freedom."""
    return jnp.where(df == jnp.inf, 0, _log_ratio(key, df / 2, shape, df / 2))


def _log_weight(key: Array, a: Array, shape: SampleShape, largest: Array) -> Array:
    """The log of a sample, less a constant, among others whose parameters go up to `largest`."""
    limits = jnp.finfo(a.dtype)
    largest = lax.stop_gradient(largest)
    # When all are tiny, one sample takes everything, by their ratios, and its log might overflow.
    least = float(limits.tiny) ** 0.5
    a = jnp.where(largest < least, a / largest * least, a)
    return _log_ratio(key, a, shape, jnp.clip(largest, 1, float(limits.max)))


def _signed_power(key: Array, p: Array, shape: SampleShape) -> tuple[Array, Array, Array]:
    """For a generalised normal `x`: its sign, `log(|x| ** p)`, and `p`, which is made finite."""
    for_size, for_sign = split(key)
    p = jnp.minimum(p, float(jnp.finfo(p.dtype).max) ** 0.5)
    return rademacher(for_sign, shape, p.dtype), _draw(for_size, 1 / p, shape)[1], p


@sampler()
def gamma(key: Key, a: Parameter, shape: SampleShape = None, dtype: DTypeLike = None) -> Array:
    """Of density proportional to `x**(a - 1) * exp(-x)`."""
    return _draw(key, a, shape)[0]


@sampler()
def loggamma(key: Key, a: Parameter, shape: SampleShape = None, dtype: DTypeLike = None) -> Array:
    """The logarithm of `gamma`, which is finite even where that underflows."""
    return _draw(key, a, shape)[1]


@sampler()
def chisquare(key: Key, df: Parameter, shape: SampleShape = None, dtype: DTypeLike = None) -> Array:
    """The sum of the squares of `df` standard normals."""
    return 2 * _draw(key, df / 2, shape)[0]


@sampler()
def beta(
    key: Key, a: Parameter, b: Parameter, shape: SampleShape = None, dtype: DTypeLike = None
) -> Array:
    """Of density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    (first, second), top = split(key), jnp.maximum(a, b)
    return lax.logistic(_log_weight(first, a, shape, top) - _log_weight(second, b, shape, top))


@sampler()
def t(key: Key, df: Parameter, shape: SampleShape = None, dtype: DTypeLike = None) -> Array:
    """Student's t distribution, with `df` degrees of freedom."""
    first, second = split(key)
    return standard_normal(first, shape, dtype) * jnp.exp(-_log_mean(second, df, shape) / 2)


@sampler()
def f(
    key: Key, dfnum: Parameter, dfden: Parameter, shape: SampleShape = None, dtype: DTypeLike = None
) -> Array:
    """The ratio of two chi-squared samples, each divided by its degrees of freedom."""
    below, above = split(key)
    return jnp.exp(_log_mean(above, dfnum, shape) - _log_mean(below, dfden, shape))


@sampler()
def generalized_normal(
    key: Key, p: Parameter, shape: SampleShape = None, dtype: DTypeLike = None
) -> Array:
    """Of density proportional to `exp(-|x|**p)`."""
    sign, log_power, p = _signed_power(key, p, shape)
    return sign * jnp.exp(log_power / p)


@sampler()
def _dirichlet(key: Key, alpha: Parameter, shape: SampleShape, dtype: DTypeLike) -> Array:
    return nn.softmax(_log_weight(key, alpha, shape, alpha.max(-1, keepdims=True, initial=0)))


def dirichlet(
    key: Key, alpha: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = None
) -> Array:
    """Probabilities along a last axis, of density proportional to `prod(x**(alpha - 1))`."""
    weights, dtype = to_array(alpha), sample_dtype("dirichlet", dtype, float, FLOATS)
    if not weights.ndim:
        raise ShapeError(explain("`dirichlet` needs an `alpha` with at least one axis."))
    shape = (*sample_shape("dirichlet", shape, weights.shape[:-1]), weights.shape[-1])
    return _dirichlet(single_key(key, "dirichlet"), weights, shape, dtype)


@sampler()
def _ball(key: Key, p: Parameter, shape: SampleShape, dtype: DTypeLike) -> Array:
    first, second = split(key)
    sign, log_power, p = _signed_power(first, p, shape)
    slack = jnp.log(standard_exponential(second, shape[:-1], dtype))
    log_total = jnp.logaddexp(nn.logsumexp(log_power, -1), slack)[..., None]
    return sign * jnp.exp((log_power - log_total) / p)


def ball(
    key: Key, d: int, p: ArrayLike = 2, shape: ShapeLike = (), dtype: DTypeLike = None
) -> Array:
    """Uniform inside the unit ball of the `p`-norm, with `d` coordinates along a last axis."""
    shape, dtype = as_shape(shape), sample_dtype("ball", dtype, float, FLOATS)
    return _ball(single_key(key, "ball"), p, (*shape, static_int(d, "`d`")), dtype)
