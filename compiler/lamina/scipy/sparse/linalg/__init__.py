"""Iterative solvers for `A x = b`, differentiable through the equation.

`A` and the preconditioner `M`, which approximates its inverse, are matrices or linear functions,
and `b` may be a tree. Each solver gives `(x, info)`. `info` is 0 if it reached
`|b - A x| <= max(tol |b|, atol)`, and otherwise the number of iterations after which it gave up.
"""

from __future__ import annotations

import functools
from typing import Any

from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.core.tracebacks import hide_frames_of
from lamina.lax.arguments import require_choice, static_int
from lamina.scipy.sparse.linalg import krylov
from lamina.scipy.sparse.linalg.system import solve_system

__all__ = ["bicgstab", "cg", "gmres"]


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: Any = None,
) -> tuple[Any, Array]:
    """Conjugate gradients, for Hermitian positive definite `A` and `M`."""
    return solve_system(krylov.conjugate_gradients, A, b, x0, tol, atol, maxiter, M, hermitian=True)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: ArrayLike | None = None,
    M: Any = None,
) -> tuple[Any, Array]:
    """Stabilised biconjugate gradients, for any `A`. It needs little memory, but can break down."""
    return solve_system(krylov.stabilised_biconjugate_gradients, A, b, x0, tol, atol, maxiter, M)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    restart: int = 20,
    maxiter: ArrayLike | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """GMRES, for any `A`. An iteration is a cycle of at most `restart` products.

    JAX's two values of `solve_method` reach the same minimum. Here both end a cycle early.
    """
    require_choice("solve_method", solve_method, ("batched", "incremental"))
    if static_int(restart, "`restart`") < 1:
        raise ValueError(explain(f"`restart` must be positive, not {restart}."))
    method = functools.partial(krylov.restarted_gmres, restart=int(restart))
    return solve_system(method, A, b, x0, tol, atol, maxiter, M)


hide_frames_of(__name__)
