"""The inner routines of matrix products, on bare pointers, so that a module's products share them.

A panel is a few vectors of columns, stored row after row with no gaps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lamina.codegen.code import Carries
from lamina.codegen.conversions import convert
from lamina.codegen.cpu.accumulators import multiply_add
from lamina.codegen.cpu.nest import lane_mask
from lamina.codegen.cpu.strided import transposed
from lamina.codegen.memory import STEPS_AHEAD, advance, load, prefetch, store
from lamina.codegen.register import Reg
from lamina_dialects.types import I64, DType

TRANSPOSED_STEPS = 4  # Of the depth, that are loaded from each column and transposed together.


class Matrix(NamedTuple):
    """A factor: its element type, and the elements between its depth steps, and its other ones."""

    pointer: Reg
    dtype: DType
    depth_step: int
    side_step: int


@dataclass(frozen=True)
class Panels:
    """Sums of type `dtype` are kept in registers in blocks of `height` by `vectors`."""

    dtype: DType
    width: int
    vectors: int
    height: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width

    def matrix(self, pointer: Reg) -> Matrix:
        return Matrix(pointer, self.dtype, self.columns, 1)

    def _call(self, name: str, body: Callable[..., None], *arguments: Reg | int) -> None:
        code = next(argument.code for argument in arguments if isinstance(argument, Reg))
        values = [code.index(argument) for argument in arguments]
        stem = f"{name}_{self.vectors}x{self.width}x{self.dtype}"
        code.call(code.routine(stem, [value.dtype for value in values], body), values)

    def _load(self, start: Reg, offset: Reg, dtype: DType, width: int = 1) -> Reg:
        return convert(load(advance(start, offset, dtype), dtype, width), self.dtype)

    def _row(self, start: Reg, dtype: DType, columns: Reg | None) -> list[Reg]:
        vectors = []
        for offset in range(0, self.columns, self.width):
            mask = None if columns is None else lane_mask(columns - offset, self.width)
            vectors.append(load(advance(start, offset, dtype), dtype, self.width, mask))
        return [convert(vector, self.dtype) for vector in vectors]

    def pack(self, source: Matrix, panel: Reg, depth: Reg, columns: Reg) -> None:
        dtype = source.dtype

        def by_rows(source: Reg, step: Reg, panel: Reg, depth: Reg, columns: Reg) -> None:
            def row(number: Reg) -> None:
                start = advance(source, number * step, dtype)
                ahead = advance(start, step * STEPS_AHEAD, dtype)
                target = advance(panel, number * self.columns, self.dtype)
                for count, vector in enumerate(self._row(start, dtype, columns)):
                    prefetch(advance(ahead, count * self.width, dtype))
                    store(vector, advance(target, count * self.width, self.dtype))

            source.code.each(0, depth, 1, row)

        if source.side_step == 1:
            arguments = source.pointer, source.depth_step, panel, depth, columns
            self._call(f"pack_{dtype}", by_rows, *arguments)
        else:
            self._pack_columns(source, panel, depth, columns)

    def _pack_columns(self, source: Matrix, panel: Reg, depth: Reg, columns: Reg) -> None:
        dtype, width = source.dtype, self.width
        run = min(TRANSPOSED_STEPS, width) if source.depth_step == 1 else 1

        def body(source: Reg, step: Reg, side: Reg, panel: Reg, depth: Reg, columns: Reg) -> None:
            code, whole = source.code, depth - depth % run

            def vector_of_columns(first: Reg) -> None:
                # Lanes past the edge repeat the last column.
                places = [(first + lane).min(columns - 1) * side for lane in range(width)]
                starts = [advance(source, place, dtype) for place in places]

                def rows(number: Reg, count: int) -> None:
                    runs = [load(advance(s, number * step, dtype), dtype, count) for s in starts]
                    target = advance(panel, number * self.columns + first, self.dtype)
                    for row, vector in enumerate(transposed(runs)):
                        at = advance(target, row * self.columns, self.dtype)
                        store(convert(vector, self.dtype), at)

                def last_rows(number: Reg) -> None:
                    lanes = code.constant_vector(range(width), I64)
                    offsets = (lanes + first).min(columns - 1) * side + number * step
                    vector = self._load(source, offsets, dtype, width)
                    store(vector, advance(panel, number * self.columns + first, self.dtype))

                if run > 1:
                    code.each(0, whole, run, lambda number: rows(number, run))
                code.each(whole if run > 1 else 0, depth, 1, last_rows)

            code.each(0, columns, width, vector_of_columns)

        steps = source.depth_step, source.side_step
        self._call(f"transpose_{run}x{dtype}", body, source.pointer, *steps, panel, depth, columns)

    def multiply(
        self,
        left: Matrix,
        right: Matrix,
        sums: Reg,
        rows: Reg,
        depth: Reg,
        columns: Reg | None,
        adds: Reg,
    ) -> None:
        """Store `left @ right` in the panel `sums`, or add it if `adds`.

        `columns` is given if the right factor may be narrower than a panel.
        """
        is_far = abs(left.depth_step) > abs(left.side_step)

        def body(a: Reg, a_step: Reg, a_side: Reg, b: Reg, b_step: Reg, *rest: Reg) -> None:
            (sums, rows, depth, adds, *edge), code = rest, a.code

            def block(top: Reg) -> None:
                # Rows past the edge repeat the last one. Their sums are never read.
                places = [(top + row).min(rows - 1) * a_side for row in range(self.height)]
                starts = [advance(a, place, left.dtype) for place in places]

                def step(_: Reg, carries: Carries) -> Carries:
                    offset, row, *totals = carries
                    if is_far:
                        prefetch(advance(starts[-1], offset + a_step * STEPS_AHEAD, left.dtype))
                    vectors, results = self._row(row, right.dtype, edge[0] if edge else None), []
                    for start in starts:
                        factor = self._load(start, offset, left.dtype)
                        for vector in vectors:
                            results.append(multiply_add(factor, vector, totals.pop(0)))
                    return [offset + a_step, advance(row, b_step, right.dtype), *results]

                target = advance(sums, top * self.columns, self.dtype)
                count = self.height * self.vectors
                slots = [advance(target, i * self.width, self.dtype) for i in range(count)]
                zeros = [code.constant(0, self.dtype, self.width)] * count
                totals = code.loop(0, depth, 1, step, [code.index(0), b, *zeros])[2:]
                for total, slot in zip(totals, slots, strict=True):
                    store(total + load(slot, self.dtype, self.width, adds), slot)

            code.each(0, rows, self.height, block)

        edge = [] if columns is None else [columns]
        variant = "_far" * is_far + "_edge" * len(edge)
        name = f"multiply_{self.height}x{left.dtype}_{right.dtype}{variant}"
        steps = left.pointer, left.depth_step, left.side_step, right.pointer, right.depth_step
        self._call(name, body, *steps, sums, rows, depth, adds, *edge)
