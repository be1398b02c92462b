"""Gradients where the textbook formula cancels, overflows, or meets an infinity."""

import math

import numpy as np
import pytest
from numpy import inf, nan

import lamina.numpy as jnp
from lamina import grad, hessian, jacfwd, jit, lax

a = np.array


def powers(x):
    return (x ** a([0.0, 1, 2])).sum()


def masked_rows(w):
    return jnp.where(a([True, False]), a([[1, 2], [nan, inf]]) @ w, 0).sum()


def scattered_product(u):
    return jnp.ones(1).at[np.zeros(len(u), int)].multiply(u)[0]


CASES = {
    "where": (
        lambda x: jnp.where(x > 4, jnp.sqrt(x - 4), 3 * x).sum(),
        a([1.0, 4, 8]),
        [3, 3, 0.25],
    ),
    "overwritten": (lambda x: jnp.log(x).at[0].set(x[0]).sum(), a([0.0, 2]), [1, 0.5]),
    "masked rows": (masked_rows, np.ones(2), [1, 2]),
    "pow": (powers, 0.0, 1),
    "pow twice": (grad(powers), 0.0, 2),
    "pow exponent": (lambda y: 0.0**y, 2.0, 0),
    "expm1": (jnp.expm1, -50.0, math.exp(-50)),
    "tanh": (jnp.tanh, 25.0, 4 * math.exp(-50)),
    "tanh twice": (grad(jnp.tanh), 1e-20, -2e-20),
    "tanh thrice": (hessian(jnp.tanh), 0.0, -2),
    "logistic": (lax.logistic, 700.0, math.exp(-700)),
    "asinh": (jnp.arcsinh, -1e200, 1e-200),
    "acosh": (jnp.arccosh, 1e200, 1e-200),
    "atanh": (jnp.arctanh, 1 - 2.0**-40, 2.0**39 / (1 - 2.0**-41)),
    "asin twice": (grad(jnp.arcsin), 1e-20, 1e-20),
    "atanh twice": (grad(jnp.arctanh), 1e-20, 2e-20),
    "atan twice": (grad(jnp.arctan), 1e100, -2e-300),
    "atan thrice": (hessian(jnp.arctan), 0.0, -2),
    "atan2 large": (lambda y: jnp.arctan2(y, 1e200), 1e200, 5e-201),
    "atan2 small": (lambda x: jnp.arctan2(1e-200, x), 1e-200, -5e199),
    "div": (lambda y: 1e-200 / y, 1e-200, -1e200),
    "prod": (jnp.prod, a([3.0, 0, 2]), [0, 6, 0]),
    "cumprod": (lambda x: jnp.cumprod(x).sum(), a([3.0, 0, 2]), [1, 9, 0]),
    "max": (jnp.max, a([2.0, 1, 2]), [0.5, 0, 0.5]),
    "maximum": (lambda x: jnp.maximum(x, 1).sum(), a([0.0, 1, 2]), [0, 0.5, 1]),
    "clipped max": (
        lambda u: jnp.zeros(3).at[a([9, 0])].max(u, mode="clip").sum(),
        a([2.0, -1]),
        [1, 0],
    ),
    "dropped add": (
        lambda u: jnp.zeros(3).at[a([9, -1, -1])].add(u, mode="drop") @ a([1.0, 2, 3]),
        np.ones(3),
        [0, 3, 3],
    ),
    "repeated set": (lambda u: jnp.zeros(2).at[a([1, 1, 0])].set(u).sum(), np.ones(3), [0, 1, 1]),
    "multiply": (scattered_product, a([3.0, 0, 2]), [0, 6, 0]),
    "multiply tiny": (scattered_product, a([1e-200, 1e-200]), [1e-200, 1e-200]),
    "multiply infinite": (scattered_product, a([inf, 2, 3]), [6, inf, inf]),
    "multiply thrice": (lambda u: hessian(scattered_product)(u)[0, 1], np.zeros(3), [0, 0, 1]),
    "multiply dropped": (
        lambda u: jnp.ones(2).at[a([1, 2, 0, 1, -3, 1, 1, 1])].multiply(u, mode="drop").sum(),
        a([2.0, nan, 3, 5, 0, 7, 1, 1]),
        [35, 0, 1, 14, 0, 10, 70, 70],
    ),
}


@pytest.mark.parametrize(
    "derivative", [grad, jacfwd, lambda f: jit(grad(f))], ids=["rev", "fwd", "jit"]
)
@pytest.mark.parametrize(("function", "point", "expected"), CASES.values(), ids=CASES)
def test_gradient(function, point, expected, derivative):
    # A few roundings, each of a few ULP.
    np.testing.assert_allclose(derivative(function)(point), expected, rtol=1e-14)
