"""One large matrix, by calls to LAPACK. Cholesky, LU, QR and solves come here only if symbolic.

LAPACK's arrays are column-major, so it sees each of ours as its transpose. Workspaces are the
least that each routine's documentation allows, plus room for its blocked code.
"""

from __future__ import annotations

from collections.abc import Sequence

from lamina.backend.analysis.extents import estimate, room_for_either
from lamina.backend.passes.lower_linalg.lapack_call import BLOCK, INFO, Output, Updated, Work, call
from lamina.backend.passes.lower_linalg.matrix import Matrix, where
from lamina_dialects.lengths import maximum, minimum
from lamina_dialects.types import I32, real_dtype


def cholesky(a: Matrix) -> Matrix:
    """By `potrf`. A failure gives zeros."""
    size = a.shape[0]
    factor, info = call("potrf", a, "U", size, Updated(a), size, INFO)
    return where(info.equals(0), factor, 0)


def lu(a: Matrix) -> Sequence[Matrix]:
    """By `getrf`, with pivots that count from 0."""
    rows, columns = a.shape
    pivots = Output((minimum(*a.shape), 1), I32)
    factors, from_one, _ = call("getrf", a, rows, columns, Updated(a.T), rows, pivots, INFO)
    return factors.T, from_one - 1


def triangular_solve(
    a: Matrix, b: Matrix, *, upper: bool, transposed: bool, unit_diagonal: bool
) -> Matrix:
    """One triangle of `a` is read where it lies, as the other triangle of its transpose."""
    size, count = b.shape
    triangle, diagonal = "L" if upper else "U", "U" if unit_diagonal else "N"
    if count == 1:
        options = (triangle, "N" if transposed else "T", diagonal)
        return call("trsv", a, *options, size, a, size, Updated(b), 1)[0]
    # A X = B is Xᵀ Aᵀ = Bᵀ, with the matrix on the right.
    options = (triangle, "T" if transposed else "N", diagonal)
    return call("trsm", a, "R", *options, count, size, a.constant(1), a, size, Updated(b), count)[0]


def packed_qr(a: Matrix) -> Sequence[Matrix]:
    """By `geqrf`: `R` with the reflectors below it, and their weights."""
    (rows, columns), taus = a.shape, Output((minimum(*a.shape), 1), a.dtype)
    work = Work(BLOCK * columns, a.dtype)
    packed, weights, _ = call("geqrf", a, rows, columns, Updated(a.T), rows, taus, work, INFO)
    return packed.T, weights


def pivoted_qr(a: Matrix) -> Sequence[Matrix]:
    """By `geqp3`: a packed QR, and the order of the columns."""
    (rows, columns), taus = a.shape, Output((minimum(*a.shape), 1), a.dtype)
    work = [Work((BLOCK + 3) * (columns + 1), a.dtype), *_real_work(a, 2 * columns)]
    all_free = Updated(a.indices(1) * 0)
    packed, from_one, weights, _ = call(
        "geqp3", a, rows, columns, Updated(a.T), rows, all_free, taus, *work, INFO
    )
    return packed.T, weights, from_one - 1


def _real_work(a: Matrix, length: int) -> list[Work]:
    """The workspace that only the complex routines take."""
    return [Work(length, real_dtype(a.dtype), False)] if a.is_complex else []


def hessenberg(a: Matrix) -> Sequence[Matrix]:
    """By `gehrd`: the upper Hessenberg form with its reflectors below it, and their weights."""
    n, work = a.shape[0], Work(BLOCK * (a.shape[0] + 2 * BLOCK), a.dtype)
    packed, taus, _ = call(
        "gehrd", a, n, 1, n, Updated(a.T), n, Output((n, 1), a.dtype), work, INFO
    )
    return packed.T, taus[: n - 1, :]


def tridiagonal(a: Matrix, *, upper: bool) -> Sequence[Matrix]:
    """By `sytrd` or `hetrd`: the reflectors, both diagonals, and the weights."""
    n, real, work = a.shape[0], real_dtype(a.dtype), Work(BLOCK * a.shape[0], a.dtype)
    columns = (Output((n, 1), dtype) for dtype in (real, real, a.dtype))
    packed, diagonal, *shorter, _ = call(
        "sytrd", a, "U" if upper else "L", n, Updated(a.T), n, *columns, work, INFO
    )
    return packed.T, diagonal, *(column[: n - 1, :] for column in shorter)


def qr(a: Matrix, *, full: bool) -> Sequence[Matrix]:
    """A packed QR, whose reflectors are then multiplied out into `Q`."""
    rows, rank = a.shape[0], minimum(*a.shape)
    inner = rows if full else rank
    (packed, weights), work = packed_qr(a), Work(BLOCK * inner, a.dtype)
    reflectors = packed.T[:rank, :].op("pad", a.constant(0), low=(0, 0), high=(inner - rank, 0))
    q, _ = call("orgqr", a, rows, inner, rank, Updated(reflectors), rows, weights, work, INFO)
    r = packed[:inner, :]
    return q.T, where(r.indices(0) > r.indices(1), 0, r)


def _syevd(a: Matrix, triangle: str, *, vectors: bool) -> Sequence[Matrix]:
    n, real = a.shape[0], real_dtype(a.dtype)
    square, blocked = n * n if vectors else 0, BLOCK * (n + 2 * BLOCK)
    work = [Work(1 + 6 * n + 2 * square + blocked, a.dtype)]
    if a.is_complex:
        work = [Work(1 + 2 * n + square + blocked, a.dtype), Work(1 + 5 * n + 2 * square, real)]
    work.append(Work(3 + 5 * n, I32))
    job, values = "V" if vectors else "N", Output((1, n), real)
    return call("syevd", a, job, triangle, n, Updated(a), n, values, *work, INFO)


def eigh(a: Matrix, *, vectors: bool) -> tuple[Matrix, Sequence[Matrix]]:
    """By divide and conquer, with no transpose. It also says whether that converged."""
    # LAPACK sees the conjugate of the matrix, so finds the conjugates of its vectors.
    basis, found, info = _syevd(a, "U", vectors=vectors)
    return info.equals(0), [found, *([basis.H] if vectors else [])]


def eigh_as_given(a: Matrix, *, upper: bool) -> tuple[Matrix, Sequence[Matrix]]:
    """Like `eigh`, but on the matrix itself, so that the signs are LAPACK's own."""
    basis, found, info = _syevd(a.T, "U" if upper else "L", vectors=True)
    return info.equals(0), [found, basis.T]


def _eigenvalue_outputs(a: Matrix) -> list[Output]:
    """A real routine gives their real and their imaginary parts."""
    return [Output((a.shape[0], 1), a.dtype)] * (1 if a.is_complex else 2)


def _joined(parts: Sequence[Matrix]) -> Matrix:
    return parts[0].op("complex", parts[1]) if len(parts) == 2 else parts[0]


def eig(a: Matrix, *, vectors: bool, left: bool = False) -> tuple[Matrix, Sequence[Matrix]]:
    """By `geev`: whether it converged, the values, and the vectors that are asked for."""
    n, jobs = a.shape[0], ["V" if wanted else "N" for wanted in (left, vectors)]
    work = [Work(BLOCK * (3 * n + 2 * BLOCK), a.dtype), *_real_work(a, 2 * n)]
    sizes = [n if wanted else 1 for wanted in (left, vectors)]
    left_side, right_side = ((Output((size, size), a.dtype), size) for size in sizes)
    values = _eigenvalue_outputs(a)
    _, *parts, left_rows, right_rows, info = call(
        "geev", a, *jobs, n, Updated(a.T), n, *values, *left_side, *right_side, *work, INFO
    )

    def as_columns(rows: Matrix) -> Matrix:
        if a.is_complex:
            return rows.T
        # A conjugate pair shares two rows: its real part, then the first one's imaginary part.
        padded = rows.op("pad", a.constant(0), low=(1, 0), high=(1, 0))
        is_first, is_second = parts[1] > 0, parts[1] < 0
        imag = where(is_first, padded[2:, :], where(is_second, -rows, 0))
        return where(is_second, padded[:n, :], rows).op("complex", imag).T

    wanted = [right_rows] * vectors + [left_rows] * left
    return info.equals(0), [_joined(parts), *map(as_columns, wanted)]


def schur(a: Matrix, *, vectors: bool) -> tuple[Matrix, Sequence[Matrix]]:
    """By `gees`: whether it converged, the form, its values, and perhaps the basis."""
    n, size = a.shape[0], a.shape[0] if vectors else 1
    unread = Work(n, I32, False)  # Without sorting, the test and its workspace are never used.
    work = [Work(BLOCK * (3 * n + 2 * BLOCK), a.dtype), *_real_work(a, n), unread]
    outputs = Output((), I32), *_eigenvalue_outputs(a), Output((size, size), a.dtype)
    form, _, *parts, basis, info = call(
        "gees",
        a,
        "V" if vectors else "N",
        "N",
        unread,
        n,
        Updated(a.T),
        n,
        *outputs,
        size,
        *work,
        INFO,
    )
    return info.equals(0), [form.T, _joined(parts), *([basis.T] if vectors else [])]


def svd(a: Matrix, *, full: bool, vectors: bool) -> tuple[Matrix, Sequence[Matrix]]:
    """Whether it converged, the values, and perhaps `U` and `Vᴴ`."""
    # Shown a wide matrix, LAPACK would work across its layout.
    method = svd_as_given if estimate(a.shape[0]) > estimate(a.shape[1]) else _svd_of_transpose
    return method(a, full=full, vectors=vectors)


def svd_as_given(a: Matrix, **options: bool) -> tuple[Matrix, Sequence[Matrix]]:
    """Like `svd`, but on the matrix itself, so that the signs are LAPACK's own."""
    succeeded, (values, *factors) = _svd_of_transpose(a.T, **options)
    return succeeded, [values, *(factor.T for factor in reversed(factors))]


def _svd_of_transpose(
    a: Matrix, *, full: bool, vectors: bool = True, divides: bool = True
) -> tuple[Matrix, Sequence[Matrix]]:
    (rows, columns), real = a.shape, real_dtype(a.dtype)
    short, long = minimum(rows, columns), maximum(rows, columns)
    square, blocked = short * short if vectors else 0, BLOCK * (rows + columns + 2 * BLOCK)
    reals = room_for_either(5 * square, 2 * long * short * vectors + 2 * square) + 7 * short
    length = square + 3 * short if a.is_complex else 4 * square + 10 * short
    work = [Work(length + long + blocked, a.dtype), *_real_work(a, reals)]
    work += [Work(8 * short, I32, False)] if divides else []
    left = (rows, rows if full else short) if vectors else (1, 1)
    right = (columns if full else short, columns) if vectors else (1, 1)
    # The transpose's factors, each read back as its own transpose, are ours with sides exchanged.
    sides = (Output(right, a.dtype), right[1], Output(left, a.dtype), left[1])
    job, values = ("A" if full else "S") if vectors else "N", Output((1, short), real)
    name, jobs = ("gesdd", [job]) if divides else ("gesvd", [job, job])
    _, found, v, u, info = call(
        name, a, *jobs, columns, rows, Updated(a), columns, values, *sides, *work, INFO
    )
    return info.equals(0), [found, *([u, v] if vectors else [])]
