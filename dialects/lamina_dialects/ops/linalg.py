"""Factorisations and solves. The last two axes are a matrix, and any others are a batch.

A matrix that cannot be factored gives NaN, and does not affect the rest of its batch.

With `in_pairs`, a real array holds a complex matrix: each element is two neighbouring columns.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from lamina_dialects.indexing import Access, Shapes, follow, only_along
from lamina_dialects.lengths import maximum, minimum
from lamina_dialects.table import Alike, define, require, require_axes, require_same_dtype
from lamina_dialects.types import COMPLEXES, F32, F64, I32, DType, Shape, TensorType, real_dtype

FACTORABLE = COMPLEXES | {F32, F64}
CHARACTER: DType = np.dtype(np.uint8)


def _matrices(a: TensorType, in_pairs: bool = False) -> tuple[Shape, int, int]:
    require(a.rank >= 2, "a matrix needs two axes")
    require(a.dtype in FACTORABLE, f"it is not defined for {a.dtype}")
    if not in_pairs:
        return a.shape[:-2], a.shape[-2], a.shape[-1]
    columns = a.shape[-1] // 2
    require(a.dtype not in COMPLEXES and 2 * columns == a.shape[-1], "it needs pairs of reals")
    return a.shape[:-2], a.shape[-2], columns


def _squares(a: TensorType, in_pairs: bool = False) -> tuple[Shape, int]:
    batch, rows, columns = _matrices(a, in_pairs)
    require(rows == columns, "the matrix must be square")
    return batch, rows


def _by_matrix(shapes: Shapes, **_: Any) -> list[Access]:
    return only_along(shapes, lambda axis: axis < max(map(len, shapes.operands)) - 2)


def _by_column(shapes: Shapes, *, in_pairs: bool = False, **_: Any) -> list[Access]:
    """Of an op that does the same to each column of its second operand."""
    if in_pairs:
        return _by_matrix(shapes)
    first, second, _result = _by_matrix(shapes)
    return [first, *[(*second[:-1], follow(len(second) - 1))] * 2]


@define("cholesky", indexing=_by_matrix)
def cholesky(a: Alike, *, in_pairs: bool = False) -> Alike:
    """The lower triangular `L` with `a = L Lᴴ`. Only the lower triangle of `a` is read."""
    _squares(a, in_pairs)
    return a


@define("lu", indexing=_by_matrix)
def lu(a: TensorType, *, in_pairs: bool = False) -> tuple[TensorType, ...]:
    """`L` and `U` in one matrix, less `L`'s unit diagonal, and the pivots for `swap_rows`.

    A singular matrix has such factors too, with a zero on the diagonal of `U`.
    """
    batch, rows, columns = _matrices(a, in_pairs)
    return a, TensorType((*batch, minimum(rows, columns)), I32)


@define("swap_rows", indexing=_by_column)
def swap_rows(pivots: TensorType, x: Alike, *, reverse: bool) -> Alike:
    """Swap each row `k` in turn with row `pivots[k]`, clamped. `reverse` undoes that."""
    require(pivots.dtype == I32, "the pivots must be int32")
    fits = x.rank == pivots.rank + 1 >= 2 and pivots.shape[:-1] == x.shape[:-2]
    require(fits and pivots.shape[-1] <= x.shape[-2], "the pivots do not fit the matrix")
    return x


@define("triangular_solve", indexing=_by_column)
def triangular_solve(
    a: TensorType,
    b: TensorType,
    *,
    upper: bool,
    transposed: bool,
    unit_diagonal: bool,
    keeps_zeros: bool,
    in_pairs: bool = False,
) -> TensorType:
    """The `x` with `T x = b`, or `Tᵀ x = b`, where `T` is one triangle of `a`.

    With `keeps_zeros` a column of zeros gives zeros, even if `T` is singular or not finite.
    """
    require_same_dtype(a, b)
    batch, size = _squares(a, in_pairs)
    require(
        _matrices(b, in_pairs)[:2] == (batch, size), "the right-hand side does not fit the matrix"
    )
    return b


@define("qr", indexing=_by_matrix)
def qr(a: TensorType, *, full: bool, in_pairs: bool = False) -> tuple[TensorType, ...]:
    """`Q` and `R` by Householder reflections, with LAPACK's signs. A `full` `Q` is square."""
    batch, rows, columns = _matrices(a, in_pairs)
    inner = rows if full else minimum(rows, columns)
    basis = TensorType((*batch, rows, inner * (1 + in_pairs)), a.dtype)
    return basis, TensorType((*batch, inner, a.shape[-1]), a.dtype)


@define("eigh", indexing=_by_matrix)
def eigh(a: TensorType, *, vectors: bool) -> tuple[TensorType, ...]:
    """Rising eigenvalues, then eigenvectors of any sign. Only the lower triangle is read."""
    batch, size = _squares(a)
    values = TensorType((*batch, size), real_dtype(a.dtype))
    return (values, a) if vectors else (values,)


@define("eig", indexing=_by_matrix)
def eig(a: TensorType, *, vectors: bool) -> tuple[TensorType, ...]:
    """Complex eigenvalues in LAPACK's order, then right eigenvectors of length 1, as columns."""
    batch, size = _squares(a)
    dtype = np.result_type(a.dtype, np.complex64)
    values = TensorType((*batch, size), dtype)
    return (values, TensorType(a.shape, dtype)) if vectors else (values,)


@define("svd", indexing=_by_matrix)
def svd(a: TensorType, *, full: bool, vectors: bool) -> tuple[TensorType, ...]:
    """Falling singular values, then `U` and `Vᴴ`, of any sign. `full` ones are square."""
    batch, rows, columns = _matrices(a)
    inner = minimum(rows, columns)
    values = TensorType((*batch, inner), real_dtype(a.dtype))
    left = TensorType((*batch, rows, rows if full else inner), a.dtype)
    right = TensorType((*batch, columns if full else inner, columns), a.dtype)
    return (values, left, right) if vectors else (values,)


# In the forms, and with the signs, that LAPACK gives. A Householder reflector is `I - tau v vᴴ`,
# where `v` starts with a 1. Packed, the rest of `v` takes the place of the elements it made zero.


@define("packed_qr", indexing=_by_matrix)
def packed_qr(a: TensorType, *, in_pairs: bool = False) -> tuple[TensorType, ...]:
    """`R` with the reflectors of `Q` below it, and their `tau`s: `geqrf`."""
    batch, rows, columns = _matrices(a, in_pairs)
    return a, TensorType((*batch, minimum(rows, columns) * (1 + in_pairs)), a.dtype)


@define("pivoted_qr", indexing=_by_matrix)
def pivoted_qr(a: TensorType) -> tuple[TensorType, ...]:
    """`packed_qr` of the columns in the order that makes `R`'s diagonal fall, and that order."""
    return *packed_qr(a), TensorType((*a.shape[:-2], a.shape[-1]), I32)


@define("hessenberg", indexing=_by_matrix)
def hessenberg(a: TensorType) -> tuple[TensorType, ...]:
    """The upper Hessenberg `Qᴴ a Q` with the reflectors of `Q` below it, and their `tau`s."""
    batch, size = _squares(a)
    return a, TensorType((*batch, maximum(size - 1, 0)), a.dtype)


@define("tridiagonal", indexing=_by_matrix)
def tridiagonal(a: TensorType, *, upper: bool) -> tuple[TensorType, ...]:
    """From one triangle of a Hermitian matrix: it packed, its two diagonals, and the `tau`s."""
    (_, taus), real = hessenberg(a), real_dtype(a.dtype)
    return a, TensorType(a.shape[:-1], real), TensorType(taus.shape, real), taus


@define("schur", indexing=_by_matrix)
def schur(a: TensorType, *, vectors: bool) -> tuple[TensorType, ...]:
    """`T` with `a = Z T Zᴴ`, its complex eigenvalues, then `Z`. A real `T` has 2 x 2 blocks."""
    _squares(a)
    values = TensorType(a.shape[:-1], np.result_type(a.dtype, np.complex64))
    return (a, values, a) if vectors else (a, values)


@define("two_sided_eig", indexing=_by_matrix)
def two_sided_eig(a: TensorType) -> tuple[TensorType, ...]:
    """What `eig` gives, then the left eigenvectors."""
    values = schur(a, vectors=False)[1]
    return values, *[TensorType(a.shape, values.dtype)] * 2


@define("lapack_eigh", indexing=_by_matrix)
def lapack_eigh(a: TensorType, *, upper: bool) -> tuple[TensorType, ...]:
    """What `eigh` gives, with the signs that `syevd` finds from one triangle."""
    return eigh(a, vectors=True)


@define("lapack_svd", indexing=_by_matrix)
def lapack_svd(a: TensorType, *, full: bool, divides: bool) -> tuple[TensorType, ...]:
    """What `svd` gives, with the signs of `gesdd` if it `divides` and conquers, or of `gesvd`."""
    return svd(a, full=full, vectors=True)


@define("lapack")
def lapack(
    *arguments: TensorType, routine: str, written: tuple[int, ...]
) -> tuple[TensorType, ...]:
    """Call a routine with each operand by reference, and give what it made of the `written` ones.

    It works on copies of those. A `CHARACTER` is an option, and an `empty` may be its workspace.
    """
    require(re.fullmatch("[sdcz][a-z]{4}[a-z3]?", routine), "that is not the name of a routine")
    require_axes(written, len(arguments))
    return tuple(arguments[position] for position in written)
