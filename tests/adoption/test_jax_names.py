"""The smaller names that JAX's programs use."""

import numpy as np
import pytest
import scipy.signal

import lamina
import lamina.numpy as jnp
from lamina import config, grad, jit, vmap
from lamina.core.settings import Settings


def test_make_jaxpr_shows_the_dialect():
    program, shape = lamina.make_jaxpr(lambda x, n: jnp.sin(x)[:n], 1, True)(np.ones(3), 2)
    assert "lamina.sin" in str(program)
    assert [type.shape for type in (*program.in_avals, *program.out_avals)] == [(3,), (2,)]
    assert shape == lamina.typeof(np.ones(2)) == lamina.core.ShapedArray((2,), float)


def test_compile_time_evaluation_leaves_traced_values_alone():
    def f(x):
        with lamina.ensure_compile_time_eval():
            three, doubled = jnp.arange(3).sum(), 2 * x
        return doubled * float(three)

    assert jit(grad(f))(1.0) == 6


def test_a_converted_closure_takes_what_it_closed_over():
    def f(scale):
        converted, captured = lamina.closure_convert(lambda x: scale * x, 1.0)
        with pytest.raises(TypeError, match="differ from those"):
            converted(jnp.ones(2), *captured)
        return converted(3.0, *(2 * value for value in captured))

    assert grad(f)(1.0) == jit(grad(f))(1.0) == 6


def test_a_custom_gradient_sees_its_functions_values():
    @lamina.custom_gradient
    def square(x):
        return x * x, lambda cotangent: 10 * x * cotangent

    assert square(3.0) == 9
    assert jit(vmap(grad(square)))(jnp.arange(3.0)).tolist() == [0, 10, 20]


def test_clearing_caches_reaches_the_native_path():
    scale = [1]
    scaled = jit(lambda x: scale[0] * x)
    assert [scaled(1) for _ in range(3)] == [1, 1, 1]
    scale[0] = 2
    lamina.clear_caches()
    assert scaled(1) == 2


def test_a_block_puts_its_option_back_after_an_error():
    with pytest.raises(ZeroDivisionError), lamina.enable_x64(False):
        assert jnp.ones(1).dtype == "float32"
        raise ZeroDivisionError
    assert config.jax_enable_x64


def test_options_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("LAMINA_DEBUG_NANS", "True")
    assert Settings().debug_nans is True
    monkeypatch.setenv("LAMINA_OUT_OF_BOUNDS", "wrap")
    with pytest.raises(ValueError, match="must be one of"):
        Settings()


def test_an_option_that_lamina_cannot_honour_is_refused():
    with pytest.raises(ValueError, match="must be one of"):
        config.update("jax_threefry_partitionable", False)


def test_log_compiles_shows_each_compile(caplog):
    with lamina.log_compiles():
        jit(lambda x: x * 0.86421)(1.0)
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize("name", lamina.scipy.signal.__all__)
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_signal_filters_match_scipy(name, mode):
    rng = np.random.default_rng(0)
    for shapes in [((6, 7), (2, 3)), ((3, 2), (5, 4)), ((4, 4), (4, 4))]:
        x, y = (rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in shapes)
        found, wanted = (getattr(home.signal, name)(x, y, mode) for home in (lamina.scipy, scipy))
        np.testing.assert_allclose(found, wanted, atol=1e-13, strict=True)
