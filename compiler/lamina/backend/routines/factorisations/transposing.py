"""Transposes between rows, in which a matrix comes, and columns that are dense in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, prefetch, store
from lamina.backend.emit.register import Reg
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.factorisations.elements import Elements

Rows = tuple[Reg, int]
"""A pointer, and the elements between rows."""

PANEL_VECTORS = 4  # Of the source's columns at a time, to touch few pages.


@contextlib.contextmanager
def room_for_columns(frame: Frame, elements: Elements, shape: tuple[int, int]) -> Iterator[Rows]:
    """For the transpose of such a matrix. An odd step spreads its rows over cache sets."""
    step = (blocks_in(shape[0], elements.width) | 1) * elements.width
    with frame.scratch(shape[1] * step * elements.dtype.itemsize) as pointer:
        yield pointer, step


@contextlib.contextmanager
def as_columns(
    elements: Elements,
    source: Rows,
    turned: Rows,
    target: Rows,
    shape: tuple[Reg, Reg],
    sign: int = 1,
) -> Iterator[None]:
    """Meanwhile `turned` has the transpose, with zeros to whole vectors. Then `target` gets it."""
    (rows, columns), (pointer, step), code = shape, turned, turned[0].code
    zeros, last = elements.zeros(code), (rows - 1) & -elements.width
    code.each(
        0, columns, 1, lambda i: store(zeros, advance(pointer, i * step + last, elements.dtype))
    )
    transpose(elements, source, turned, (rows, columns), sign)
    yield
    transpose(elements, turned, target, (columns, rows), sign)


def transpose(
    elements: Elements, source: Rows, target: Rows, shape: tuple[Reg, Reg], sign: int = 1
) -> None:
    """`shape` is the source's. Zeros come out positive, whatever the `sign`."""
    dtype, width, side = elements.dtype, elements.width, PANEL_VECTORS * elements.width

    def body(source: Reg, step: Reg, target: Reg, target_step: Reg, *others: Reg) -> None:
        (rows, columns, sign), code = others, source.code

        def block(top: Reg, left: Reg) -> None:
            wanted, kept = elements.before(columns - left), elements.before(rows - top)
            starts = [(top + row).min(rows - 1) * step + left for row in range(width)]
            for at in starts:
                prefetch(advance(source, at + side, dtype))
            vectors = [elements.load(advance(source, at, dtype), wanted) for at in starts]
            # Rows past the edge fall on the last one, which is therefore stored after them.
            for row, vector in reversed(list(enumerate(elements.transpose(vectors)))):
                at = (left + row).min(columns - 1) * target_step + top
                prefetch(advance(target, at + side, dtype))
                store(vector.fma(sign, 0), advance(target, at, dtype), kept)

        def panel(first: Reg) -> None:
            end = (first + side).min(columns)
            code.each(0, rows, width, lambda i: code.each(first, end, width, lambda j: block(i, j)))

        code.each(0, columns, side, panel)

    factor = source[0].code.constant(sign, elements.real)
    elements.call("transpose_exactly", body, *source, *target, *shape, factor)
