"""The left-looking blocked Cholesky factorisation, of the transpose: `Aᵀ = Uᴴ U`.

    for each block of rows:
        for each strip from the diagonal on, on any thread:  take in all the rows above the block
        for each strip that crosses the diagonal:  substitute, and take square roots
        for each later strip, on any thread:  substitute

On the transpose, substitution runs down the rows while vectors run along them.
"""

from __future__ import annotations

import functools
import math

from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, load, store, zero
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.factorisations.strip_kernel import StripKernel
from lamina.backend.routines.factorisations.strips import Strips
from lamina.backend.routines.factorisations.transposing import transpose
from lamina.backend.schedule.budgets import SOLVED_ROWS
from lamina_dialects.ir import Op
from lamina_dialects.types import BOOL

TASK_ROWS = 2 * SOLVED_ROWS
BLOCK_TASKS = 2  # Down a block. The work on the diagonal, which one thread does, grows with it.


def emit_cholesky(frame: Frame, op: Op, results: list[Memory]) -> None:
    with (
        Strips.scratch(frame, op, is_left_adjoint=True) as strips,
        frame.scratch(strips.size * strips.micro.real.itemsize) as scales,
    ):
        code, micro = frame.code, strips.micro
        matrix, factor = map(micro.matrix, (frame.memory(op.operands[0]), *results))
        if strips.size % strips.columns:  # Spare columns could hold subnormals, which are slow.
            zero(strips.at(code.index(strips.count - 1), 0), strips.size * micro.row_bytes)
        strips.share(frame, strips.count, lambda _, strip: _pack(strips, matrix, strip))
        block = BLOCK_TASKS * TASK_ROWS
        code.each(0, strips.size, block, lambda top: _block(frame, strips, scales, top, block))
        strips.share(frame, strips.count, lambda _, strip: _unpack(strips, factor, strip))
        code.when(~_is_definite(strips, scales), lambda: _spoil(micro, factor, strips.size))


def _rows_of(strips: Strips, matrix: Memory, strip: Reg) -> tuple[Reg, int]:
    step = matrix.strides[0]
    return advance(matrix.pointer, strip * (strips.columns * step), matrix.dtype), step


def _pack(strips: Strips, matrix: Memory, strip: Reg) -> None:
    end, target = strips.end_of(strip), (strips.at(strip, 0), strips.columns)
    shape = end - strip * strips.columns, end
    transpose(strips.micro.elements, _rows_of(strips, matrix, strip), target, shape, sign=-1)


def _block(frame: Frame, strips: Strips, scales: Reg, top: Reg, rows: int) -> None:
    code, bottom = frame.code, (top + rows).min(strips.size)
    first, beyond = top / strips.columns, (bottom + (strips.columns - 1)) / strips.columns

    def take_in(frame: Frame, task: Reg) -> None:
        strip, start = first + task / BLOCK_TASKS, top + task % BLOCK_TASKS * TASK_ROWS
        end = (start + TASK_ROWS).min(strips.end_of(strip))
        strips.add_products(frame, strip, (start, end), code.index(0), top)

    def substitute(frame: Frame, strip: Reg) -> None:
        finish, end = functools.partial(_scaled, strips.micro), bottom.min(strips.end_of(strip))
        strips.substitute(
            frame, strip, top, end, "cholesky_rows", finish, scales, strip * strips.columns
        )

    if strips.size > rows:
        tasks = BLOCK_TASKS * (strips.count - first)
        code.when(top > 0, lambda: strips.share(frame, tasks, take_in))
    code.each(first, beyond, 1, functools.partial(substitute, frame))
    if strips.count > blocks_in(rows, strips.columns):
        strips.share(frame, strips.count - beyond, lambda own, task: substitute(own, beyond + task))


def _scaled(micro: StripKernel, row: Reg, sums: Carries, scales: Reg, left: Reg) -> Carries:
    """A row over the root of its pivot. The strip, which starts at `left`, may hold that pivot."""
    code, scale = row.code, advance(scales, row, micro.real)
    offsets = range(0, micro.columns, micro.width)

    def on_diagonal() -> Carries:
        spilled = code.stack(micro.row_bytes)
        micro.store_row(sums, spilled, 0)
        root = (-load(advance(spilled, row - left, micro.dtype), micro.real)).apply("math.sqrt")
        store(factor := -1 / root, scale)
        return [
            micro.since(row - left - at + 1).select(
                vector * factor, micro.since(row - left - at).select(micro.from_real(root), 0)
            )
            for at, vector in zip(offsets, sums, strict=True)
        ]

    def above_it() -> Carries:
        factor = load(scale, micro.real)
        return [vector * factor for vector in sums]

    return code.branch(row >= left, on_diagonal, above_it)


def _unpack(strips: Strips, factor: Memory, strip: Reg) -> None:
    (start, step), end = _rows_of(strips, factor, strip), strips.end_of(strip)
    rows, dtype = end - strip * strips.columns, factor.dtype
    transpose(
        strips.micro.elements, (strips.at(strip, 0), strips.columns), (start, step), (end, rows)
    )

    def clear(row: Reg) -> None:
        zero(advance(start, row * step + end, dtype), (strips.size - end) * dtype.itemsize)

    strip.code.when(end < strips.size, lambda: strip.code.each(0, rows, 1, clear))


def _is_definite(strips: Strips, scales: Reg) -> Reg:
    """Whether each pivot was positive and finite. Any other fault reaches a later pivot."""

    def test(row: Reg, so_far: Carries) -> Carries:
        scale = load(advance(scales, row, strips.micro.real), strips.micro.real)
        return [so_far[0] & (scale < 0) & (scale > -math.inf)]

    return scales.code.loop(0, strips.size, 1, test, [scales.code.constant(True, BOOL)])[0]


def _spoil(micro: StripKernel, factor: Memory, size: int) -> None:
    code, dtype = factor.pointer.code, factor.dtype
    nan = micro.from_real(code.constant(math.nan, micro.real))

    def one_row(row: Reg) -> None:
        start = advance(factor.pointer, row * factor.strides[0], dtype)
        code.each(0, row + 1, 1, lambda at: micro.store_number(nan, advance(start, at, dtype)))

    code.each(0, size, 1, one_row)
