"""Cholesky, LU, QR and triangular solves of one matrix of any size, for a GPU.

A CPU has `backend.routines` instead. Those are loops round a micro-kernel, on the pool's threads,
and a GPU cannot run them. Here each step is made of ordinary ops, which become its kernels.

These are the right-looking blocked algorithms. A step factors a panel of a few columns, by the same
algorithm on narrower panels, and then updates the rest of the matrix by matmuls, which is nearly
all the work. Every step has the same shapes, so the code is a loop and does not grow with the size.
The matrix is padded to whole panels.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lamina.backend.passes.lower_linalg import elimination
from lamina.backend.passes.lower_linalg.matrix import Matrix, loop, where
from lamina.backend.rounding import blocks_in
from lamina_dialects.types import Shape

NARROWEST = 8  # Columns of a panel that is factored a column at a time.
MOST_PANELS = 16  # Beyond which they grow fourfold, twice.
LEAST_TILE = 64  # Rows or columns of one matmul in an update.
MOST_TILES = 6  # Along each axis of an update.


def _panel_width(size: int) -> int:
    widths = NARROWEST, 4 * NARROWEST
    return next((width for width in widths if size <= MOST_PANELS * width), 4 * widths[-1])


def _panels(size: int) -> tuple[int, int]:
    """Their width, and the size padded to whole ones."""
    width = _panel_width(size)
    return width, blocks_in(size, width) * width


def _padded(a: Matrix, shape: Shape) -> Matrix:
    high = tuple(max(new - old, 0) for new, old in zip(shape, a.shape, strict=True))
    return a.op("pad", a.constant(0), low=(0, 0), high=high)


def _padded_with_identity(a: Matrix, size: int) -> Matrix:
    padded = _padded(a, (size, size))
    return where(padded.on_diagonal() & (padded.indices(0) >= a.shape[0]), 1, padded)


def _minus_matmul(
    a: Matrix, left: Matrix, right: Matrix, top: Matrix, start: Matrix, *, upper: bool = False
) -> Matrix:
    """`a - left @ right` from the row `top` and the column `start` on, and `a` elsewhere.

    It goes by tiles, to skip those that are finished, or below the diagonal if only the `upper`
    triangle matters. The last tile along an axis is moved back to fit, and so is masked too.
    """
    counts = [min(max(extent // LEAST_TILE, 1), MOST_TILES) for extent in a.shape]
    height, width = (
        min(blocks_in(extent, count * NARROWEST) * NARROWEST, extent)
        for extent, count in zip(a.shape, counts, strict=True)
    )

    def tile(a: Matrix, row: Matrix, column: Matrix) -> Matrix:
        i, j = row.minimum(a.shape[0] - height), column.minimum(a.shape[1] - width)
        old, depth = a.window(i, j, (height, width)), left.shape[1]
        product = left.window(i, 0, (height, depth)) @ right.window(0, j, (depth, width))
        is_new = (old.indices(0) + i >= row) & (old.indices(1) + j >= column)
        return a.with_window(i, j, where(is_new, old - product, old))

    def row_of_tiles(row: Matrix, a: Matrix) -> Sequence[Matrix]:
        if width == a.shape[1]:
            return [tile(a, row, start)]
        return loop(row if upper else start, a.shape[1], width, lambda j, a: [tile(a, row, j)], a)

    if height == a.shape[0]:
        return row_of_tiles(top, a)[0]
    return loop(top, a.shape[0], height, row_of_tiles, a)[0]


def triangular_solve(
    a: Matrix, b: Matrix, *, upper: bool, transposed: bool, unit_diagonal: bool
) -> Matrix:
    """Substitution, a panel of rows at a time."""
    a = a.T if transposed else a
    if upper != transposed:  # An upper triangle is a lower one that is counted from the end.
        return _substitute(a.reversed(0).reversed(1), b.reversed(0), unit_diagonal).reversed(0)
    return _substitute(a, b, unit_diagonal)


def _substitute(lower: Matrix, b: Matrix, unit_diagonal: bool) -> Matrix:
    size, count = b.shape
    if size <= NARROWEST:
        options = {"upper": False, "transposed": False, "unit_diagonal": unit_diagonal}
        return elimination.triangular_solve(lower, b, **options)
    width, whole = _panels(size)
    lower = _padded_with_identity(lower, whole)

    def step(k: Matrix, b: Matrix) -> Sequence[Matrix]:
        corner, rows = lower.window(k, k, (width, width)), b.window(k, 0, (width, count))
        solved, panel = _substitute(corner, rows, unit_diagonal), lower.window(0, k, (whole, width))
        return [_minus_matmul(b.with_window(k, 0, solved), panel, solved, k + width, k * 0)]

    return loop(0, whole, width, step, _padded(b, (whole, count)))[0][:size, :]


def cholesky(a: Matrix) -> Matrix:
    """As `elimination.cholesky`, and likewise on the transpose."""
    size = a.shape[0]
    if size <= NARROWEST:
        return elimination.cholesky(a)
    width, whole = _panels(size)

    def step(k: Matrix, turned: Matrix) -> Sequence[Matrix]:
        corner = cholesky(turned.window(k, k, (width, width)).T)
        rows = _substitute(corner.conj(), turned.window(k, 0, (width, whole)), False)
        turned = turned.with_window(k, 0, rows).with_window(k, k, corner.T)
        return [_minus_matmul(turned, rows.H, rows, k + width, k + width, upper=True)]

    return loop(0, whole, width, step, _padded_with_identity(a.T, whole))[0][:size, :size].T


def lu(a: Matrix) -> Sequence[Matrix]:
    """Partial pivoting. Gives what `elimination.lu` does."""
    (rows, columns), rank = a.shape, min(a.shape)
    whole = _panels(rank)[1]
    factors, pivots = _eliminate(_padded(a, (whole, whole)), a.integer(0), whole)
    # A row of padding is a pivot only if something that is not finite has reached it.
    return factors[:rows, :columns], pivots[:rank, :].minimum(rows - 1)


def _eliminate(a: Matrix, first: Matrix, count: int) -> Sequence[Matrix]:
    """Factor `count` columns, whose diagonal starts at the row `first`."""
    height, breadth = a.shape
    if breadth == NARROWEST:
        return _eliminate_columns(a, first)
    width = _panel_width(count)

    def step(k: Matrix, a: Matrix, pivots: Matrix) -> Sequence[Matrix]:
        top = first + k
        panel, found = _eliminate(a.window(0, k, (height, width)), top, width)

        def swap(j: Matrix, a: Matrix) -> Sequence[Matrix]:
            return [elimination.swapped(a, top + j, found[j, 0])]

        (a,) = loop(0, width, 1, swap, a)
        corner, rows = panel.window(top, 0, (width, width)), a.window(top, 0, (width, breadth))
        rows = where(rows.indices(1) >= k, _substitute(corner, rows, True), rows)
        a = a.with_window(top, 0, rows).with_window(0, k, panel)
        return _minus_matmul(a, panel, rows, top + width, k + width), pivots.with_row(k, found)

    return loop(0, count, width, step, a, a.integer(np.zeros((count, 1))))


def _eliminate_columns(panel: Matrix, first: Matrix) -> Sequence[Matrix]:
    """On the transpose, where a column is dense in memory."""
    rows, columns = panel.T.indices(1), panel.T.indices(0)

    def step(j: Matrix, turned: Matrix, pivots: Matrix) -> Sequence[Matrix]:
        k, column = first + j, turned[j, :]
        candidates = where(rows >= k, column.rough_magnitude(), -1)
        best = candidates.op("arg_reduce", combine="max", axis=1).reshape(()).astype(k.dtype)
        pivot, chosen, displaced = turned[j, best], turned[:, best], turned[:, k]
        turned = turned.with_window(0, best, displaced).with_window(0, k, chosen)
        multipliers = turned[j, :] / where(pivot.equals(0), 1, pivot)
        updated = where(columns > j, turned - chosen * multipliers, multipliers)
        turned = where((rows > k) & (columns >= j), updated, turned)
        return turned, pivots.with_row(j, best.reshape((1, 1)))

    turned, pivots = loop(0, NARROWEST, 1, step, panel.T, panel.integer(np.zeros((NARROWEST, 1))))
    return turned.T, pivots


def packed_qr(a: Matrix) -> Sequence[Matrix]:
    """As `elimination.packed_qr`."""
    (rows, columns), rank = a.shape, min(a.shape)
    whole, units = _panels(rank)[1], elimination.column_units(a)
    turned, taus = _triangulate(_padded((a * (1 / units)).T, (whole, whole)), a.integer(0), whole)
    packed = turned[:columns, :rows].T
    return where(a.indices(0) > a.indices(1), packed, packed * units), taus[:rank, :]


def _triangulate(turned: Matrix, first: Matrix, count: int) -> Sequence[Matrix]:
    """Reflect `count` rows of a transpose, whose diagonal starts at the column `first`."""
    if turned.shape[0] == NARROWEST:
        return elimination.reflect_rows(turned, NARROWEST, first)
    width = _panel_width(count)

    def step(k: Matrix, turned: Matrix, taus: Matrix) -> Sequence[Matrix]:
        panel, found = _triangulate(turned.window(k, 0, (width, turned.shape[1])), first + k, width)
        turned = _reflected(turned.with_row(k, panel), panel, found, first + k, k + width)
        return turned, taus.with_row(k, found)

    return loop(0, count, width, step, turned, turned.constant(np.zeros((count, 1))))


def _reflected(
    turned: Matrix, panel: Matrix, taus: Matrix, first: Matrix, top: Matrix, *, undo: bool = False
) -> Matrix:
    """Apply a panel's reflectors to the rows of a transpose from `top` on, or `undo` them.

    In the compact WY form they take `A` to `A - V Y`, where each row of `Y` depends on those of the
    reflectors before it: `(I + diag(tau) (Vᴴ V below its diagonal)) Y = diag(tau) Vᴴ A`.
    """
    beyond = panel.indices(1) - panel.indices(0) - first
    v = where(beyond > 0, panel, beyond.equals(0).astype(panel.dtype))
    taus = taus if undo else taus.conj()
    options = {"upper": undo, "transposed": False, "unit_diagonal": True}
    y = triangular_solve((v.conj() @ v.T) * taus, (v.conj() @ turned.T) * taus, **options)
    return _minus_matmul(turned, y.T, v, top, first)


def qr(a: Matrix, *, full: bool) -> Sequence[Matrix]:
    """`Q` and `R`, with `Q` multiplied out from blocks of reflectors."""
    rows, rank = a.shape[0], min(a.shape)
    (packed, taus), inner, (width, whole) = packed_qr(a), rows if full else rank, _panels(rank)
    reflectors, taus = _padded(packed[:, :rank].T, (whole, rows)), _padded(taus, (whole, 1))

    def step(back: Matrix, turned: Matrix) -> Sequence[Matrix]:
        k = a.integer(whole - width) - back
        panel, own = reflectors.window(k, 0, (width, rows)), taus.window(k, 0, (width, 1))
        return [_reflected(turned, panel, own, k, k, undo=True)]

    (q,) = loop(0, whole, width, step, a.identity(rows)[:inner, :])
    r = packed[:inner, :]
    return q.T, where(r.indices(0) > r.indices(1), 0, r)
