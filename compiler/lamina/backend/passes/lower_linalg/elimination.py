"""Direct methods for one small or thin matrix. Each step updates all of it, under masks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lamina.backend.kernels.sizes import is_tiny
from lamina.backend.passes.lower_linalg.matrix import (
    Index,
    Matrix,
    each,
    power_of_two_near,
    steps,
    where,
)
from lamina_dialects.types import I32

LARGEST = 16  # Up to here these loops, with their wasted work, are faster than a call or panels.


def suits(a: Matrix) -> bool:
    """Whether a matrix is small enough for these methods."""
    return max(a.shape) <= LARGEST


def cholesky(a: Matrix) -> Matrix:
    """The factor in the lower triangle. A failure leaves its diagonal not positive."""
    rows, columns = a.indices(0), a.indices(1)

    # Working on the transpose makes each column of the factor a row, which is dense in memory.
    def step(k: Index, a: Matrix) -> Sequence[Matrix]:
        root = a[k, k].real.op("sqrt")
        row = where(columns.equals(k), root, a[k, :] * (1 / root))
        return [where(rows > k, a - row.H * row, a).with_row(k, row)]

    return steps(a.shape[0], step, a.T)[0].T


def swapped(x: Matrix, k: Index, partner: Matrix, *, is_later: bool = False) -> Matrix:
    """Rows `k` and `partner` change places. `is_later` promises that `partner >= k`."""
    if not isinstance(k, int):
        return x.with_row(partner, x[k, :]).with_row(k, x[partner, :])
    # Registers cannot be indexed, so the partner is picked by comparisons.
    picked = x[k, :]
    for row in range(k + 1 if is_later else 0, x.shape[0]):
        picked = where(partner.equals(row), x[row, :], picked)
    is_partner = x.indices(0).equals(partner)
    return where(is_partner & (x.indices(0) > k) if is_later else is_partner, x[k, :], x).with_row(
        k, picked
    )


def swap_rows(pivots: Matrix, x: Matrix, *, reverse: bool) -> Matrix:
    """Apply a column of pivots in turn, like LAPACK's `laswp`."""

    def step(k: Index, x: Matrix) -> Sequence[Matrix]:
        return [swapped(x, k, pivots[k, 0])]

    return steps(pivots.shape[0], step, x, reverse=reverse)[0]


def lu(a: Matrix) -> Sequence[Matrix]:
    """Gaussian elimination with partial pivoting: both factors in one matrix, and the pivots."""
    rows, columns, rank = a.indices(0), a.indices(1), min(a.shape)

    def step(k: Index, a: Matrix, pivots: Matrix) -> Sequence[Matrix]:
        candidates = where(rows >= k, a[:, k].rough_magnitude(), -1)
        best = candidates.op("arg_reduce", combine="max", axis=0).reshape(()).astype(I32)
        a = swapped(a, k, best, is_later=True)
        pivot = a[k, k]
        multipliers = a[:, k] / where(pivot.equals(0), 1, pivot)
        # The mask keeps the product out of an FMA. Rounded, it cancels a dependent row exactly.
        a = a - where((rows > k) & (columns > k), multipliers * a[k, :], 0)
        a = where((rows > k) & columns.equals(k), multipliers, a)
        return a, pivots.with_row(k, best.reshape((1, 1)))

    # The last row has nothing to swap with, and nothing below it.
    return steps(min(rank, a.shape[0] - 1), step, a, rows[:rank, :])


def triangular_solve(
    a: Matrix, b: Matrix, *, upper: bool, transposed: bool, unit_diagonal: bool
) -> Matrix:
    """Forward or back substitution, a column of the triangle at a time."""
    by_columns, backwards = a if transposed else a.T, upper != transposed

    def substitute(b: Matrix) -> Matrix:
        rows = b.indices(0)

        def step(k: Index, b: Matrix) -> Sequence[Matrix]:
            solved = b[k, :] if unit_diagonal else b[k, :] / a[k, k]
            pending = rows < k if backwards else rows > k
            return [where(pending, b - by_columns[k, :].T * solved, b).with_row(k, solved)]

        return steps(b.shape[0], step, b, reverse=backwards)[0]

    if is_tiny(a.shape) and not is_tiny(b.shape):
        # Each column by itself still fits in registers.
        (columns,) = each(lambda column: [substitute(column)], b.T.reshape((*b.T.shape, 1)))
        return columns.reshape(b.T.shape).T
    return substitute(b)


def reflector(k: Index, column: Matrix) -> Sequence[Matrix]:
    """`I - tau v vᴴ`, with `v[k] = 1`, takes `(beta, 0, ...)` to the column's `(alpha, tail)`."""
    rows = column.indices(0)
    alpha, tail = column[k, 0], where(rows > k, column, 0)
    tail_square = tail.squared_magnitude().reduce("add")
    square, limits = alpha.squared_magnitude() + tail_square, column.limits
    # Callers scale to about 1. What has shrunk until its square loses digits is only rounding.
    is_lost = square < float(limits.smallest_normal / limits.eps)
    norm, is_done = square.op("sqrt"), tail_square.equals(0) & alpha.equals(alpha.real) | is_lost
    beta = where(is_done, alpha.real, where(alpha.real < 0, norm, -norm))
    tau = where(is_done, 0, (beta - alpha) / beta)
    return beta, tau, where(rows.equals(k), 1, tail * where(is_done, 0, 1 / (alpha - beta)))


def column_units(a: Matrix) -> Matrix:
    """For each column, a power of two that scales it so that its norm cannot overflow."""
    return power_of_two_near(a.rough_magnitude().reduce("max", 0))


def qr(a: Matrix, *, full: bool) -> Sequence[Matrix]:
    """`Q` and `R`, by Householder reflections."""
    rows, columns, (height, width) = a.indices(0), a.indices(1), a.shape

    def reflect(k: Index, q: Matrix, r: Matrix) -> Sequence[Matrix]:
        beta, tau, v = reflector(k, r[:, k])
        r = where((rows >= k) & (columns > k), r - v * (tau.conj() * (v.H @ r)), r)
        r = where(columns.equals(k) & (rows >= k), where(rows > k, 0, beta), r)
        return where(k <= rows.T, q - (q @ v * tau) * v.H, q), r

    units = column_units(a)
    q, r = steps(min(height, width), reflect, a.identity(height), a * (1 / units))
    inner = height if full else min(height, width)
    return q[:, :inner], r[:inner, :] * units


def tall_qr(a: Matrix, *, full: bool) -> Sequence[Matrix]:
    """As `qr`, for a few long columns. Only the columns of `Q` that are wanted are ever made."""
    (packed, taus), (height, width) = packed_qr(a), a.shape
    inner, rows = height if full else width, a.T.indices(1)

    def reflect(k: Index, turned: Matrix) -> Sequence[Matrix]:
        v = where(rows > k, packed.T[k, :], rows.equals(k).astype(a.dtype))
        return [turned - (turned * v.conj()).reduce("add", 1) * taus[k, 0] * v]

    (turned,) = steps(width, reflect, a.identity(height)[:inner, :], reverse=True)
    r = packed[:inner, :]
    return turned.T, where(r.indices(0) > r.indices(1), 0, r)


def packed_qr(a: Matrix) -> Sequence[Matrix]:
    """As `geqrf` gives them: `R` with the reflectors below it, and their weights."""
    # Working on the transpose makes each column a row, which is dense in memory.
    units = column_units(a)
    turned, taus = reflect_rows((a * (1 / units)).T, min(a.shape), 0)
    return where(a.indices(0) > a.indices(1), turned.T, turned.T * units), taus


def reflect_rows(turned: Matrix, count: int, first: Index) -> Sequence[Matrix]:
    """The packed QR of a transpose, whose diagonal starts at the column `first`."""
    rows, columns = turned.T.indices(0), turned.T.indices(1)

    def reflect(j: Index, turned: Matrix, taus: Matrix) -> Sequence[Matrix]:
        column = turned[j, :].T
        k = j + first if isinstance(j, Matrix) else first + j
        beta, tau, v = reflector(k, column)
        weights = (turned * v.H).reduce("add", 1) * tau.conj()
        turned = where((k <= rows.T) & (j < columns.T), turned - weights * v.T, turned)
        column = where(rows > k, v, where(rows.equals(k), beta, column))
        return turned.with_row(j, column.T), taus.with_row(j, tau.reshape((1, 1)))

    return steps(count, reflect, turned, turned.constant(np.zeros((count, 1))))
