"""Factorisations and solves. The last two axes are a matrix, and any others are a batch.

A matrix that cannot be factored gives NaN, and leaves the rest of its batch alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.core.tracebacks import hide_frames_of
from lamina.lax.arguments import ShapeError, broadcast_shapes, refuse, static_int
from lamina.primitives import matrices, reductions, shapes
from lamina.primitives.elementwise import absolute, add, convert, div, eq, gt, mul, select
from lamina.primitives.elementwise import stop_gradient as _constant
from lamina.primitives.factorisations import Cholesky, Eigh, Lu, Qr, Svd
from lamina.primitives.matrices import adjoint, conjugate, transposed
from lamina.primitives.solves import ColumnMap, SwapRows, TriangularSolve
from lamina_dialects.ops.linalg import FACTORABLE
from lamina_dialects.types import COMPLEXES, I32

__all__ = ["cholesky", "eigh", "lu", "lu_pivots_to_permutation", "qr", "svd", "triangular_solve"]


def as_matrices(value: ArrayLike, name: str, *, square: bool = False) -> Array:
    x = to_array(value)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        wanted = "[..., n, n]" if square else "[..., m, n]"
        cause = f"`{name}` needs an array of shape {wanted}, not {x.shape}."
        raise ShapeError(explain(cause, "pass such matrices; `lstsq` and `pinv` take any."))
    if x.dtype not in FACTORABLE:
        cause = f"`{name}` is not defined for {x.dtype}."
        raise TypeError(explain(cause, "convert it with `astype` to float32 or wider."))
    return x


def map_columns(linear: ColumnMap, description: Sequence[Array], b: Array) -> Array:
    """`linear(*description, b)`, with the batch axes broadcast. The first operand is a matrix."""
    own, rank = description[0].shape[:-2], description[0].ndim - 2
    if b.ndim < 2 or b.shape[-2] != description[0].shape[-1]:
        cause = f"a matrix of shape {description[0].shape} cannot solve for one of {b.shape}."
        raise ShapeError(explain(cause, "give the right-hand side a row for each of the matrix's."))
    if not own and b.ndim > 2:
        count = math.prod(b.shape[:-2])
        operands = [*description, shapes.reshape(b, (count, *b.shape[-2:]))]
        batched = (*[False] * len(description), True)
        return shapes.reshape(linear.batch(operands, batched, count), b.shape)
    batch = broadcast_shapes(own, b.shape[:-2])
    spread = [shapes.broadcast_to(x, (*batch, *x.shape[rank:])) for x in description]
    return linear(*spread, shapes.broadcast_to(b, (*batch, *b.shape[-2:])))


def _symmetrized(x: Array) -> Array:
    # Halved first, so that the sum cannot overflow.
    half = mul(x, 0.5)
    return add(half, adjoint(half))


def _phases(vectors: Array) -> Array:
    """For each unit column, the factor that makes the first of its large entries positive.

    Each method finds its own signs. This gives one answer at every size, compiled or not.
    """
    if vectors.size == 0:
        return shapes.full((*vectors.shape[:-2], vectors.shape[-1]), 1, vectors.dtype)
    axis = vectors.ndim - 2
    # Some entry reaches 1 / sqrt(n). The factor is one that no ordinary entry will tie with.
    is_large = gt(absolute(_constant(vectors)), 0.7391 / math.sqrt(vectors.shape[axis]))
    first = reductions.ArgReduce("max", axis)(convert(is_large, I32))
    is_first = eq(shapes.iota(vectors.shape, axis), matrices.as_rows(first, vectors.shape))
    varying = vectors if vectors.dtype in COMPLEXES else _constant(vectors)
    entries = reductions.total(select(is_first, varying, 0), [axis])
    return div(conjugate(entries), convert(absolute(entries), entries.dtype))


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular `L` with `x = L Lᴴ`. Unsymmetrized, `x` is its lower half."""
    a = as_matrices(x, "cholesky", square=True)
    return Cholesky()(_symmetrized(a) if symmetrize_input else a)[0]


def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """`L` and `U` in one matrix, the pivots, and the permutation: `x[permutation] = L U`."""
    a = as_matrices(x, "lu")
    factors, pivots = Lu()(a)
    return factors, pivots, lu_pivots_to_permutation(pivots, a.shape[-2])


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of the rows after each row `k` in turn is swapped with row `pivots[k]`."""
    swaps = to_array(pivots)
    shape = (*swaps.shape[:-1], static_int(permutation_size, "a size"))
    return shapes.reshape(SwapRows()(swaps, shapes.iota((*shape, 1), len(shape) - 1, I32)), shape)


def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: None = None
) -> tuple[Array, Array]:
    """`Q` with orthonormal columns and the upper triangular `R` with `x = Q R`."""
    refuse(pivoting=pivoting or None, use_magma=use_magma)
    q, r = Qr(bool(full_matrices))(as_matrices(x, "qr"))
    return q, r


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of a Hermitian matrix, as columns, and then its eigenvalues.

    They rise even without `sort_eigenvalues`, which promises no order.
    """
    refuse(implementation=implementation)
    values, vectors = Eigh(vectors=True)(hermitian_input(x, "eigh", lower, symmetrize_input))
    vectors = mul(vectors, matrices.as_rows(_phases(vectors), vectors.shape))
    start, stop = _subset(subset_by_index, values)
    return matrices.columns(vectors, start, stop), matrices.columns(values, start, stop)


def hermitian_input(x: ArrayLike, name: str, lower: bool, symmetrize: bool) -> Array:
    """A matrix whose lower triangle is that of the Hermitian matrix that `x` stands for."""
    a = as_matrices(x, name, square=True)
    return _symmetrized(a) if symmetrize else a if lower else adjoint(a)


def _subset(subset: tuple[int, int] | None, values: Array) -> tuple[int, int]:
    if subset is not None and not 0 <= subset[0] < subset[1] <= values.shape[-1]:
        cause = f"subset_by_index={subset} is not a range within {values.shape[-1]} values."
        raise ValueError(explain(cause))
    return subset or (0, values.shape[-1])


def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: None = None,
) -> Any:
    """`U`, the falling singular values and `Vᴴ`, or without `compute_uv` only the values."""
    refuse(algorithm=algorithm)
    if subset_by_index and full_matrices and compute_uv:
        raise ValueError(explain("`subset_by_index` needs `full_matrices=False`."))
    values, *sides = Svd(full=bool(full_matrices), vectors=bool(compute_uv))(as_matrices(x, "svd"))
    rank, (start, stop) = values.shape[-1], _subset(subset_by_index, values)
    values = matrices.columns(values, start, stop)
    if not compute_uv:
        return values
    u, v = sides[0], adjoint(sides[1])
    phases, last = _phases(u), u.ndim - 2
    # The columns that `U` and `V` share must turn together.
    both = matrices.columns(phases, 0, rank), _phases(matrices.columns(v, rank, v.shape[-1]))
    u = mul(u, matrices.as_rows(phases, u.shape))
    v = mul(v, matrices.as_rows(shapes.Concatenate(last)(*both), v.shape))
    if subset_by_index:
        u, v = (matrices.columns(side, start, stop) for side in (u, v))
    return u, values, adjoint(v)


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` with `T x = b` if `left_side`, or else `x T = b`, for one triangle `T` of `a`."""
    triangle, given = as_matrices(a, "triangular_solve", square=True), to_array(b)
    is_vector = given.ndim == triangle.ndim - 1
    solve = TriangularSolve(
        transposed=bool(transpose_a) == bool(left_side),
        upper=not lower,
        unit_diagonal=bool(unit_diagonal),
    )
    description = [conjugate(triangle) if conjugate_a else triangle]
    if is_vector:
        x = map_columns(solve, description, shapes.reshape(given, (*given.shape, 1)))
        return shapes.reshape(x, x.shape[:-1])
    if left_side:
        return map_columns(solve, description, given)
    return transposed(
        map_columns(solve, description, transposed(as_matrices(b, "triangular_solve")))
    )


hide_frames_of(__name__)
