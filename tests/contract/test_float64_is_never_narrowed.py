"""float64 stays float64, promotion is JAX's, and 32-bit defaults come only when asked for."""

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import grad, lax, random

NEAR_ONE = 1 + 2.0**-50

PATHS = {
    "array": jnp.array,
    "beside float32": lambda x: x * jnp.float32(1),
    "sum": lambda x: jnp.pad(x[None], 500).sum(),
    "product": lambda x: (jnp.eye(40) @ jnp.full((40, 40), x))[3, 3],
    "update": lambda x: jnp.zeros(9).at[jnp.array([4, 2])].add(x)[2],
    "sort": lambda x: jnp.sort(jnp.array([x, 1]))[1],
    "loop": lambda x: lax.fori_loop(0, 2, lambda _, u: x, 0.0),
    "gradient": lambda x: grad(lambda u: u * x)(1.0),
    "solve": lambda x: jnp.linalg.solve(jnp.eye(2), jnp.full(2, x))[0],
    "fft": lambda x: jnp.fft.fft(jnp.pad(x[None], (0, 7)))[0].real,
    "callback": lambda x: lamina.pure_callback(lambda u: u, x, x),
}


@pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
def test_the_last_bits_survive(run, path):
    found = run(path)(np.array(NEAR_ONE))
    assert found.dtype == "float64" and found == NEAR_ONE


def test_the_defaults_are_wide_and_python_numbers_are_weak(run):
    def dtypes(x):
        return jnp.zeros(1), jnp.arange(2), random.normal(random.key(0)), x * 2.5, x + jnp.ones(1)

    found = [y.dtype for y in run(dtypes)(jnp.ones(1, "float32"))]
    assert found == ["float64", "int64", "float64", "float32", "float64"]


def test_turning_x64_off_asks_for_32_bits(run):
    function = run(lambda x: (jnp.asarray(x), jnp.arange(2)))
    lamina.config.update("jax_enable_x64", False)
    try:
        assert [y.dtype for y in function(np.ones(1))] == ["float32", "int32"]
    finally:
        lamina.config.update("jax_enable_x64", True)
    assert [y.dtype for y in function(np.ones(1))] == ["float64", "int64"]
