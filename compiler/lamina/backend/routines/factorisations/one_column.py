"""A triangular solve with one right-hand side, in blocks of as many unknowns as a vector holds.

The triangle is read once, along its rows in memory. If those are its equations, a block first takes
their dot products with what is solved. If it is transposed, a solved block is instead subtracted
from all that are left. Within a block, substitution runs in one register.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, store
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.rounding import round_up
from lamina.backend.routines.factorisations.elements import Elements, dtype_of
from lamina_dialects.ir import Op
from lamina_dialects.types import I32

WIDEST = 8  # A wider block would take more code, and its chain of divisions is no shorter.
_OPTIONS = ("upper", "transposed", "unit_diagonal")


def emit_column_solve(frame: Frame, op: Op, results: list[Memory]) -> None:
    code, dtype, size = frame.code, dtype_of(op), op.result.shape[0]
    width = min(code.target.vector_bytes // dtype.itemsize, WIDEST)
    elements = Elements(dtype, width)
    triangle, b, x = map(elements.matrix, (*map(frame.memory, op.operands), *results))
    options = {name: op.attributes[name] for name in _OPTIONS}
    name = "_".join(["solve_column", *filter(options.get, options)])

    def body(triangle: Reg, step: Reg, size: Reg, unknowns: Reg, b: Reg, x: Reg) -> None:
        _Solve(dtype, width, triangle, step, size, unknowns, **options).run(b, x)

    with frame.scratch(round_up(size, width) * dtype.itemsize) as unknowns:
        elements.call(
            name, body, triangle.pointer, triangle.strides[0], size, unknowns, b.pointer, x.pointer
        )


@dataclass(frozen=True)
class _Solve(Elements):
    triangle: Reg
    step: Reg
    size: Reg
    unknowns: Reg  # Whole vectors, so that each load finds the store before it.
    upper: bool
    transposed: bool
    unit_diagonal: bool

    def run(self, b: Reg, x: Reg) -> None:
        code, last = b.code, (self.size - 1) & -self.width
        self.over(0, self.size, lambda at, _: self.keep(self.vector(b, at), at))
        is_backwards = self.upper != self.transposed
        code.each(
            0, self.size, self.width, lambda at: self.block(last - at if is_backwards else at, x)
        )

    def over(
        self,
        first: Reg | int,
        end: Reg,
        body: Callable[[Reg, Carries], Carries],
        carries: Carries = (),
    ) -> Carries:
        return end.code.loop(first, end, self.width, body, carries)

    def vector(self, start: Reg, at: Reg) -> Reg:
        return self.load(advance(start, at, self.dtype), self.before(self.size - at))

    def known(self, at: Reg) -> Reg:
        return self.load(advance(self.unknowns, at, self.dtype))

    def keep(self, vector: Reg, at: Reg) -> Carries:
        store(vector, advance(self.unknowns, at, self.dtype))
        return ()

    def block(self, top: Reg, x: Reg) -> None:
        numbers = [(top + lane).min(self.size - 1) for lane in range(self.width)]
        rows = [advance(self.triangle, number * self.step, self.dtype) for number in numbers]
        first, end = (top + self.width, self.size) if self.upper else (top.like(0), top)
        corner, rest = [self.vector(row, top) for row in rows], self.known(top)
        if not self.transposed:
            zeros = [self.zeros(top.code)] * self.lanes
            dots = self.over(first, end, functools.partial(self.add_products, rows), zeros)
            rest -= self.finished_dots(dots)
            corner = self.transpose(corner)
        solved = self.substitute(corner, rest, self.size - top)
        self.keep(solved, top)
        store(solved, advance(x, top, self.dtype), self.before(self.size - top))
        if self.transposed:
            self.over(first, end, functools.partial(self.subtract, rows, solved))

    def add_products(self, rows: Sequence[Reg], at: Reg, dots: Carries) -> Carries:
        return self.add_to_dots([self.vector(row, at) for row in rows], self.known(at), dots)

    def subtract(self, rows: Sequence[Reg], solved: Reg, at: Reg, _: Carries) -> Carries:
        rest = self.known(at)
        for lane, row in enumerate(rows):
            rest = self.fma(self.negated(self.repeated(solved, lane)), self.vector(row, at), rest)
        return self.keep(rest, at)

    def substitute(self, columns: Sequence[Reg], rest: Reg, count: Reg) -> Reg:
        """The first `count` lanes are unknowns, and the others come out as zeros."""
        code, is_backwards = rest.code, self.upper != self.transposed
        lanes = self.positions(code)

        def step(lane: int, rest: Reg) -> Carries:
            column, x = columns[lane], self.repeated(rest, lane)
            x = x if self.unit_diagonal else self.divide(x, self.repeated(column, lane))
            is_pending = lanes < lane if is_backwards else lanes > lane
            return [
                is_pending.select(
                    self.fma(self.negated(x), column, rest), lanes.eq(lane).select(x, rest)
                )
            ]

        for lane in range(self.width)[:: -1 if is_backwards else 1]:
            (rest,) = code.branch(
                count > lane, functools.partial(step, lane, rest), functools.partial(tuple, [rest])
            )
        return (lanes < count.resize(I32)).select(rest, 0)
