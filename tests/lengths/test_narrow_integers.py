"""A length meets a narrow integer as a Python integer does: by its value, or with an error."""

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import lax

NARROWING = {
    "add": lambda x, n: x + n,
    "reflected": lambda x, n: n - x,
    "NumPy": lambda x, n: np.ones(2, np.int8) * n,
    "divide": lambda x, n: x // n,
    "minimum": jnp.minimum,
    "lax": lax.add,
    "where": lambda x, n: jnp.where(x > 5, x, n),
    "full": lambda x, n: jnp.full(3, n, x.dtype),
    "list": lambda x, n: jnp.array([1, n], x.dtype),
    "set": lambda x, n: x.at[0].set(n),
    "pad": lambda x, n: lax.pad(x, n, [(1, 1, 0)]),
}
BY_VALUE = {
    "less": lambda x, n: x < n,
    "reflected": lambda x, n: n <= x,
    "equal": lambda x, n: n == x,
    "unequal": lambda x, n: x != n,
    "clip": lambda x, n: jnp.clip(x, -n, n),
    "fraction": lambda x, n: x / n,
}


def values(count):
    return np.arange(count).astype(np.int8)


@pytest.mark.parametrize("function", NARROWING.values(), ids=NARROWING)
def test_a_length_that_does_not_fit_is_refused(function):
    compiled = lamina.jit(lambda x: function(x, x.shape[0]), shapes="n")
    wanted = function(jnp.asarray(values(60)), 60)
    np.testing.assert_array_equal(compiled(values(60)), wanted, strict=True)
    with pytest.raises(ValueError, match="the length 300 does not fit in int8"):
        compiled(values(300))


@pytest.mark.parametrize("function", BY_VALUE.values(), ids=BY_VALUE)
def test_a_length_compares_and_clips_by_its_value(function):
    compiled = lamina.jit(lambda x: function(x, x.shape[0]), shapes="n")
    for count in (60, 300):
        wanted = function(jnp.asarray(values(count)), count)
        np.testing.assert_array_equal(compiled(values(count)), wanted, strict=True)


def test_a_negative_length_is_not_unsigned():
    compiled = lamina.jit(lambda x: x + (x.shape[0] - 5), shapes="n")
    np.testing.assert_array_equal(compiled(np.ones(7, np.uint64)), np.full(7, 3))
    with pytest.raises(ValueError, match="the length -2 does not fit in uint64"):
        compiled(np.ones(3, np.uint64))


def test_a_length_beyond_int32_need_not_pass_through_it():
    def uses(x):
        pairs = x.shape[0] * (x.shape[0] - 1)
        whole = x < pairs, jnp.clip(x, -pairs, pairs), jnp.less(pairs, x)
        floats = x / pairs, jnp.sqrt(pairs), pairs / 2, 1.0 * pairs, 1 / pairs, pairs / (2 * pairs)
        return *whole, *map(jnp.asarray, floats), x * 0.5 < pairs

    x = values(1 << 16)  # So each float is exact, or rounded once.
    with lamina.enable_x64(False):
        found = lamina.jit(uses, shapes="n")(x)
        for one, wanted in zip(found, lamina.jit(uses)(x), strict=True):
            np.testing.assert_array_equal(one, wanted, strict=True)
