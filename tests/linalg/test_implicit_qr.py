"""Eigenvalues and singular values with no LAPACK, on matrices that are hard to iterate on."""

import dataclasses

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina.backend.targets.cpu import host_target
from lamina.core.lowering import lower
from lamina.driver.cache import code_for
from lamina.driver.executable import Executable
from linalg.matrices import adjoint, assert_close, general

CPU = dataclasses.replace(host_target(), largest_own_spectrum=999)


def compiled(function, shape, dtype):
    graph = lamina.jit(function).lower(lamina.ShapeDtypeStruct(shape, dtype)).traced.graph
    program, constants = lower(graph, "spectrum")
    code, sites = code_for(program, "a test", CPU)
    assert not code.functions
    return Executable(code, program.body.type, constants, sites)


def hard_matrices(shape, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    rows, columns = np.indices(shape)
    plain, size = general(*shape, dtype=dtype), min(shape)
    basis = np.linalg.qr(general(max(shape), max(shape), dtype=dtype))[0][: shape[0], : shape[1]]
    grades = np.geomspace(1, float(limits.eps) ** 3, shape[0])[:, None]
    above, on = columns == rows + 1, columns == rows
    matrices = [
        plain, basis, 0 * plain, 1 + 0 * plain, on, above, above | on, on[::-1],
        plain / (20 * max(shape)) * float(limits.max), plain * float(limits.tiny) * 1e4,
        plain * grades, plain * grades[::-1], (above | on) * grades, (above | on) * grades[::-1],
        plain[:, :2] @ plain[:2], 1 / (1 + rows + columns), basis + plain * float(limits.eps),
        above + on * abs(rows - size // 2),  # Wilkinson's, with pairs of values that nearly meet.
        above * (1 - (rows % 5 == 0) * (1 - 1e-7)) + on * abs(rows % 5 - 2),
        *((above | on) * plain * (random.random(shape) < 0.7) for _ in range(6)),
        *((above | on) * 10.0 ** random.integers(-30, 1, shape) for _ in range(6)),
    ]  # fmt: skip
    return [np.asarray(matrix, dtype) for matrix in matrices]


def assert_orthonormal(x):
    assert_close(adjoint(x) @ x, np.eye(x.shape[-1], dtype=x.dtype))


@pytest.mark.parametrize(("size", "dtype"), [(9, "complex64"), (33, "float32"), (97, "float64")])
def test_eigh(size, dtype):
    eigh = compiled(jnp.linalg.eigh, (size, size), dtype)
    for matrix in hard_matrices((size, size), dtype):
        a = (matrix + adjoint(matrix)) / 2
        values, vectors = eigh(a)
        assert_close(values, np.linalg.eigvalsh(a))
        assert_close(vectors * values @ adjoint(vectors), a, size)
        assert_orthonormal(vectors)
    assert np.isnan(eigh(np.full_like(a, np.inf))[0]).all()


@pytest.mark.parametrize(
    ("shape", "dtype", "full"),
    [((14, 9), "complex128", True), ((20, 33), "float32", False), ((85, 85), "float64", True)],
)
def test_svd(shape, dtype, full):
    svd, size = compiled(lambda a: jnp.linalg.svd(a, full), shape, dtype), min(shape)
    for a in hard_matrices(shape, dtype):
        u, values, vh = svd(a)
        assert_close(values, np.linalg.svd(a, compute_uv=False))
        assert_close(u[:, :size] * values @ vh[:size], a, size)
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))


def test_q_stays_orthonormal_where_rounding_errors_underflow():
    qr = compiled(jnp.linalg.qr, (33, 20), "float32")
    for a in hard_matrices((33, 20), "float32"):
        assert_orthonormal(qr(a)[0])


def test_values_alone_and_batches():
    def spectra(a):
        return jnp.linalg.eigvalsh(a @ a.mT), jnp.linalg.svd(a, compute_uv=False)

    a = general(30, 10, 17)
    values, singular = compiled(spectra, a.shape, a.dtype)(a)
    assert_close(singular, np.linalg.svd(a, compute_uv=False))
    assert_close(values[:, ::-1], singular**2)


def test_a_diagonal_keeps_its_smallest_values():
    a = np.diag(np.geomspace(1, 1e-200, 9))
    (values,) = compiled(lambda a: jnp.linalg.svd(a, compute_uv=False), a.shape, a.dtype)(a)
    np.testing.assert_array_equal(values, np.diag(a))
