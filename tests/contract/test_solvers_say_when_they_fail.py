"""A solver that fails says so, and one that succeeds is as accurate at any scale."""

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose

import lamina
import lamina.numpy as jnp
from lamina import grad, lax, vmap
from lamina.scipy import linalg as jsl
from lamina.scipy.sparse.linalg import bicgstab, cg, gmres
from lamina.solve import bisect, fixed_point, newton
from linalg.matrices import assert_close, definite

A = np.array([[4.0, 1.0], [1.0, 3.0]])

every_solver = pytest.mark.parametrize("solve", [cg, bicgstab, gmres])
# Powers of two near 1e30 and 1e200, which scale a matrix without rounding it.
every_range = pytest.mark.parametrize(("dtype", "exponent"), [("float32", 100), ("float64", 664)])


@every_solver
def test_any_scale_of_either_operand(run, solve):
    def solution_and_gradient(matrix_scale, scale):
        solution = lambda b: solve(matrix_scale * A, b)[0]  # noqa: E731
        x, info = solve(matrix_scale * A, scale * jnp.array([5.0, 4.0]))
        return x, info, grad(lambda b: scale * solution(b) @ jnp.array([5.0, 4.0]))(jnp.ones(2))

    both = run(solution_and_gradient)
    for scales in [(1, 0), (1, 1e-20), (1, 1e-170), (1, 1e170), (1e170, 1), (1e-200, 1e-170)]:
        x, info, gradient = both(*map(float, scales))
        assert info == 0
        np.testing.assert_allclose([x, gradient], scales[1] / scales[0], rtol=1e-5)


@every_solver
def test_each_lane_reports_its_own_failure(run, solve):
    a = np.array([A, np.zeros((2, 2)), np.ones((2, 2)), A * np.nan, A, np.eye(2)])
    b = np.array([[1.0, 2], [1, 2], [1, 2], [1, 2], [np.inf, 0], [1, 2]])
    x, info = run(vmap(solve))(a, b)
    assert (info != 0).tolist() == [False, True, True, True, True, False]
    np.testing.assert_allclose(x[::5], [np.linalg.solve(A, b[0]), b[0]])


def test_a_guess_of_the_wrong_scale_does_no_harm(run):
    solve = run(lambda scale: cg(A, scale * jnp.array([5.0, 4.0]), jnp.ones(2)))
    for scale in (0.0, 1e-200, 1.0, 1e200):
        x, info = solve(scale)
        assert info == 0
        assert_allclose(x, [scale, scale], rtol=1e-5)


def test_a_long_system_in_half_precision(run):
    solve = run(lambda diagonal: cg(lambda x: diagonal * x, jnp.ones_like(diagonal), tol=1e-3))
    diagonal = jnp.linspace(1, 2, 70_000, dtype="float16")  # The square of b overflows.
    x, info = solve(diagonal)
    assert info == 0 and x.dtype == "float16"
    assert_allclose(x * diagonal, 1, atol=1e-2)
    assert solve(diagonal * 1e-6)[1] != 0  # And so does this solution.


@pytest.mark.parametrize(
    "matvec",
    [
        lambda x, offset: A @ x + offset,
        lambda x, offset: jnp.append(x[1:] + x[:1], x[0] + offset),
        lambda x, offset: lax.fori_loop(0, 2, lambda _, y: y + x, jnp.full(2, offset)),
    ],
)
def test_an_affine_matvec_is_refused(run, matvec):
    solve = run(vmap(lambda offset: gmres(lambda x: matvec(x, offset), jnp.ones(2))[1]))
    assert solve(jnp.zeros(2)).tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"`matvec` is not linear.*zero to zero"):
        solve(jnp.array([0.0, 1e-30]))


def test_a_direct_method_that_fails_gives_no_plausible_number(run):
    def methods(a):
        b = jnp.ones(2)
        solved = jnp.linalg.solve(a, b), jsl.solve(a, b, assume_a="pos"), jsl.solve_triangular(a, b)
        return *solved, jnp.linalg.inv(a), jnp.linalg.cholesky(a)

    for result in run(vmap(methods))(np.array([A, [[4, 0], [0, 0]], 0 * A, nan * A])):
        assert np.isfinite(result).reshape(4, -1).all(1).tolist() == [True, False, False, False]


# A function of a matrix, and the power of the matrix's scale by which it grows.
HOMOGENEOUS = {
    "solve": (lambda a: jnp.linalg.solve(a, jnp.ones_like(a[0])), -1),
    "lstsq": (lambda a: jnp.linalg.lstsq(a[:, 1:], jnp.ones_like(a[0]))[0], -1),
    "cholesky": (jnp.linalg.cholesky, 0.5),
    "qr": (lambda a: jnp.linalg.qr(a)[0], 0),
    "eigh": (lambda a: jnp.linalg.eigh(a)[1], 0),
    "svd": (lambda a: jnp.linalg.svd(a[:, 1:], full_matrices=False)[0], 0),
    "cond": (lambda a: jnp.linalg.cond(a, "fro"), 0),
}


@every_range
@pytest.mark.parametrize(("function", "degree"), HOMOGENEOUS.values(), ids=HOMOGENEOUS)
def test_a_factorisation_and_its_gradient_at_any_scale(run, function, degree, dtype, exponent):
    @run
    def rescaled(a, scale):
        value, pull_back = lamina.vjp(function, a * scale)
        weight = scale ** ((1 - degree) / 2)  # Leaves both it and the gradient in range.
        return value / scale**degree, pull_back(jnp.full_like(value, weight))[0] * weight

    a = definite(3, 3, dtype=dtype)
    expected = rescaled(a, jnp.array(1, dtype))
    for scale in (2.0**exponent, 2.0**-exponent):
        assert_close(rescaled(a, jnp.array(scale, dtype)), expected)


@every_range
def test_a_fit_at_any_scale(run, dtype, exponent):
    fit = run(lambda x: jnp.polyfit(x, jnp.array([1, 3, 5], dtype), 1))
    for scale in (2.0**exponent, 2.0**-exponent):
        assert_allclose(fit(scale * jnp.arange(3, dtype=dtype)), [2 / scale, 1], rtol=1e-5)


def test_a_determinant_whose_first_pivots_alone_would_overflow(run):
    diagonal = np.repeat(np.float32([2**10, 2**-10]), 20)
    for order in (diagonal, diagonal[::-1]):
        value, slopes = run(lamina.value_and_grad(jnp.linalg.det))(np.diag(order))
        # The logarithms' sum is rounded at a size of 140.
        assert_allclose([value, *np.diag(slopes)], [1, *1 / order], rtol=1e-4)


ROOT_FINDERS = {
    "newton": lambda root: newton(lambda x: (x / root) ** 2 - 1, lax.stop_gradient(3 * root)),
    "bisect": lambda root: bisect(lambda x: x - root, -jnp.ones_like(root), jnp.finfo(root).max),
    "fixed_point": lambda root: fixed_point(lambda x: (x + root) / 2, jnp.ones_like(root)),
}


@every_range
@pytest.mark.parametrize("find", ROOT_FINDERS.values(), ids=ROOT_FINDERS)
def test_a_root_at_any_scale(run, find, dtype, exponent):
    with_slope = run(lamina.value_and_grad(lambda root: find(root)[:2], has_aux=True))
    for root in (2.0**exponent, 2.0**-exponent):
        (value, converged), slope = with_slope(jnp.array(root, dtype))
        assert converged
        assert_allclose([value, slope], [root, 1], rtol=2e-5)  # That of float32's last step.


def test_a_slow_approach_is_taken_for_zero_only_if_zero_is_fixed(run):
    settle = run(lambda offset: fixed_point(lambda x: 0.99 * x + offset, 1.0))
    assert settle(0.0)[:2] == (0, True)
    assert not settle(1e-200).converged


def test_a_root_finder_with_no_root(run):
    def verdicts(c):
        found = newton(lambda x: x * x + c, 1.0), bisect(lambda x: x * x + c, 0.0, 1.0)
        return [solution.converged for solution in (*found, fixed_point(lambda x: x + c, 1.0))]

    assert not any(run(verdicts)(1.0))
