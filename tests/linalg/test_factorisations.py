"""Each factorisation in each of its forms: unrolled, looped, one per lane, and large."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import lamina
import lamina.numpy as jnp
from lamina import lax
from lamina.scipy import linalg as jsl
from linalg.matrices import (
    adjoint,
    assert_close,
    definite,
    eager_and_compiled,
    general,
    invertible,
)

SQUARES = [
    ((1, 1), "complex128"),
    ((2, 2), "float64"),
    ((3, 3), "complex64"),
    ((19, 5, 5), "float32"),
    ((2, 1, 3, 4, 4), "float64"),
    ((9, 9), "complex128"),
    ((21, 8, 8), "float32"),
    ((40, 40), "float32"),
    ((3, 35, 35), "complex64"),
    ((150, 150), "complex128"),
    ((200, 200), "float64"),
    ((0, 0), "float64"),
    ((0, 3, 3), "float32"),
]
RECTANGLES = [
    ((5, 3), "complex128"),
    ((9, 2, 4), "float32"),
    ((4, 1), "float64"),
    ((10, 7), "float64"),
    ((7, 11), "complex64"),
    ((300, 20), "complex128"),
    ((2, 40), "float32"),
    ((130, 170), "float64"),
    ((3, 0), "float64"),
    ((0, 2), "float64"),
]


def identity_like(x):
    return np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape)


def assert_orthonormal(columns):
    gram = adjoint(columns) @ columns
    assert_close(gram, identity_like(gram))


@pytest.mark.parametrize(("shape", "dtype"), SQUARES)
def test_cholesky_reads_only_the_lower_triangle(shape, dtype):
    a = definite(*shape, dtype=dtype)
    spoilt = a + np.triu(np.full_like(a, np.nan), 1)
    for factor in eager_and_compiled(lambda x: jsl.cholesky(x, lower=True), spoilt):
        assert_close(factor, np.linalg.cholesky(a))


@pytest.mark.parametrize(("shape", "dtype"), SQUARES + RECTANGLES)
def test_lu_has_the_pivots_of_lapack(shape, dtype):
    a = general(*shape, dtype=dtype)
    eager, compiled = eager_and_compiled(lax.linalg.lu, a)
    assert_close(compiled, eager)
    factors, pivots, permutation = map(np.asarray, compiled)
    rank = pivots.shape[-1]
    lower = np.tril(factors[..., :rank], -1) + np.eye(shape[-2], rank, dtype=dtype)
    permuted = np.take_along_axis(a, permutation[..., None], -2)
    assert_close(lower @ np.triu(factors[..., :rank, :]), permuted)


@pytest.mark.parametrize(
    ("size", "columns", "dtype"),
    [
        (3, 2, "complex64"),
        (2, 50, "float32"),
        (9, 3, "float64"),
        (40, 1, "complex128"),
        (40, 5, "complex64"),
    ],
)
def test_triangular_solve_in_every_orientation(size, columns, dtype):
    a, b = definite(size, size, dtype=dtype) / 2, general(size, columns, dtype=dtype)
    cases = [("N", True, False), ("N", False, True), ("T", True, True), ("C", False, False)]
    expected = [scipy.linalg.solve_triangular(a, b, *case) for case in cases]
    solve_all = lambda a, b: [jsl.solve_triangular(a, b, *case) for case in cases]  # noqa: E731
    for found in eager_and_compiled(solve_all, a, b):
        assert_close(found, expected)
    assert_close(lax.linalg.triangular_solve(a, b.T) @ np.triu(a), b.T)


@pytest.mark.parametrize(("shape", "dtype"), SQUARES)
def test_solve(shape, dtype):
    a, b = invertible(*shape, dtype=dtype), general(*shape[:-1], 2, dtype=dtype)
    for x in eager_and_compiled(jnp.linalg.solve, a, b):
        assert_close(x, np.linalg.solve(a, b))


@pytest.mark.parametrize(("shape", "dtype"), SQUARES[:3] + SQUARES[5:9] + RECTANGLES)
def test_qr_has_the_signs_of_lapack(shape, dtype):
    a = general(*shape, dtype=dtype)
    both = lambda x: [jnp.linalg.qr(x, mode) for mode in ("reduced", "complete")]  # noqa: E731
    for found in eager_and_compiled(both, a):
        assert_close(found, [np.linalg.qr(a, mode) for mode in ("reduced", "complete")])


@pytest.mark.parametrize(("shape", "dtype"), [*SQUARES, ((6, 6), "float64")])
def test_eigh(shape, dtype):
    a = general(*shape, dtype=dtype)
    a += adjoint(a)
    eager, compiled = eager_and_compiled(jnp.linalg.eigh, a)
    values, vectors = map(np.asarray, compiled)
    assert_close(values, np.linalg.eigvalsh(a))
    assert_close(vectors * values[..., None, :] @ adjoint(vectors), a)
    assert_orthonormal(vectors)
    assert_close(compiled, eager, slack=30)  # Vectors are as uncertain as their values are close.


@pytest.mark.parametrize(("shape", "dtype"), SQUARES[:4] + SQUARES[5:9] + RECTANGLES)
def test_svd(shape, dtype):
    a, rank = general(*shape, dtype=dtype), min(shape[-2:])
    full = sum(shape) % 2 == 0 or 0 in shape
    eager, compiled = eager_and_compiled(lambda x: jnp.linalg.svd(x, full), a)
    (u, values, vh), expected = map(np.asarray, compiled), np.linalg.svd(a, full)
    assert (u.shape, vh.shape) == (expected.U.shape, expected.Vh.shape)
    assert_close(values, expected.S)
    assert_close(u[..., :rank] * values[..., None, :] @ vh[..., :rank, :], a)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_close(u[..., :rank], eager.U[..., :rank], slack=30)


@pytest.mark.parametrize(("size", "dtype"), [(3, "float32"), (70, "float64"), (70, "complex64")])
def test_values_without_vectors(size, dtype):
    a = definite(size, size, dtype=dtype)
    both = lambda x: (jnp.linalg.eigvalsh(x), jnp.linalg.svd(x).S[::-1])  # noqa: E731
    for found in eager_and_compiled(both, a):
        assert_close(found, [np.linalg.eigvalsh(a)] * 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_awkward_matrices_at_extreme_scales(dtype):
    column, limits = general(4, 1), np.finfo(dtype)
    awkward = [
        np.zeros((4, 4)),
        np.eye(4),
        np.eye(4)[::-1],
        np.ones((4, 4)),
        column @ column.T,
        np.diag([3.0, 1, 3, -3]),
        scipy.linalg.hilbert(4),
        definite(4, 4) * np.outer(*[[1, 1e-5, 1e-10, 1e-15]] * 2),
    ]
    scales = [1, limits.max / 100, limits.smallest_normal * 1e6]
    a = np.array([matrix * scale for matrix in awkward for scale in scales], dtype)
    factor = lamina.jit(lambda x: (jnp.linalg.eigh(x), jnp.linalg.svd(x), jnp.linalg.qr(x)))
    (w, v), (u, s, vh), (q, r) = lamina.tree.map(np.asarray, factor(a))
    for product in (v * w[:, None] @ adjoint(v), u * s[:, None] @ vh, q @ r):
        assert_close(list(product), list(a))
    for basis in (v, u, vh, q):
        assert_orthonormal(basis)
    assert (np.diff(w) >= 0).all() and (np.diff(s) <= 0).all() and (s >= 0).all()


@pytest.mark.parametrize("size", [2, 9, 40])
def test_a_failure_gives_nan_and_spares_the_batch(size):
    a = definite(5, size, size)
    a[1, -1, 0], a[2, 0, 0] = np.nan, np.inf
    a[3, -1, -1], a[4] = -1, 0

    def factor(x):
        spectral = *jnp.linalg.eigh(x), *jnp.linalg.svd(x), *jnp.linalg.qr(x)
        return jnp.linalg.cholesky(x), jnp.linalg.solve(x, jnp.ones(size)), spectral

    for lower, solution, spectral in eager_and_compiled(factor, a):
        assert np.isfinite(lower[0]).all()
        assert np.isnan(np.asarray(lower)[1:, *np.tril_indices(size)]).all()
        assert np.isfinite(solution).all(1)[[0, 1, 3, 4]].tolist() == [True, False, True, False]
        for result in map(np.asarray, spectral):
            assert np.isfinite(result[[0, 3, 4]]).all() and np.isnan(result[1:3]).all()


def test_a_dependent_row_is_found_exactly():
    a = np.array([[[4.0, 1], [1, 3]], [[4, 1], [0, 0]], [[1, 2], [3, 6]]])
    for x in eager_and_compiled(jnp.linalg.solve, a, np.array([[1.0], [2.0]])):
        assert np.isfinite(x).all((1, 2)).tolist() == [True, False, False]


def test_lapack_serves_many_threads_and_loops():
    a, b = invertible(64, 40, 40), general(64, 40, 1)
    twice = lambda a, b: lax.fori_loop(0, 2, lambda _, x: jnp.linalg.solve(a, x), b)  # noqa: E731
    compiled = lamina.jit(lamina.vmap(twice))
    with ThreadPoolExecutor(4) as pool:
        for x in pool.map(lambda _: compiled(a, b), range(8)):
            assert_close(x, np.linalg.solve(a, np.linalg.solve(a, b)))


def test_lapack_is_loaded_only_for_a_large_matrix():
    program = """
import sys, lamina, lamina.numpy as jnp
from lamina_runtime.lapack import library
for size in (3, 50):
    lamina.jit(jnp.linalg.eigh)(jnp.eye(size))
    print(library.cache_info().currsize, "scipy" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["0", "False", "1", "False"]
