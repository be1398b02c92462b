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
from lamina.backend.routines.factorisations.strip_kernel import StripKernel
from lamina_dialects.types import I32, I64


def factor_columns(
    micro: StripKernel, turned: tuple[Reg, int], shape: tuple[Reg, Reg], pivots: Reg, top: Reg
) -> None:
    """Leave `-L` and `U`. Columns have zeros up to whole vectors, and pivots count from `top`."""

    def body(*parameters: Reg) -> None:
        columns = _Columns(micro, *parameters)
        columns.data.code.each(0, columns.count.min(columns.rows), micro.width, columns.block)

    micro.call("factor_columns", body, *turned, *shape, pivots, top)


@dataclass(frozen=True)
class _Columns:
    micro: StripKernel
    data: Reg
    step: Reg
    rows: Reg
    count: Reg
    pivots: Reg
    top: Reg

    def at(self, row: Reg, column: Reg) -> Reg:
        return advance(
            advance(self.data, row, self.micro.dtype), column * self.step, self.micro.dtype
        )

    def element(self, row: Reg, column: Reg) -> Reg:
        return self.micro.load_number(self.at(row, column))

    def vector(self, row: Reg, column: Reg) -> Reg:
        return self.micro.load(self.at(row, column))

    def block(self, first: Reg) -> None:
        code, end = first.code, (first + self.micro.width).min(self.count)
        code.each(first, end.min(self.rows), 1, lambda k: self.eliminate(k, first, end))
        code.when(end < self.count, lambda: self.update_others(first, end))

    def eliminate(self, k: Reg, first: Reg, end: Reg) -> None:
        code, micro, best = k.code, self.micro, self.largest(k, first)
        store((best + self.top).resize(I32), advance(self.pivots, k, I32))
        pivot = self.element(best, k)
        one = micro.from_real(pivot.like(1))
        divisor = micro.rough_magnitude(pivot).eq(0).select(one, -pivot)

        def swap(column: Reg) -> None:
            chosen, displaced = (
                load(self.at(i, column), micro.real, micro.parts) for i in (best, k)
            )
            store(chosen, self.at(k, column))
            store(displaced, self.at(best, column))

        def some_rows(row: Reg) -> None:
            is_below, own = self.micro.since(k + 1 - row), self.vector(row, k)
            multipliers = micro.divide(
                own, divisor
            )  # So a copy of the pivot's row cancels exactly.
            store(is_below.select(multipliers, own), self.at(row, k))

            def update(column: Reg) -> None:
                old = self.vector(row, column)
                new = micro.fma(self.element(k, column), multipliers, old)
                store(is_below.select(new, old), self.at(row, column))

            code.each(k + 1, end, 1, update)

        code.when(best.ne(k), lambda: code.each(0, self.count, 1, swap))
        code.each(first, self.rows, self.micro.width, some_rows)

    def largest(self, k: Reg, first: Reg) -> Reg:
        """The first row from `k` on with the largest magnitude. Those compare as integers do."""
        code, micro, bits = k.code, self.micro, self.micro.bits

        def compare(row: Reg, best: Carries) -> Carries:
            sizes = micro.rough_magnitude(self.vector(row, k)).bitcast(bits)
            wins = self.micro.since(k - row) & (sizes > best[0])
            return wins.select(sizes, best[0]), wins.select(row.resize(bits), best[1])

        nothing = [code.constant(-1, bits, micro.lanes)] * 2
        sizes, rows = code.loop(first, self.rows, micro.width, compare, nothing)
        rows, last = rows + micro.positions(code, bits), self.rows - 1
        winners = sizes.eq(combine_lanes("max", sizes)).select(rows, last.resize(bits))
        return combine_lanes("min", winners).resize(I64).min(last)

    def update_others(self, first: Reg, end: Reg) -> None:
        code, micro, width = first.code, self.micro, self.micro.width
        corner = [self.vector(first, first + lane) for lane in range(width - 1)]

        def substitute(column: Reg) -> None:
            x = self.vector(first, column)
            for lane, multipliers in enumerate(corner):
                is_below = micro.positions(code) > lane
                x = is_below.select(micro.fma(micro.repeated(x, lane), multipliers, x), x)
            store(x, self.at(first, column))

        def some_rows(row: Reg) -> None:
            block = [self.vector(row, first + lane) for lane in range(width)]

            def update(column: Reg) -> None:
                x, solved = self.vector(row, column), self.at(first, column)
                for lane, multipliers in enumerate(block):
                    x = micro.fma(
                        micro.load_number(advance(solved, lane, micro.dtype)), multipliers, x
                    )
                store(x, self.at(row, column))

            code.each(end, self.count, 1, update)

        code.each(end, self.count, 1, substitute)
        code.each(end, self.rows, width, some_rows)
