"""NaN, signed zeros, integer corners and long sums follow NumPy at every length."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import lamina
import lamina.numpy as jnp
from lamina import lax

pytestmark = pytest.mark.parametrize("run", [lambda f: f, lamina.jit], ids=["eager", "jit"])


@pytest.mark.parametrize("length", [3, 100, 5000, 100_000])
def test_one_nan_is_the_extreme(run, length):
    def extremes(x):
        return x.max(), x.min(), lax.cummax(x)[-1], lax.reduce_window(x, inf, lax.min, (length,))[0]

    assert np.isnan(run(extremes)(jnp.ones(length).at[length // 3].set(nan))).all()


def test_many_short_rows(run):
    x = np.random.default_rng(0).integers(-9, 9, (2000, 3)).astype("f4")
    x[7, 1] = nan
    for name in ("max", "sum", "prod", "all"):
        assert_array_equal(
            run(lambda x, name=name: getattr(jnp, name)(x, 1))(x), getattr(x, name)(1)
        )


def test_order_and_signs(run):
    assert_array_equal(run(jnp.argsort)(jnp.array([-nan, 0.0, -0.0, -inf])), [3, 1, 2, 0])
    assert_array_equal(run(lambda x: lax.top_k(x, 2)[1])(jnp.array([1.0, -nan, inf])), [1, 2])
    assert not run(lambda x: jnp.signbit(jnp.asarray(x) + 0.0))(-0.0)


def test_integer_corners(run):
    least = -(2**63)
    divided = run(jnp.divmod)(jnp.array([9, -9, 0, least]), jnp.array([0, 0, 0, -1]))
    assert_array_equal(divided, [[0, 0, 0, least], [0, 0, 0, 0]])
    assert_array_equal(
        run(lambda x, n: (x << n, x >> n))(jnp.array([5, -5]), 64), [[0, 0], [0, -1]]
    )


def test_a_long_float32_sum_is_accurate(run):
    assert_allclose(run(jnp.sum)(jnp.full(20_000_000, 0.1, "float32")), 2e6, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_powers_stay_within_four_ulp(run, dtype):
    exponents = [-16, -9, -2, 5, 16, 60]
    edges = [0, -0.0, inf, -inf, nan, 2 * np.finfo(dtype).max ** 0.5]
    x = np.array([*np.random.default_rng(0).uniform(-2, 2, 200), *edges], dtype)
    powers = run(lambda x: [x**n for n in exponents])(jnp.array(x))
    for exponent, power in zip(exponents, map(np.asarray, powers), strict=True):
        with np.errstate(all="ignore"):
            expected = (x.astype(np.longdouble) ** exponent).astype(dtype)
        np.testing.assert_array_max_ulp(power, expected, 4)
        assert_array_equal(np.signbit(power[-6:-2]), np.signbit(expected[-6:-2]))
