"""Fourier transforms against NumPy's, which are also what runs eagerly."""

import functools

import jax
import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from library.tables import (
    INPUTS,
    assert_same_types,
    assert_same_values,
    compiled,
    eagerly,
    evaluate,
    rows,
    types_in_jax,
)

KEYWORDS = rows("""
    jnp.fft.fft(z, 8, norm="ortho"); jnp.fft.ifft(m, 3, 0, "forward"); jnp.fft.fft(k, axis=0)
    jnp.fft.rfft(t, axis=1); jnp.fft.irfft(z); jnp.fft.irfft(z, 5); jnp.fft.irfft(z, 2)
    jnp.fft.hfft(z, 7); jnp.fft.ihfft(w, norm="forward"); jnp.fft.fft2(t); jnp.fft.rfft(w, 1)
    jnp.fft.ifftn(t, (2, 6), (0, 2)); jnp.fft.rfftn(t, axes=(2, 1)); jnp.fft.irfft2(t)
    jnp.fft.fftfreq(5, 0.1); jnp.fft.rfftfreq(6); jnp.fft.fftshift(t); jnp.fft.ifftshift(m, 1)
    jnp.fft.fft(empty)
""")


@pytest.mark.parametrize("expression", KEYWORDS)
def test_keywords(expression):
    for result in (eagerly(expression), compiled(lamina, tuple(KEYWORDS))[expression]):
        assert_same_values(result, evaluate(np, expression, INPUTS))
        assert_same_types(result, types_in_jax(expression))


def assert_accurate(shape, dtype, axis=-1, **options):
    x = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)

    def transforms(fft, x):
        z, length = x[0] + 1j * x[1], shape[axis]
        return fft.fft(z, axis=axis), fft.rfft(x[0], axis=axis), fft.irfft(z, length, axis)

    results = lamina.jit(functools.partial(transforms, jnp.fft), **options)(x)
    for result, wanted in zip(results, transforms(np.fft, x.astype(np.longdouble)), strict=True):
        error = np.linalg.norm(np.asarray(result) - wanted) / np.linalg.norm(wanted)
        # Each stage rounds a few times, and the errors add as a random walk.
        assert error < np.finfo(dtype).eps * np.sqrt(np.log2(2 * shape[axis]))


@pytest.mark.parametrize("length", [2, 6, 15, 64, 77, 127, 262, 1000])
def test_any_length_is_accurate(length):
    assert_accurate((3, length), "f8")


@pytest.mark.parametrize(("shape", "axis"), [((40, 33), 0), ((2, 24, 3), 1), ((36_864,), 0)])
def test_any_axis_is_accurate(shape, axis):
    assert_accurate(shape, "f4", axis)


def test_the_same_on_a_gpu():
    assert_accurate((5, 88), "f4", backend="simulated")


@pytest.mark.parametrize("length", [6, 7])
def test_derivatives_are_those_of_jax(length):
    def loss(api, x):
        fft = api.numpy.fft
        spectrum = fft.rfft(x) ** 2 * (1 + 2j)
        return (fft.irfft(spectrum, length) ** 2).sum() + (fft.ifft(spectrum) ** 3).imag.sum()

    x = np.random.default_rng(0).normal(size=length)
    with jax.enable_x64(True):
        wanted = jax.jit(jax.hessian(functools.partial(loss, jax)))(x)
    # Entries reach hundreds, and some cancel.
    np.testing.assert_allclose(lamina.hessian(functools.partial(loss, lamina))(x), wanted, 0, 1e-10)


def test_lax_transforms_the_last_axes():
    x = INPUTS["t"]
    spectrum = lamina.lax.fft(x, lamina.lax.FftType.RFFT, (4, 5))
    assert_same_values(spectrum, np.fft.rfft2(x))
    assert_same_values(lamina.lax.fft(spectrum, "irfft", (4, 5)), x)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("jnp.fft.rfft(z)", "cannot take complex"),
        ("jnp.fft.fft(z, 0)", "1 or more"),
        ("jnp.fft.fft(z, norm='unit')", "`norm` must be"),
        ("jnp.fft.fft2(z)", "out of bounds"),
        ("jnp.fft.fftn(t, (2, 2), (0,))", "do not match"),
        ("lax.fft(z, 'fft', (4,))", "pads and trims"),
    ],
)
def test_bad_arguments_are_explained(expression, message):
    with pytest.raises(ValueError, match=message):
        eagerly(expression)
