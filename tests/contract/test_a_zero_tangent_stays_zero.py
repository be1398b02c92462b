"""A zero tangent or cotangent stays zero, even against an infinite or NaN slope or entry."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import lamina.numpy as jnp
from lamina import grad, jvp, lax, nn, random, sparse
from lamina.scipy.sparse.linalg import cg

STEEP = {
    "sqrt": (jnp.sqrt, 0.0),
    "log": (jnp.log, 0.0),
    "exp": (jnp.exp, 1e3),
    "arcsin": (jnp.arcsin, 2.0),
    "reciprocal": (lambda x: 1 / x, 0.0),
    "power": (lambda x: x**x, -1.5),
    "square": (jnp.square, inf),
    "norm": (lambda x: jnp.linalg.norm(x * jnp.ones(9)), 0.0),
    "softmax": (lambda x: nn.softmax(x * jnp.ones(9))[0], nan),
    "cumprod": (lambda x: jnp.cumprod(x * jnp.ones(9))[-1], inf),
    "matmul": (lambda x: (jnp.full((9, 9), x) @ jnp.full((9, 9), x))[0, 0], nan),
    "convolve": (lambda x: jnp.convolve(jnp.full(9, x), jnp.full(3, x))[4], inf),
    "solve": (lambda x: jnp.linalg.solve(x * jnp.eye(2), jnp.ones(2))[0], 0.0),
    "cholesky": (lambda x: jnp.linalg.cholesky(x * jnp.eye(2))[1, 1], -1.0),
    "cg": (lambda x: cg(x * jnp.eye(2), jnp.ones(2))[0][0], 0.0),
    "gamma sampler": (lambda x: random.loggamma(random.key(0), x), 1e-200),
    "sparse softmax": (
        lambda x: sparse.softmax(sparse.CSR((x[None], [0], [0, 1]), (1, 1))).data[0],
        nan,
    ),
    "loop": (lambda x: lax.fori_loop(0, 3, lambda _, u: jnp.sqrt(u), x), 0.0),
}


@pytest.mark.parametrize(("function", "point"), STEEP.values(), ids=STEEP)
def test_in_both_modes_and_to_second_order(run, function, point):
    def masked(x, is_used):
        return jnp.where(is_used, function(x), 3 * x)

    def derivatives(x, zero, is_used):
        slope = grad(masked)
        return jvp(function, [x], [zero])[1], slope(x, is_used), grad(slope)(x, is_used)

    assert_array_equal(run(derivatives)(point, 0.0, False), (0, 3, 0))


@pytest.mark.parametrize("rows", [3, 20, 700])
@pytest.mark.parametrize("columns", [1, 5, 90])
def test_a_masked_row_of_nans_stays_out_of_a_products_gradient(run, rows, columns):
    x, keep = np.ones((rows, 40), "f"), np.arange(rows)[:, None] != 1
    x[1] = np.nan
    slopes = run(grad(lambda w, x: jnp.where(keep, x @ w, 0).sum()))
    np.testing.assert_array_equal(slopes(np.ones((40, columns), "f"), x), rows - 1)
