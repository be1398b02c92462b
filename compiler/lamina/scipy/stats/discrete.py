"""Distributions of one integer."""

from __future__ import annotations

import math

from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.scipy.special import betainc, betaln, gammainc, gammaincc, gammaln, xlog1py, xlogy
from lamina.scipy.stats.families import Discrete

__all__ = ["bernoulli", "betabinom", "binom", "geom", "nbinom", "poisson"]


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _log_choose(n: Array, k: Array) -> Array:
    return -betaln(n - k + 1, k + 1) - jnp.log1p(n)


bernoulli = Discrete(
    "bernoulli",
    "p",
    lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
    lambda p: (0, 1),
    _is_probability,
    lower=lambda k, p: 1 - (1 - k) * p,
    upper=lambda k, p: (1 - k) * p,
)
binom = Discrete(
    "binom",
    "n p",
    lambda k, n, p: _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
    lambda n, p: (0, n),
    lambda n, p: (n >= 0) & _is_probability(p),
    lower=lambda k, n, p: jnp.where(k == n, 1, betainc(n - k, k + 1, 1 - p)),
    upper=lambda k, n, p: jnp.where(k == n, 0, betainc(k + 1, n - k, p)),
)
betabinom = Discrete(
    "betabinom",
    "n a b",
    lambda k, n, a, b: _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
    lambda n, a, b: (0, n),
    lambda n, a, b: (n >= 0) & (a > 0) & (b > 0),
)
geom = Discrete(
    "geom",
    "p",
    lambda k, p: xlog1py(k - 1, -p) + jnp.log(p),
    lambda p: (1, math.inf),
    lambda p: (p > 0) & (p <= 1),
    lower=lambda k, p: -jnp.expm1(xlog1py(k, -p)),
    upper=lambda k, p: jnp.exp(xlog1py(k, -p)),
)
nbinom = Discrete(
    "nbinom",
    "n p",
    lambda k, n, p: -betaln(n, k + 1) - jnp.log(n + k) + xlogy(n, p) + xlog1py(k, -p),
    lambda n, p: (0, math.inf),
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    lower=lambda k, n, p: betainc(n, k + 1, p),
    upper=lambda k, n, p: betainc(k + 1, n, 1 - p),
)
poisson = Discrete(
    "poisson",
    "mu",
    lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
    lambda mu: (0, math.inf),
    lambda mu: mu >= 0,
    lower=lambda k, mu: gammaincc(k + 1, mu),
    upper=lambda k, mu: gammainc(k + 1, mu),
)
