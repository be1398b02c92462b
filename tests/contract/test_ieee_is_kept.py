"""NaN, signed zeros, integer corners and long sums follow NumPy at every length.

Elementary functions and their derivatives are checked against mpmath in `tests/calculus`.
"""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import lamina.numpy as jnp
from lamina import lax


@pytest.mark.parametrize("length", [3, 100, 5000, 100_000])
def test_one_nan_is_the_extreme_of_a_prefix_or_a_window(run, length):
    def extremes(x):
        return lax.cummax(x)[-1], lax.reduce_window(x, inf, lax.min, (length,))[0]

    assert np.isnan(run(extremes)(jnp.ones(length).at[length // 3].set(nan))).all()


def test_many_short_rows(run):
    x = np.random.default_rng(0).integers(-9, 9, (2000, 3)).astype("f4")
    x[7, 1] = nan
    for name in ("max", "sum", "prod", "all"):
        assert_array_equal(
            run(lambda x, name=name: getattr(jnp, name)(x, 1))(x), getattr(x, name)(1)
        )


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


@pytest.mark.parametrize("shape", [(300_000, 3), (3, 300_000), (1000, 2, 1000)])
def test_long_float32_sums_are_accurate_along_any_axis(run, shape):
    axes = tuple(axis for axis, extent in enumerate(shape) if extent > 3)
    x = jnp.asarray(np.full(shape, 0.1, "f"))
    total = run(lambda x: x.sum(axes))(x)
    exact = np.float64(np.float32(0.1)) * np.prod([shape[axis] for axis in axes])
    np.testing.assert_allclose(total, exact, rtol=1e-6)  # As for NumPy's pairwise sum.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("repeats", [1, 20])
def test_arithmetic_on_special_values_has_numpys_bits(run, dtype, repeats):
    least, most = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    special = np.array([0, -0.0, least, -3 * least, 1, -0.5, most, inf, -inf, nan], dtype)
    x, y = (np.tile(grid.ravel(), repeats) for grid in np.meshgrid(special, special))
    names = ["add", "subtract", "multiply", "divide", "remainder", "copysign", "nextafter", "less"]
    results = run(lambda x, y: [getattr(jnp, name)(x, y) for name in names])(x, y)
    for name, found in zip(names, map(np.asarray, results), strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x, y)
        assert_array_equal(found, expected, name, strict=True)
        assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]), name)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic_is_numpys_at_the_ends_of_each_type(run, dtype):
    limits = np.iinfo(dtype)
    ends = np.array([limits.min, limits.min + 1, 0, 1, 3, limits.bits, limits.max], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(ends, np.append(ends, ~ends[2:3])))
    names = ["floor_divide", "remainder", "fmod", "left_shift", "right_shift", "gcd", "multiply"]
    results = run(lambda x, y: [getattr(jnp, name)(x, y) for name in names])(x, y)
    for name, found in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            assert_array_equal(np.asarray(found), getattr(np, name)(x, y), name, strict=True)


@pytest.mark.parametrize("shapes", [((1,), (1, 4)), ((1, 1), (1, 4)), ((4, 1), (1,))])
@pytest.mark.parametrize("factors", [(0, inf), (inf, 0)])
def test_zero_times_infinity_is_nan_in_a_product_of_depth_one(run, shapes, factors):
    operands = [jnp.full(*pair, "float32") for pair in zip(shapes, factors, strict=True)]
    assert np.isnan(run(jnp.matmul)(*operands)).all()
