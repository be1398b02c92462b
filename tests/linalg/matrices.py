"""Random matrices, and comparisons to within the rounding of their dtype."""

import numpy as np

import lamina

DTYPES = ["float32", "float64", "complex64", "complex128"]


def general(*shape, dtype="float64", seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def definite(*shape, dtype="float64"):
    x = general(*shape, dtype=dtype)
    return x @ adjoint(x) / max(shape[-1], 1) + np.eye(shape[-1], dtype=dtype)


def invertible(*shape, dtype="float64"):
    """Well conditioned, and in need of pivoting."""
    return definite(*shape, dtype=dtype)[..., ::-1, :] + 0.05 * general(*shape, dtype=dtype, seed=1)


def assert_close(actual, expected, slack=1):
    """Equal in type, and to a few hundred roundings of the largest element."""
    pairs = zip(lamina.tree.leaves(actual), lamina.tree.leaves(expected), strict=True)
    for found, wanted in ((np.asarray(x), np.asarray(y)) for x, y in pairs):
        eps = np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, 0, 300 * slack * eps * largest, strict=True)


def eager_and_compiled(function, *arguments):
    return function(*arguments), lamina.jit(function)(*arguments)
