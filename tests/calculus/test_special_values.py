"""Exact zeros and infinities, which a comparison with mpmath at random points does not reach."""

import numpy as np
import pytest
from numpy import inf

import lamina
import lamina.numpy as jnp
from lamina import nn
from lamina.scipy import special

both_ways = pytest.mark.parametrize("run", [lambda f: f, lamina.jit], ids=["eager", "compiled"])

VALUES = {
    "sinc": (jnp.sinc, [0, 3, 1e300], [1, 0, 0]),
    "logaddexp2": (lambda x: jnp.logaddexp2(x, x), [3, 1000, -inf], [4, 1001, -inf]),
    "erfinv": (special.erfinv, [-0.0, 1], [-0.0, inf]),
    "entr": (special.entr, [0, 1], [0, 0]),
    "soft_sign": (nn.soft_sign, [-inf, -0.0], [-1, -0.0]),
    "squareplus": (lambda x: nn.squareplus(x, 0), [-1, 0, 1e300], [0, 0, 1e300]),
    "gamma": (special.gamma, [-0.0, -5e-324, 0], [-inf, -inf, inf]),
    "betaln": (lambda a: special.betaln(a, 1), [inf, 1], [-inf, 0]),
    "poch": (lambda m: special.poch(inf, m), [-1, 0, 1], [0, 1, inf]),
}


@both_ways
@pytest.mark.parametrize(("function", "points", "expected"), VALUES.values(), ids=VALUES)
def test_value(function, points, expected, run):
    found = np.asarray(run(function)(jnp.array(points, float)))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@both_ways
def test_polygamma_far_below_zero_takes_no_term_for_each_pole(run):
    found = run(lambda x: special.polygamma(1, x))(jnp.array(0.5 - 1e15))
    np.testing.assert_allclose(found, np.pi**2, rtol=1e-14)  # The roundings of thirty terms.


@both_ways
@pytest.mark.parametrize("length", [1, 2, 100])
def test_a_sum_of_negative_zeros_is_positive(length, run):
    def sums(rows):
        repeated, ones = jnp.full(length, rows[0, 0]), jnp.ones((length, 3))
        return rows.sum(1), rows.mean(1), rows.sum(()), rows @ ones, repeated.sum()

    for total in run(sums)(jnp.full((2, length), -0.0)):
        assert not np.signbit(total).any()
