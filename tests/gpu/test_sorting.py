"""Sorts, top-k and random numbers on a GPU."""

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import lax, random
from sorting.rows import assert_same, assert_sorted, awkward, greatest


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 100), "float32"), ((257,), "uint64"), ((3,), "float16")], ids=str
)
def test_sort(gpu, shape, dtype):
    x = awkward(shape, dtype)
    both = lamina.jit(lambda x: (jnp.sort(x), jnp.argsort(x)))
    assert_sorted(x, *both(lamina.device_put(x, gpu)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_sort_keeps_the_order_of_zeros_and_nans(gpu, dtype):
    both = lamina.jit(lambda x: (jnp.sort(x), jnp.argsort(x)))
    x = awkward((3, 3000), dtype)
    no_nans = np.where(np.isnan(x), -np.inf, x)
    for case in (x, x + 0, no_nans, no_nans + 0):  # Adding zero turns -0.0 into 0.0.
        assert_sorted(case, *both(lamina.device_put(case, gpu)))


@pytest.mark.parametrize(("dtype", "k"), [("float32", 20), ("int64", 5), ("int8", 100)])
def test_top_k(gpu, dtype, k):
    x = awkward((3, 300), dtype)
    results = lamina.jit(lambda x: lax.top_k(x, k))(lamina.device_put(x, gpu))
    for result, expected in zip(results, greatest(x, k), strict=True):
        assert result.device is gpu
        assert_same(result, expected)


def test_random_streams_are_those_of_the_cpu(gpu):
    @lamina.jit
    def draw(key):
        return random.bits(key, (99,)), random.permutation(key, 50), random.gamma(key, 0.7, (70,))

    key = random.PRNGKey(3)
    for result, expected in zip(draw(lamina.device_put(key, gpu)), draw(key), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-12, strict=True)
