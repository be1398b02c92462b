"""A triangular solve with many right-hand sides, most of whose work is a matmul.

    for each strip of columns, on any thread:
        for each group of rows:
            sums = the group's rows of the triangle @ the strip's solved rows
            for each row:  subtract its sums and the group's earlier rows, and divide

An upper triangle is a lower one whose rows and columns are counted from the end.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lamina.backend.analysis.extents import estimate
from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, prefetch, store
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.factorisations.elements import dtype_of
from lamina.backend.routines.factorisations.one_column import emit_column_solve
from lamina.backend.routines.factorisations.strip_kernel import DEPTH, Left, StripKernel
from lamina.backend.routines.matmul.panels import Matrix
from lamina.backend.schedule.budgets import SOLVED_ROWS
from lamina_dialects.ir import Op


def emit_solve(frame: Frame, op: Op, results: list[Memory]) -> None:
    if op.result.shape[1] * op.result.dtype.itemsize == dtype_of(op).itemsize:
        emit_column_solve(frame, op, results)
        return
    given, micro = op.attributes, StripKernel.of(op)
    (size, count), is_backwards = micro.shape_of(op.result), given["upper"] != given["transposed"]

    def counted(memory: Memory, reversed_axes: int) -> Matrix:
        memory = micro.matrix(memory)
        steps = [-s if axis < reversed_axes else s for axis, s in enumerate(memory.strides)]
        last = (size - 1) * sum(memory.strides[:reversed_axes])
        return Matrix(advance(memory.pointer, last, memory.dtype), memory.dtype, *steps)

    triangle = counted(frame.memory(op.operands[0]), 2 * is_backwards)
    triangle = triangle.transposed if given["transposed"] else triangle
    b, x = (counted(memory, is_backwards) for memory in (frame.memory(op.operands[1]), *results))

    # In a batch, even a small matrix may be far from the cache.
    is_in_batch = not frame.has_threads
    may_be_cold = is_in_batch or estimate(op.result.type.nbytes) > frame.code.target.model.l2_bytes

    def strip(frame: Frame, number: Reg) -> None:
        with frame.scratch((size + SOLVED_ROWS) * micro.row_bytes) as scratch:
            _Strip(
                frame, op, micro, (triangle, b, x), scratch, number * micro.columns, may_be_cold
            ).solve()

    strips = blocks_in(count, micro.columns)
    if (size * micro.parts) ** 2 * estimate(count) >= 4 * frame.code.target.model.task_work:
        frame.share(strips, strip)
    else:
        frame.code.each(0, strips, 1, lambda number: strip(frame, number))


def _at(matrix: Matrix, row: Reg, column: Reg) -> Reg:
    start = advance(matrix.pointer, row * matrix.row_step, matrix.dtype)
    return advance(start, column * matrix.column_step, matrix.dtype)


class _Strip:
    def __init__(
        self,
        frame: Frame,
        op: Op,
        micro: StripKernel,
        matrices: Sequence[Matrix],
        scratch: Reg,
        first: Reg,
        may_be_cold: bool,
    ) -> None:
        self.code, self.micro, self.dtype, self.first = first.code, micro, micro.dtype, first
        self.frame, (self.size, count) = frame, micro.shape_of(op.result)
        self.has_unit_diagonal = op.attributes["unit_diagonal"]
        self.triangle, self.b, self.x = matrices
        self.solved = Matrix(scratch, self.dtype, micro.columns)
        self.sums = advance(scratch, self.size * micro.columns, self.dtype)
        self.offsets = range(0, micro.columns, micro.width)
        self.masks = [micro.before(first.like(count) - first - at) for at in self.offsets]
        self.has_matmuls, self.may_be_cold = self.size > 2 * SOLVED_ROWS, may_be_cold

    def solve(self) -> None:
        code, group = self.code, SOLVED_ROWS if self.has_matmuls else self.size

        def one_group(top: Reg) -> None:
            end = (top + group).min(self.size)
            if self.has_matmuls:
                # Even a matmul of no depth is made, since it clears the sums.
                code.each(0, top.max(1), DEPTH, lambda left: self.multiply(top, end, left))
            code.each(top, end, 1, lambda row: self.substitute(top, row))

        code.each(0, self.size, group, one_group)

    def multiply(self, top: Reg, end: Reg, left: Reg) -> None:
        code, micro, triangle, itemsize = self.code, self.micro, self.triangle, self.dtype.itemsize
        rows = np.outer(np.arange(SOLVED_ROWS), [triangle.row_step * itemsize, micro.row_bytes])
        columns = np.arange(DEPTH) * (triangle.column_step * itemsize)
        factor = Left(_at(triangle, top, left), code.table(rows), code.table(columns))
        solved, depth = _at(self.solved, left, code.index(0)), (top - left).min(DEPTH)
        micro.multiply(self.frame, factor, solved, self.sums, end - top, depth, left > 0)

    def vectors(self, start: Reg, masks: Sequence[Reg | None] | None = None) -> list[Reg]:
        pairs = zip(self.offsets, masks or [None] * len(self.offsets), strict=True)
        return [self.micro.load(advance(start, at, self.dtype), mask) for at, mask in pairs]

    def prefetch_after(self, row: Reg) -> None:
        """A strip has a short piece of each row, which the processor would not foresee."""
        later = row + min(SOLVED_ROWS, self.size)
        wraps = later >= self.size
        place = (
            wraps.select(later - self.size, later),
            wraps.select(self.first + self.micro.columns, self.first),
        )
        for matrix in (self.b, self.x):
            for at in range(0, self.micro.row_bytes, self.code.target.model.line_bytes):
                prefetch(advance(_at(matrix, *place), at))

    def substitute(self, top: Reg, row: Reg) -> None:
        micro, dtype, zero = self.micro, self.dtype, self.code.index(0)
        if self.may_be_cold:
            self.prefetch_after(row)
        rest: Carries = self.vectors(_at(self.b, row, self.first), self.masks)
        if self.has_matmuls:
            sums = self.vectors(advance(self.sums, (row - top) * self.micro.columns, dtype))
            rest = [wanted - found for wanted, found in zip(rest, sums, strict=True)]

        def factor(earlier: Reg) -> Reg:
            return micro.negated(micro.load_number(_at(self.triangle, row, earlier)))

        rest = micro.add_rows(rest, self.solved.pointer, top, row, factor)
        if not self.has_unit_diagonal:
            pivot = micro.load_number(_at(self.triangle, row, row))
            rest = [micro.divide(vector, pivot) for vector in rest]
        for vector, at, mask in zip(rest, self.offsets, self.masks, strict=True):
            store(vector, advance(_at(self.solved, row, zero), at, dtype))
            store(vector, advance(_at(self.x, row, self.first), at, dtype), mask)
