"""`cg`, `bicgstab` and `gmres`."""

import functools

import numpy as np
import pytest

import lamina.numpy as jnp
from lamina import grad, jit, jvp, vmap
from lamina.scipy.sparse.linalg import bicgstab, cg, gmres
from lamina.test_util import check_grads
from linalg.matrices import assert_close, definite, general

A = np.array([[4.0, 1.0], [1.0, 3.0]])

every_solver = pytest.mark.parametrize("solve", [cg, bicgstab, gmres])


def matrix_for(solve, size, dtype):
    skew = 0 if solve is cg else general(size, size, dtype=dtype, seed=1) / (2 * size**0.5)
    return definite(size, size, dtype=dtype) + skew


@every_solver
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_residual_meets_the_tolerance(solve, dtype):
    a, b = matrix_for(solve, 40, dtype), general(40, dtype=dtype, seed=2)
    tol = 1e-4 if dtype == "float32" else 1e-12
    x, info = jit(functools.partial(solve, tol=tol, M=np.diag(1 / np.diag(a))))(a, b, b)
    assert info == 0 and x.dtype == dtype
    assert np.linalg.norm(a @ np.asarray(x) - b) <= 1.1 * tol * np.linalg.norm(b)


@every_solver
def test_a_tolerance_out_of_reach_still_gives_the_best_answer(solve):
    a = np.array([definite(9, 9), np.eye(9), np.diag([1, 2, 3] * 3)], "float32")
    b = general(9, dtype="float32")
    x, _ = jit(vmap(lambda a: solve(a, b, tol=0)))(a)
    assert_close(x, np.linalg.solve(a, b))


def test_running_out_of_iterations_is_reported():
    assert gmres(np.roll(np.eye(6), 1, 0), np.eye(6)[0])[1] == 0
    assert bicgstab(definite(5, 5), general(5), maxiter=1)[1] == 1


@every_solver
def test_a_derivative_that_is_cut_short_is_nan_unless_info_says_so(solve):
    a, options = np.diag([1.0, 10, 100]), {"restart": 1} if solve is gmres else {}

    def solution(b):
        return solve(a, b, maxiter=1, **options)

    def slopes(b):
        backward, info = grad(lambda b: (solution(b)[0].sum(), solution(b)[1]), has_aux=True)(b)
        return info, backward, jvp(lambda b: solution(b)[0], [b], [np.ones(3)])[1]

    # One step solves for an eigenvector, and for nothing else.
    info, *both = jit(vmap(slopes))(np.array([[1.0, 0, 0], [1, 1, 1]]))
    assert info.tolist() == [0, 1]
    for slope in both:
        assert np.isnan(slope[0]).all() and np.isfinite(slope[1]).all()
    assert_close(grad(lambda b: solution(b)[0][1])(np.array([1.0, 0, 0])), np.array([0, 0.1, 0]))


@every_solver
def test_derivatives_ignore_the_guess_and_the_absolute_tolerance(solve):
    def solution(x, b):
        a = x @ x.T if solve is cg else x
        return solve(a, b, 10 * b, tol=1e-13, atol=1e-14, M=lambda v: v / jnp.diag(a))[0]

    x, b = matrix_for(solve, 3, "float64"), general(3)
    check_grads(jit(solution), (x, b), order=2 if solve is cg else 1)
    tiny = jit(grad(lambda b: 1e-30 * solution(x, b).sum()))(b)
    a = x @ x.T if solve is cg else x
    np.testing.assert_allclose(tiny, np.linalg.solve(a.T, np.full(3, 1e-30)))


@every_solver
def test_trees_and_promotion(solve):
    matvec = lambda x: {"u": 2 * x["u"] + x["v"].sum(), "v": 3.0 * x["v"] + x["u"]}  # noqa: E731
    x, info = solve(matvec, {"u": 6, "v": np.full((2, 2), 4)})
    assert info == 0
    np.testing.assert_allclose([x["u"], *x["v"].ravel()], 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cg(np.ones((2, 3)), np.ones(3)), ValueError, "square matrix"),
        (lambda: cg([[1.0]], np.ones(1)), TypeError, "a matrix or a function"),
        (lambda: cg(A, np.ones(2), np.ones(3)), ValueError, "x0 and b must have matching"),
        (lambda: cg(lambda x: [x], np.ones(2)), ValueError, "the result of A and b"),
        (lambda: bicgstab(jnp.exp, np.ones(2)), TypeError, "not linear"),
        (lambda: gmres(A, np.ones(2), restart=0), ValueError, "must be positive"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
