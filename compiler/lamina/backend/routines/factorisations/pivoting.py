"""Gaussian elimination with partial pivoting in a few long columns, each dense in memory.

Columns go in blocks as wide as a vector. Within a block each step updates the block's later
columns. The other columns then take the whole block at once, from registers.
"""

from __future__ import annotations

from dataclasses import dataclass

from lamina.backend.emit.accumulators import combine_lanes
from lamina.backend.emit.code import Carries
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.register import Reg
from lamina.backend.routines.factorisations.elements import Elements
from lamina.backend.routines.factorisations.transposing import Rows
from lamina_dialects.types import I32, I64


def factor_columns(
    elements: Elements, turned: Rows, shape: tuple[Reg, Reg], pivots: Reg, top: Reg
) -> None:
    """Leave `-L` and `U`. Columns have zeros up to whole vectors, and pivots count from `top`."""

    def body(*parameters: Reg) -> None:
        columns = _Columns(elements, *parameters)
        columns.data.code.each(0, columns.count.min(columns.rows), elements.width, columns.block)

    elements.call("factor_columns", body, *turned, *shape, pivots, top)


@dataclass(frozen=True)
class _Columns:
    elements: Elements
    data: Reg
    step: Reg
    rows: Reg
    count: Reg
    pivots: Reg
    top: Reg

    def at(self, row: Reg, column: Reg) -> Reg:
        dtype = self.elements.dtype
        return advance(advance(self.data, row, dtype), column * self.step, dtype)

    def element(self, row: Reg, column: Reg) -> Reg:
        return self.elements.load_number(self.at(row, column))

    def vector(self, row: Reg, column: Reg) -> Reg:
        return self.elements.load(self.at(row, column))

    def block(self, first: Reg) -> None:
        code, end = first.code, (first + self.elements.width).min(self.count)
        code.each(first, end.min(self.rows), 1, lambda k: self.eliminate(k, first, end))
        code.when(end < self.count, lambda: self.update_others(first, end))

    def eliminate(self, k: Reg, first: Reg, end: Reg) -> None:
        code, elements, best = k.code, self.elements, self.largest(k, first)
        store((best + self.top).resize(I32), advance(self.pivots, k, I32))
        pivot = self.element(best, k)
        one = elements.from_real(pivot.like(1))
        divisor = elements.rough_magnitude(pivot).eq(0).select(one, -pivot)

        def swap(column: Reg) -> None:
            chosen, displaced = (
                load(self.at(i, column), elements.real, elements.parts) for i in (best, k)
            )
            store(chosen, self.at(k, column))
            store(displaced, self.at(best, column))

        def some_rows(row: Reg) -> None:
            is_below, own = elements.since(k + 1 - row), self.vector(row, k)
            # Divided, and not multiplied, a row that equals the pivot's cancels exactly.
            multipliers = elements.divide(own, divisor)
            store(is_below.select(multipliers, own), self.at(row, k))

            def update(column: Reg) -> None:
                old = self.vector(row, column)
                new = elements.fma(self.element(k, column), multipliers, old)
                store(is_below.select(new, old), self.at(row, column))

            code.each(k + 1, end, 1, update)

        code.when(best.ne(k), lambda: code.each(0, self.count, 1, swap))
        code.each(first, self.rows, self.elements.width, some_rows)

    def largest(self, k: Reg, first: Reg) -> Reg:
        """The first row from `k` on with the largest magnitude. Those compare as integers do."""
        code, elements, bits = k.code, self.elements, self.elements.bits

        def compare(row: Reg, best: Carries) -> Carries:
            sizes = elements.rough_magnitude(self.vector(row, k)).bitcast(bits)
            sizes = elements.since(k - row).select(sizes, -1)
            return sizes.max(best[0]), (sizes > best[0]).select(row.resize(bits), best[1])

        nothing = [code.constant(-1, bits, elements.lanes)] * 2
        sizes, rows = code.loop(first, self.rows, elements.width, compare, nothing)
        rows, last = rows + elements.positions(code, bits), self.rows - 1
        winners = sizes.eq(combine_lanes("max", sizes)).select(rows, last.resize(bits))
        return combine_lanes("min", winners).resize(I64).min(last)

    def update_others(self, first: Reg, end: Reg) -> None:
        code, elements, width = first.code, self.elements, self.elements.width
        corner = [self.vector(first, first + lane) for lane in range(width - 1)]

        def substitute(column: Reg) -> None:
            x = self.vector(first, column)
            for lane, multipliers in enumerate(corner):
                is_below = elements.positions(code) > lane
                x = is_below.select(elements.fma(elements.repeated(x, lane), multipliers, x), x)
            store(x, self.at(first, column))

        def some_rows(row: Reg) -> None:
            block = [self.vector(row, first + lane) for lane in range(width)]

            def update(column: Reg) -> None:
                x, solved = self.vector(row, column), self.at(first, column)
                for lane, multipliers in enumerate(block):
                    x = elements.fma(
                        elements.load_number(advance(solved, lane, elements.dtype)), multipliers, x
                    )
                store(x, self.at(row, column))

            code.each(end, self.count, 1, update)

        code.each(end, self.count, 1, substitute)
        code.each(end, self.rows, width, some_rows)
