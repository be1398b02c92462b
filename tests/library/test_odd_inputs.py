"""Inputs that tables of ordinary values miss: gaps, narrow dtypes, complex order, and pickling."""

import copy
import importlib
import pickle

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import grad, ops
from lamina.scipy import special, stats
from library.tables import INPUTS, assert_same_values, compiled, eagerly, evaluate, rows

TIES = "jnp.array([[1 + 2j, 1 + 3j, 9j, 1 + 3j], [0, complex(2, -np.inf), -1 + 1j, -1 - 1j]])"
AS_IN_NUMPY = tuple(
    rows(f"""
    jnp.max({TIES}, 1); jnp.min({TIES}); jnp.argmax({TIES}, -1); jnp.argmin({TIES}, 1); jnp.ptp(z)
    jnp.max(z, where=i > 0, initial=-9); jnp.argmax(gaps + 1j, 1); jnp.nanmin(gaps + 1j, 0)
    jnp.isnan(jnp.min(gaps + 1j, 1)); jnp.isnan(jnp.maximum(gaps + 0j, 1j))
    jnp.isnan(jnp.minimum(1j, gaps + 0j)); jnp.log10(0 * z.real + 0j).imag
    bytes_ < 256; bytes_ == -1; -1 < bytes_; bytes_ != 300; ends >= 2**63; ends > -(2**70)
    jnp.clip(bytes_, -1, 300); jnp.clip(bytes_, 2, 300)
    jnp.gradient(gaps[0]); jnp.gradient(jnp.array([1, 1e20, 3])); jnp.unwrap(empty, axis=0)
    jnp.interp(jnp.arange(7) / 2, jnp.arange(3.0), gaps[0])
    jnp.interp(jnp.arange(7) / 2, jnp.arange(3.0), jnp.array([1, np.inf, 3]))
    jnp.log10(jnp.geomspace(1e-300, 1e300, 5)); jnp.geomspace(-1, -1000, 4); jnp.geomspace(1, 2, 0)
    jnp.geomspace(1, 10**6, 7, dtype=int); jnp.geomspace(1j, 1000j, 4)
    jnp.floor(jnp.log10(jnp.array([10.0**power for power in range(-20, 23)])))
    jnp.corrcoef(1000 * h); jnp.polyadd(m, m)
    jnp.insert(w, i, u); jnp.insert(w, n, u); jnp.insert(m, n, v, 0); jnp.insert(w, 5, 9.0)
    jnp.insert(w, slice(4, 0, -2), 9.0); jnp.insert(w, [], 9.0); jnp.insert(m, [1, 1], 9.0, -1)
    """)
)


@pytest.mark.parametrize("expression", AS_IN_NUMPY)
def test_matches_numpy(expression):
    for result in (eagerly(expression), compiled(lamina, AS_IN_NUMPY)[expression]):
        assert_same_values(result, evaluate(np, expression, INPUTS))


def test_only_the_greatest_complex_number_gets_the_derivative():
    slopes = grad(lambda x: jnp.max(x + jnp.array([1j, 2j, 3j])).real)(jnp.array([1.0, 1, 0]))
    assert slopes.tolist() == [0, 1, 0]


def test_bools_are_counted_by_unsigned_ids():
    flags, ids = jnp.array([True, True, False, True]), jnp.array([0, 0, 1, 2], "uint8")
    assert ops.segment_sum(flags, ids).tolist() == jnp.bincount(ids, flags).tolist() == [2, 0, 1]


def test_an_insertion_out_of_range_is_an_error():
    for place in (4, -4):
        with pytest.raises(IndexError):
            jnp.insert(jnp.ones(3), place, 0.0)


def test_debug_keeps_its_own_keyword_from_the_callback():
    lamina.debug.callback(lambda: None, partitioned=False)
    with pytest.raises(NotImplementedError, match="partitioned"):
        lamina.debug.print("", partitioned=True)


def test_special_functions_take_their_parameters_by_name():
    assert special.betainc(x=0.5, b=2.0, a=1.0) == pytest.approx(0.75)
    with pytest.raises(TypeError, match="argument: 'x'"):
        special.gammainc(1.0)


def test_a_discrete_distribution_has_no_scale():
    with pytest.raises(TypeError, match=r"take x, mu, loc\."):
        stats.poisson.pmf(1, 2.0, scale=2)


def test_the_slope_of_a_distribution_function_at_its_centre_is_the_density():
    assert grad(stats.gennorm.cdf)(0.0, 2.0) == pytest.approx(np.pi**-0.5)


@pytest.mark.parametrize(
    "name", ["numpy", "numpy.fft", "lax", "nn", "nn.initializers", "ops", "random", "scipy.special"]
)
def test_every_function_is_pickled_by_name(name):
    module = importlib.import_module(f"lamina.{name}")
    for function in (getattr(module, key) for key in dir(module) if not key.startswith("_")):
        if callable(function) and getattr(function, "__module__", "").startswith("lamina"):
            assert pickle.loads(pickle.dumps(function)) == function


def test_distributions_and_users_ufuncs_can_be_copied():
    assert pickle.loads(pickle.dumps(stats.norm.cdf))(0.0) == 0.5
    assert copy.deepcopy(jnp.frompyfunc(jnp.hypot, 2, 1))(3.0, 4.0) == 5
