import sys

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import grad, jit, lax, random, vmap
from lamina.scipy.special import gammaln, xlogy


@pytest.fixture(autouse=True)
def debugging():
    with lamina.debug_nans():
        yield


@pytest.fixture(params=["eager", "jit", "disable_jit"])
def mode(request):
    with lamina.disable_jit(request.param == "disable_jit"):
        yield (lambda f: f) if request.param == "eager" else jit


def straight(x):
    y = x - 2
    z = jnp.log(y)  # Here.
    return jnp.exp(z) + 1


def in_scan(x):
    def step(total, shift):
        root = jnp.sqrt(x + 3 - shift)  # Here.
        return total + root, total

    return lax.scan(step, x, jnp.arange(6.0))[0]


def in_while(x):
    def step(x):
        ratio = lax.cond(
            x.min() > -1,
            lambda: x,
            lambda: jnp.arcsin(x),  # Here.
        )
        return x - 1 + 0 * ratio

    return lax.while_loop(lambda x: x.min() > -5, step, x)


def in_a_python_loop(x):
    for _ in range(4):
        y = x * jnp.sqrt(x) / jnp.sqrt(x + 1)  # Here.
        x = y - 0.5
    return x


def in_a_factorisation(x):
    matrix = jnp.diag(x[:3] - 2)
    factor = jnp.linalg.cholesky(matrix)  # Here.
    return factor.sum()


@pytest.mark.parametrize("f", [straight, in_scan, in_while, in_a_python_loop, in_a_factorisation])
def test_the_error_names_the_line_that_made_the_nan(mode, f):
    with pytest.raises(FloatingPointError, match=r"made a NaN.*\n  test_debug_nans.py.*# Here"):
        mode(f)(jnp.linspace(1.0, 3.0, 100))
    assert sys.getprofile() is None


def test_a_nan_in_a_gradient_is_traced_to_the_forward_line(mode):
    def f(x):
        y = jnp.stack([x - 1, 1 - x])  # Here.
        return jnp.sqrt(y).sum()

    with pytest.raises(FloatingPointError, match="# Here"):
        mode(grad(f))(1.0)  # The slopes are inf and -inf.


def test_lanes_are_checked_only_on_the_branches_that_they_take():
    def f(x, bar):
        return lax.cond(
            x > bar,
            lambda: jnp.log(x),  # Here.
            lambda: x,
        )

    xs, mapped = jnp.linspace(-2, 2, 50), jit(vmap(f, (0, None)))
    assert jnp.isfinite(mapped(xs, 0.0)).all()
    with pytest.raises(FloatingPointError, match="# Here"):
        mapped(xs, -1.0)


def test_nans_that_the_library_discards_or_the_data_holds_are_allowed(mode):
    def f(x, data):
        masked = logarithms(x)
        passed_on = data + 1
        return masked + jnp.nanmean(passed_on) + random.gamma(random.key(0), x + 0.5) * 0

    def logarithms(x):
        return xlogy(x, x) + jnp.exp(jnp.logaddexp(-jnp.inf + x, -jnp.inf)) + gammaln(x + 1)

    assert mode(f)(0.0, np.array([1.0, np.nan])) == pytest.approx(2.0)


def test_a_library_function_that_is_itself_compiled_names_the_present_caller(mode):
    def f(a):
        first = random.gamma(random.key(0), a)
        first += random.gamma(random.key(0), a)
        return first + random.gamma(random.key(0), -a)  # Here.

    with pytest.raises(FloatingPointError, match="# Here"):
        mode(f)(jnp.float64(2))


def test_a_function_that_was_compiled_already_follows_the_option():
    log = jit(lambda x: jnp.log(x))
    with lamina.debug_nans(False):
        assert all(jnp.isnan(log(-1.0)) for _ in range(3))
    with pytest.raises(FloatingPointError):
        log(-1.0)
    with lamina.debug_nans(False):
        assert jnp.isnan(log(-1.0))
