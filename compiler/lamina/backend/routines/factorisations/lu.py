"""The right-looking blocked LU factorisation with partial pivoting, looking one panel ahead.

    factor the first panel, which is a few strips
    for each panel:
        on one thread:  eliminate it from the next panel, and factor that
        for each later strip, on any thread:  swap its rows, substitute, and update the rows below

So the factoring of panels, which is serial, hides behind the updates. The strips hold `-L` and `U`.
A narrow matrix needs no strips, and is factored as one panel.
"""

from __future__ import annotations

from dataclasses import dataclass

from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, load, prefetch, store
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.factorisations.elements import Elements, dtype_of
from lamina.backend.routines.factorisations.pivoting import factor_columns
from lamina.backend.routines.factorisations.strips import Strips
from lamina.backend.routines.factorisations.transposing import Rows, as_columns, room_for_columns
from lamina_dialects.ir import Op
from lamina_dialects.types import I32, I64

NARROW = 56  # Columns, up to which matmuls would not repay the copy into strips.


def emit_lu(frame: Frame, op: Op, results: list[Memory]) -> None:
    code, dtype = frame.code, dtype_of(op)
    elements = Elements(dtype, code.target.vector_bytes // dtype.itemsize)
    rows, columns = elements.shape_of(op.operands[0])
    if columns > NARROW:
        _in_strips(frame, op, results)
        return
    matrix, factors = map(elements.matrix, (frame.memory(op.operands[0]), results[0]))
    source, target = ((x.pointer, x.strides[0]) for x in (matrix, factors))
    shape = code.index(rows), code.index(columns)
    # The factors of `-A` are `L` and `-U`, so these columns come to hold both with one sign.
    with (
        room_for_columns(frame, elements, (rows, columns)) as turned,
        as_columns(elements, source, turned, target, shape, sign=-1),
    ):
        factor_columns(elements, turned, shape, results[1].pointer, code.index(0))


def _in_strips(frame: Frame, op: Op, results: list[Memory]) -> None:
    with (
        Strips.scratch(frame, op, is_left_adjoint=False) as strips,
        room_for_columns(frame, strips.micro, (strips.size, strips.columns)) as turned,
    ):
        matrix, factors = map(strips.micro.matrix, (frame.memory(op.operands[0]), results[0]))
        lu, panel = _Lu(strips, turned, results[1].pointer), strips.in_panel

        def step(first: Reg) -> None:
            """Eliminate the panel before the strip `first`, and factor the one that it starts."""
            end = (first + panel).min(strips.count)
            rows = (first - panel).max(0) * strips.columns, first * strips.columns

            def task(frame: Frame, number: Reg) -> None:
                is_ahead = number.eq(0)
                start, stop = is_ahead.select(first, end + number - 1), end + number
                frame.code.each(start, stop, 1, lambda strip: lu.eliminate(frame, strip, *rows))
                frame.code.when(is_ahead, lambda: lu.factor(frame, first, end))

            strips.share(frame, first.eq(0).select(1, strips.count - end + 1), task)

        strips.share(frame, strips.count, lambda _, strip: strips.pack(matrix, strip))
        frame.code.each(0, min(lu.pivoting + panel, strips.count), panel, step)
        strips.share(frame, strips.count, lambda _, strip: lu.unpack(factors, strip))


@dataclass(frozen=True)
class _Lu:
    strips: Strips
    turned: Rows
    pivots: Reg

    @property
    def pivoting(self) -> int:
        """The strips that cross the diagonal. Those of a wide matrix that follow only hold `U`."""
        return blocks_in(self.strips.rank, self.strips.columns)

    def factor(self, frame: Frame, first: Reg, end: Reg) -> None:
        """A panel, whose strips look left."""
        strips, code = self.strips, frame.code

        def find_pivots(strip: Reg) -> None:
            top, bottom = strip * strips.columns, strips.end_of(strip).min(strips.rank)
            own = strips.at(strip, top), strips.columns
            shape = strips.size - top, strips.end_of(strip) - top
            elements, pivots = strips.micro.elements, advance(self.pivots, top, I32)
            with as_columns(elements, own, self.turned, own, shape):
                factor_columns(elements, self.turned, shape, pivots, top)
            code.each(first, strip, 1, lambda earlier: self.swap(earlier, top, bottom))

        def one_strip(strip: Reg) -> None:
            self.eliminate(frame, strip, first * strips.columns, strip * strips.columns)
            code.when(strip < self.pivoting, lambda: find_pivots(strip))

        code.each(first, end, 1, one_strip)

    def eliminate(self, frame: Frame, strip: Reg, first: Reg, end: Reg) -> None:
        """Bring a strip up to date with some columns that have been factored."""
        strips, end = self.strips, end.min(self.strips.rank)
        self.swap(strip, first, end)
        strips.substitute(frame, strip, first, end, "unit_rows", lambda _, sums: sums)
        frame.code.when(first < end, lambda: self.update_below(frame, strip, first, end))

    def update_below(self, frame: Frame, strip: Reg, first: Reg, end: Reg) -> None:
        """A matrix beyond the caches goes a few rows at a time, and prefetches the next few."""
        strips, code, model = self.strips, frame.code, frame.code.target.model
        few, row_bytes = 2 * strips.micro.kernel.height, strips.micro.row_bytes

        def some_rows(top: Reg) -> None:
            def prefetch_next(number: Reg) -> None:
                def one_row(row: Reg) -> None:
                    for at in range(0, row_bytes, model.line_bytes):
                        prefetch(advance(strips.at(number, row), at))

                code.each(top + few, top + 2 * few, 1, one_row)

            prefetch_next(strip)
            code.each(first / strips.columns, end / strips.columns, 1, prefetch_next)
            strips.add_products(frame, strip, (top, (top + few).min(strips.size)), first, end)

        if strips.count * strips.size * row_bytes > model.l3_bytes // 2:
            code.each(end, strips.size, few, some_rows)
        else:
            strips.add_products(frame, strip, (end, code.index(strips.size)), first, end)

    def swap(self, strip: Reg, first: Reg, end: Reg) -> None:
        micro = self.strips.micro

        def body(own: Reg, pivots: Reg, first: Reg, end: Reg, last: Reg) -> None:
            def one_pair(row: Reg) -> None:
                # After Ctrl-C, a pivot may never have been stored.
                partner = load(advance(pivots, row, I32), I32).resize(I64).max(0).min(last)
                vectors = micro.load_row(own, row) + micro.load_row(own, partner)
                places = micro.places(own, partner) + micro.places(own, row)
                for vector, place in zip(vectors, places, strict=True):
                    store(vector, place)

            own.code.each(first, end, 1, one_pair)

        own, last = self.strips.at(strip, 0), self.strips.size - 1
        micro.call("swap_rows", body, own, self.pivots, first, end, last)

    def unpack(self, factors: Memory, strip: Reg) -> None:
        strips, micro, left = self.strips, self.strips.micro, strip * self.strips.columns
        after_panel = (strip / strips.in_panel + 1) * (strips.in_panel * strips.columns)
        self.swap(strip, after_panel, strip.like(strips.rank))

        def body(own: Reg, target: Reg, step: Reg, size: Reg, breadth: Reg, left: Reg) -> None:
            def one_row(row: Reg) -> None:
                for number, vector in enumerate(micro.load_row(own, row)):
                    column = left + number * micro.width
                    vector = micro.since(row - column).select(vector, 0 - vector)
                    place = advance(target, row * step + column, micro.dtype)
                    store(vector, place, micro.before(breadth - column))

            own.code.each(0, size, 1, one_row)

        target = factors.pointer, factors.strides[0]
        micro.call(
            "unpack_lu", body, strips.at(strip, 0), *target, strips.size, strips.breadth, left
        )
