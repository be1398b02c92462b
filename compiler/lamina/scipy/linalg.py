"""`scipy.linalg`, with derivatives and batches. Where SciPy raises `LinAlgError`, this gives NaN.

The `overwrite_*` and `check_finite` arguments only permit shortcuts in SciPy. No input is ever
written here, and one that is not finite is always safe, so they change nothing.
"""

from __future__ import annotations

import math
from typing import Any

import lamina.numpy as jnp
from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.core.tracebacks import hide_frames_of
from lamina.lax.arguments import ShapeError, refuse, require_choice
from lamina.numpy.linalg.factors import matrix_argument
from lamina.numpy.promotion import inexact, promoted
from lamina.primitives.factorisations import Lu
from lamina.primitives.matrices import conjugate
from lamina.primitives.solves import SwapRows
from lamina_dialects.types import F32, F64, I32, real_dtype

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "eigh", "expm", "inv", "lu",
    "lu_factor", "lu_solve", "qr", "solve", "solve_triangular", "svd", "toeplitz",
]  # fmt: skip

_TRANSPOSITIONS: dict[int | str, int] = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper, or `lower`, factor of a positive definite matrix, of which that half is read."""
    return jnp.linalg.cholesky(a, upper=not lower, symmetrize_input=False)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    factor, lower = c_and_lower
    halfway = solve_triangular(factor, b, "N" if lower else "C", lower)
    return solve_triangular(factor, halfway, "C" if lower else "N", lower)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: None = None,
    check_finite: bool = True,
) -> Array:
    refuse(debug=debug)
    require_choice("trans", trans, _TRANSPOSITIONS)
    triangle, given = promoted(a, b, to=inexact)
    return lax.linalg.triangular_solve(
        triangle,
        jnp.broadcast_to(given, (*triangle.shape[:-2], len(given))) if given.ndim == 1 else given,
        left_side=True,
        lower=lower,
        transpose_a=_TRANSPOSITIONS[trans] > 0,
        conjugate_a=_TRANSPOSITIONS[trans] == 2,
        unit_diagonal=unit_diagonal,
    )


def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    factors, pivots = Lu()(matrix_argument(a, "lu_factor"))
    return factors, pivots


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    require_choice("trans", trans, (0, 1, 2))
    factors, given = promoted(lu_and_piv[0], b, to=inexact)
    is_vector = given.ndim in (1, factors.ndim - 1)
    x = given[..., None] if is_vector else given
    batch = lax.broadcast_shapes(factors.shape[:-2], x.shape[:-2])
    x = jnp.broadcast_to(x, (*batch, *x.shape[-2:]))
    pivots = jnp.broadcast_to(jnp.asarray(lu_and_piv[1], I32), (*batch, factors.shape[-1]))
    x = x if trans else SwapRows()(pivots, x)
    for lower in (False, True) if trans else (True, False):
        x = solve_triangular(factors, x, trans, lower, unit_diagonal=lower)
    x = SwapRows(reverse=True)(pivots, x) if trans else x
    return x[..., 0] if is_vector else x


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """`P`, `L` and `U` with `a = P L U`, or with `permute_l` just `P L` and `U`."""
    factors, pivots = lu_factor(a)
    (*batch, rows, _), rank = factors.shape, pivots.shape[-1]
    lower = jnp.tril(factors[..., :rank], -1) + jnp.eye(rows, rank, dtype=factors.dtype)
    upper, unswap = jnp.triu(factors[..., :rank, :]), SwapRows(reverse=True)
    if permute_l:
        return unswap(pivots, lower), upper
    identity = jnp.eye(rows, dtype=real_dtype(factors.dtype))
    return unswap(pivots, jnp.broadcast_to(identity, (*batch, rows, rows))), lower, upper


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """With `assume_a="pos"`, by the Cholesky factor of one half of `a`; otherwise by its LU."""
    refuse(debug=debug or None)
    require_choice("assume_a", assume_a, ("gen", "sym", "her", "pos"))
    if assume_a != "pos":
        return jnp.linalg.solve(a, b)
    matrix, given = promoted(a, b, to=inexact)
    factor = cho_factor(lax.stop_gradient(matrix), lower)
    columns = given[:, None] if given.ndim == 1 else given
    batch = lax.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])
    x: Array = lax.custom_linear_solve(
        lambda x: matrix @ x,
        jnp.broadcast_to(columns, (*batch, *columns.shape[-2:])),
        lambda _, y: cho_solve(factor, y),
        lambda _, y: conjugate(cho_solve(factor, conjugate(y))),
    )
    return x[..., 0] if given.ndim == 1 else x


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return jnp.linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return jnp.linalg.det(a)


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    refuse(lwork=lwork)
    require_choice("mode", mode, ("full", "economic", "r"))
    x = matrix_argument(a, "qr")
    q, r = lax.linalg.qr(x, pivoting=pivoting, full_matrices=mode != "economic")
    return (r,) if mode == "r" else (q, r)


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The `w` and `v` with `a v = w v`, or with `a v = w b v` for a positive definite `b`."""
    refuse(eigvals=eigvals)
    require_choice("type", type, (1,))
    if b is not None:
        factor = jnp.linalg.cholesky(b)
        a = solve_triangular(factor, solve_triangular(factor, a, lower=True).mT.conj(), lower=True)
    if eigvals_only:
        return jnp.linalg.eigvalsh(a, "L" if lower else "U")
    values, vectors = jnp.linalg.eigh(a, "L" if lower else "U")
    return values, vectors if b is None else solve_triangular(factor, vectors, "C", lower=True)


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    require_choice("lapack_driver", lapack_driver, ("gesdd",))
    x = matrix_argument(a, "svd")
    return lax.linalg.svd(x, full_matrices=full_matrices, compute_uv=compute_uv)


def block_diag(*arrs: ArrayLike) -> Array:
    """The matrix with these on its diagonal. A vector is a single row."""
    blocks = [jnp.atleast_2d(x) for x in promoted(*arrs)] if arrs else [jnp.zeros((1, 0))]
    if any(block.ndim > 2 for block in blocks):
        raise ShapeError(explain("each block of `block_diag` can have at most two axes."))
    widths = [block.shape[1] for block in blocks]
    margins = [(sum(widths[:place]), sum(widths[place + 1 :])) for place in range(len(blocks))]
    return jnp.concatenate(
        [jnp.pad(block, ((0, 0), sides)) for block, sides in zip(blocks, margins, strict=True)]
    )


# The degree of a Padé approximant to `exp`, and a 1-norm up to which it is exact to rounding.
_PADE = {F32: (7, 3.9), F64: (13, 5.3)}


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential, as `exp(A / 2ⁿ)` squared `n` times. NaN if `n` is too large."""
    a = matrix_argument(A, "expm", square=True)
    a = jnp.triu(a) if upper_triangular else a
    degree, reach = _PADE[real_dtype(a.dtype)]
    size = jnp.linalg.matrix_norm(lax.stop_gradient(a), ord=1, keepdims=True)
    needed = jnp.maximum(jnp.ceil(jnp.log2(size / reach)), 0)
    is_in_reach = needed <= max_squarings
    squarings = jnp.where(is_in_reach, needed, 0)
    a = a * jnp.exp2(-squarings)

    # The approximant is p(A) / p(-A), so p is summed as its even and its odd terms.
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [jnp.eye(a.shape[-1], dtype=a.dtype), a @ a]
    while len(powers) < (degree + 1) // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (
        sum(weight * power for weight, power in zip(weights[first::2], powers, strict=True))
        for first in (0, 1)
    )
    odd = a @ odd
    result: Array = lax.fori_loop(
        0,
        squarings.max(initial=0).astype(int),
        lambda step, x: jnp.where(step < squarings, x @ x, x),
        jnp.linalg.solve(even - odd, even + odd),
    )
    return jnp.where(is_in_reach, result, math.nan)


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """The matrix with first column `c` whose diagonals are constant. `r` is its first row."""
    column, row = map(jnp.atleast_1d, promoted(c, jnp.conj(c) if r is None else r))
    batch = lax.broadcast_shapes(column.shape[:-1], row.shape[:-1])
    parts = [jnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (row[..., :0:-1], column)]
    rows, columns = column.shape[-1], row.shape[-1]
    return jnp.concatenate(parts, -1)[..., jnp.arange(rows)[:, None] + jnp.arange(columns)[::-1]]


hide_frames_of(__name__)
