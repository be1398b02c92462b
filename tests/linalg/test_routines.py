"""The routines that factor and solve real and complex matrices, against LAPACK."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import lamina
import lamina.numpy as jnp
from backend.guarded import Guards
from backend.small_machines import shrunk
from lamina import lax
from lamina.backend.targets.cpu import host_target
from lamina.scipy import linalg as jsl
from linalg.matrices import adjoint, assert_close, definite, general, invertible
from random_programs.machines import CPUS

# One strip and a part, whole strips, several blocks, and panels of several strips on threads.
CASES = [(17, "float64"), (24, "float32"), (64, "float64"), (131, "float32"), (403, "float64")]
CASES += [(49, "complex64"), (57, "complex128"), (209, "complex128")]


def factor_both(a, b):
    return lax.linalg.cholesky(a, symmetrize_input=False), *lax.linalg.lu(b)[:2]


@pytest.mark.parametrize("machine", CPUS)
@pytest.mark.parametrize(("size", "dtype"), CASES)
def test_they_agree_with_lapack(size, dtype, machine, monkeypatch):
    monkeypatch.setenv("LAMINA_CPU", machine)
    a, b = definite(size, size, dtype=dtype), general(size, size, dtype=dtype)
    unread = np.where(np.tri(size, dtype=bool), a, np.nan)
    compiled = lamina.jit(lambda a, b: factor_both(a, b))
    assert not compiled.lower(a, b).executable().code.functions
    lower, factors, pivots = compiled(unread, b)
    wanted, wanted_pivots = scipy.linalg.lu_factor(b.astype(np.result_type(b, "float64")))
    np.testing.assert_array_equal(pivots, wanted_pivots)
    np.testing.assert_array_equal(np.triu(lower, 1), 0)
    assert_close([lower, factors], [np.linalg.cholesky(a), wanted.astype(dtype)])


@pytest.mark.parametrize(
    ("shape", "dtype", "machine"),
    [
        ((300, 2), "d", ""),
        ((90, 56), "F", CPUS[-1]),
        ((19, 35), "D", ""),
        ((1, 70), "f", ""),
        ((37, 200), "d", ""),
        ((64, 129), "D", CPUS[len(CPUS) // 2]),
        ((230, 65), "F", ""),
        ((170, 97), "d", CPUS[-1]),
    ],
)
def test_lu_of_a_matrix_that_is_not_square(shape, dtype, machine, monkeypatch):
    monkeypatch.setenv("LAMINA_CPU", machine)
    # The small model has these beyond its caches, and shares them among threads.
    Guards(monkeypatch, at_end=True).target = shrunk(host_target())
    a, compiled = general(*shape, dtype=dtype), lamina.jit(lambda a: lax.linalg.lu(a)[:2])
    assert not compiled.lower(a).executable().code.functions
    assert_close(compiled(a), scipy.linalg.lu_factor(a))


def test_panels_of_several_strips():
    b = general(1001, 1001, dtype="float64")
    factors, pivots, order = map(np.asarray, lamina.jit(lax.linalg.lu)(b))
    np.testing.assert_array_equal(pivots, scipy.linalg.lu_factor(b)[1])
    assert_close([(np.tril(factors, -1) + np.eye(1001)) @ np.triu(factors)], [b[order]])


@pytest.mark.parametrize(("size", "dtype"), [(50, "float64"), (60, "complex64")])
def test_a_bad_matrix_spoils_only_itself(size, dtype):
    a, b = definite(6, size, size, dtype=dtype), general(6, size, size, dtype=dtype)
    a[1, 49, 49], a[2, 40, 3], a[3, 0, 0], a[4] = -1, np.nan, np.inf, 0
    b[1, 7], b[2, :, 33], b[3, 49, 0], b[4, 20, 20] = 0, 0, np.nan, np.inf
    lower, factors, pivots = map(np.asarray, lamina.jit(factor_both)(a, b))
    np.testing.assert_array_equal(np.isnan(lower[1:5]), np.tile(np.tri(size), (4, 1, 1)))
    assert_close([lower[::5]], [np.linalg.cholesky(a[::5])])
    assert ((pivots >= np.arange(size)) & (pivots < size)).all()
    assert not np.isfinite(factors[3:5]).all((1, 2)).any()
    assert factors[1, -1, -1] == factors[2, 33, 33] == 0
    assert np.isfinite(factors[:3]).all()


def test_the_first_of_equal_pivots_is_taken():
    b = scipy.linalg.hadamard(64).astype("float32")
    np.testing.assert_array_equal(lamina.jit(lax.linalg.lu)(b)[1], scipy.linalg.lu_factor(b)[1])


@pytest.mark.parametrize("machine", CPUS)
@pytest.mark.parametrize(
    ("size", "dtype"), [(17, "float64"), (40, "float32"), (103, "float64"), (23, "complex128")]
)
def test_solves_with_one_column(size, dtype, machine, monkeypatch):
    monkeypatch.setenv("LAMINA_CPU", machine)
    a, b = (
        np.eye(size, dtype=dtype) + general(size, size, dtype=dtype) / size,
        general(size, dtype=dtype),
    )
    forms = list(itertools.product((0, 1), (False, True), (False, True)))

    def solve_all(linalg, np, a, b):
        for trans, lower, unit in forms:
            is_read = np.tri(size, k=-unit, dtype=bool)
            half = np.where(is_read if lower else is_read.T, a, np.nan)
            yield linalg.solve_triangular(half, b, trans, lower, unit, check_finite=False)

    compiled = lamina.jit(lambda a, b: list(solve_all(jsl, jnp, a, b)))
    assert not compiled.lower(a, b).executable().code.functions
    assert_close(compiled(a, b), list(solve_all(scipy.linalg, np, a, b)))


@pytest.mark.parametrize(
    ("shape", "dtype", "machine"),
    [
        ((17, 17), "f", ""),
        ((300, 3), "d", ""),
        ((3, 40), "d", ""),
        ((45, 131), "f", CPUS[-1]),
        ((260, 200), "d", CPUS[len(CPUS) // 2]),
        ((230, 130), "d", ""),
        ((40, 1), "d", ""),
        ((33, 33), "F", ""),
        ((210, 37), "D", CPUS[-1]),
        ((109, 100), "D", CPUS[len(CPUS) // 2]),
        ((21, 70), "F", CPUS[len(CPUS) // 2]),
    ],
)
def test_qr_agrees_with_lapack(shape, dtype, machine, monkeypatch):
    monkeypatch.setenv("LAMINA_CPU", machine)
    Guards(monkeypatch, at_end=True)
    a = general(*shape, dtype=dtype)

    def in_each_mode(np, a):
        modes = "reduced", "complete"
        return [*(x for mode in modes for x in np.linalg.qr(a, mode)), np.linalg.qr(2 * a, "r")]

    compiled = lamina.jit(lambda a: in_each_mode(jnp, a))
    assert not compiled.lower(a).executable().code.functions
    assert_close(compiled(a), in_each_mode(np, a))


def test_qr_is_as_accurate_for_many_rows_as_for_few():
    # Entries of one sign give sums whose rounding errors add up, and 70 columns are several strips.
    a = 1 + np.random.default_rng(0).random((100_003, 70), "float32")
    a[:, [0, -1]] = 1.1, 1.7
    q, r = (np.asarray(x, "float64") for x in lamina.jit(jnp.linalg.qr)(a))
    tolerance = 32 * np.finfo("float32").eps  # What one plain block of rows may lose.
    assert abs(q.T @ q - np.eye(70)).max() < tolerance
    assert np.linalg.norm(q @ r - a) < tolerance * np.linalg.norm(a)


@pytest.mark.parametrize("dtype", ["d", "D"])
def test_qr_of_columns_that_are_dependent_or_of_any_scale(dtype):
    a = general(70, 50, dtype=dtype) * np.logspace(-300, 300, 50)
    a[:, 7], a[:, 40] = 0, a[:, 39]
    q, r = map(np.asarray, lamina.jit(jnp.linalg.qr)(a))
    sizes = abs(a).max(0).clip(1e-300)
    assert_close([adjoint(q) @ q, q @ (r / sizes)], [np.eye(50, dtype=dtype), a / sizes])
    assert not np.diag(r).imag.any()


@pytest.mark.parametrize(
    ("size", "columns", "dtype", "machine"),
    [
        (37, 9, "F", ""),
        (49, 1, "F", ""),
        (220, 17, "D", ""),
        (49, 2, "D", CPUS[-1]),
        (73, 33, "F", CPUS[len(CPUS) // 2]),
    ],
)
def test_complex_solves(size, columns, dtype, machine, monkeypatch):
    monkeypatch.setenv("LAMINA_CPU", machine)
    Guards(monkeypatch, at_end=True)
    a = 1j * np.eye(size) + general(size, size, dtype=dtype) / size
    b = general(size, columns, dtype=dtype)
    forms = [(0, True, False), (1, True, True), (2, False, False), (0, False, True)]

    def solve_all(linalg, np, a, b):
        for trans, lower, unit in forms:
            is_read = np.tri(size, k=-unit, dtype=bool)
            half = np.where(is_read if lower else is_read.T, a.astype(dtype), np.nan)
            yield linalg.solve_triangular(half, b, trans, lower, unit, check_finite=False)

    compiled = lamina.jit(lambda a, b: list(solve_all(jsl, jnp, a, b)))
    assert not compiled.lower(a, b).executable().code.functions
    assert_close(compiled(a, b), list(solve_all(scipy.linalg, np, a, b)))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_pivots_of_any_scale(dtype):
    a, b, limits = invertible(20, 20, dtype=dtype), general(20, 2, dtype=dtype), np.finfo(dtype)
    solve, wanted = lamina.jit(jnp.linalg.solve), np.linalg.solve(a, b)
    for scale in (limits.max / 16, limits.smallest_normal * 16):
        assert_close(solve(a * scale, b * scale), wanted)
    a[-1, 0] = np.inf  # As in LAPACK, its unknown is zero.
    assert_close(solve(a, b)[1:], np.linalg.solve(a[:-1, 1:], b[:-1]))
    a[:, 0] = 0
    assert not np.isfinite(solve(a, b)).all()
