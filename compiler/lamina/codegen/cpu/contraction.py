"""Matrix products: a block of the result stays in registers while both factors stream past.

    for each panel of columns:
        for each block of the depth:
            pack the panel of the right factor, unless it is in cache as it lies
            for each block of rows:  add its products to the panel of sums
        run the epilogue on the panel of sums

Factors are read by their strides, so a transpose, slice or broadcast costs no copy of its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from lamina.codegen.code import Carries
from lamina.codegen.cpu.accesses import access, accesses, merged_loops
from lamina.codegen.cpu.frame import Frame
from lamina.codegen.cpu.loops import Finish
from lamina.codegen.cpu.nest import Loop, Span, Spans, nest, visit
from lamina.codegen.cpu.panels import TRANSPOSED_STEPS, Matrix, Panels
from lamina.codegen.cpu.point import Coordinate, Point
from lamina.codegen.cpu.schedule import SHUFFLED_ACCESS, vector_width
from lamina.codegen.kernels.kernel import Kernel
from lamina.codegen.kernels.sizes import SHORT_AXIS
from lamina.codegen.kernels.terms import Apply, Axis, Load
from lamina.codegen.memory import advance, load
from lamina.codegen.register import Reg
from lamina.codegen.rounding import blocks_in, even_block, lanes_for, round_up
from lamina_dialects.types import BOOL, DType

PANEL_BYTES = 64 << 10  # Of the packed factor. The sums take up to four times as much.
L1_BYTES = 32 << 10
FEWEST_ROWS = 4  # Along one loop. Fewer leave most of a register block empty.
SMALL_PRODUCT = 1 << 18  # Multiplications. Below this, a larger block only slows the compile.
LOAD_COST = 0.3  # In FMAs. Most of a load is hidden behind them.
SMALL_BLOCKS = [(2, 4), (1, 8)]  # Eight sums keep two FMA units, each four cycles deep, busy.


@dataclass(frozen=True)
class Contraction:
    """The loops of a product: `left` is constant along `columns`, and `right` along `rows`."""

    left: Load
    right: Load
    rows: Loop
    columns: Loop
    depth: Loop
    batch: list[Loop]
    outer_depth: list[Loop]
    width: int


def find_contraction(kernel: Kernel, frame: Frame, spans: Spans) -> Contraction | None:
    """The cheapest way to see a kernel as a product of matrices, if both sides are long."""
    if not kernel.is_dot or frame.width > 1:
        return None
    loops = merged_loops(kernel, spans, accesses(kernel, frame))
    reducing = [loop for loop in loops if loop.axis in kernel.reduced]
    *outer_depth, depth = sorted(reducing, key=lambda loop: loop.span.longest)
    parallel = [loop for loop in loops if loop.axis not in kernel.reduced]
    widest, found = vector_width(kernel, frame.code.target), []
    for left, right in itertools.permutations(_loads(kernel), 2):
        if _rows_sharing(right, parallel) <= SHORT_AXIS:
            continue
        for rows, columns in itertools.permutations(parallel, 2):
            if columns.span.longest <= SHORT_AXIS or rows.span.longest < FEWEST_ROWS:
                continue
            if not left.axes & columns.axis.axes and not right.axes & rows.axis.axes:
                batch = [loop for loop in parallel if loop is not rows and loop is not columns]
                width = lanes_for(columns.span.longest, widest)
                product = Contraction(left, right, rows, columns, depth, batch, outer_depth, width)
                found.append(product)
    return min(found, key=lambda product: _cost(kernel, frame, product), default=None)


def _rows_sharing(right: Load, loops: list[Loop]) -> int:
    return math.prod(loop.span.longest for loop in loops if not right.axes & loop.axis.axes)


def _loads(kernel: Kernel) -> list[Load]:
    """The factors, if both are arrays in memory, perhaps of a narrower type."""
    loads = []
    for term in kernel.reductions[0].terms:
        match term:
            case (Load() as load) | Apply(name="convert", operands=[Load() as load]):
                if all(isinstance(part, Axis) or not part.axes for part in load.children()):
                    loads.append(load)
    return loads


def _stride(frame: Frame, term: Load, axis: Axis) -> int:
    return access(frame, term.array, term.index).stride(axis)


def _cost(kernel: Kernel, frame: Frame, product: Contraction) -> float:
    """Cycles for each multiplication."""
    rows, columns = product.rows.span.longest, product.columns.span.longest
    axis = product.columns.axis
    packing = 1.0 if _stride(frame, product.right, axis) == 1 else SHUFFLED_ACCESS
    is_dense = all(access(frame, s.array, s.index).stride(axis) == 1 for s in kernel.epilogue)
    storing = 2.0 if is_dense else 2 * product.width
    multiplying = 0.5 * min(round_up(rows, height) for height in (6, 8)) / rows
    packing /= _rows_sharing(product.right, [product.rows, *product.batch])
    storing /= math.prod(loop.span.longest for loop in (product.depth, *product.outer_depth))
    return blocks_in(columns, product.width) / columns * (multiplying + packing + storing)


def _panels(product: Contraction, dtype: DType, registers: int) -> Panels:
    """One of a few register blocks, so that a program's products mostly share their routines."""
    rows = product.rows.span.longest
    vectors = blocks_in(product.columns.span.longest, product.width)
    work = math.prod(loop.axis.extent for loop in (product.rows, product.columns, product.depth))
    blocks = [(4, 6), (3, 8), (2, 8), (1, 8)] if registers >= 32 else [(2, 6), (1, 8)]

    def cycles(block: tuple[int, int]) -> float:
        across, height = block  # A core does two FMAs and two loads in a cycle.
        for_a_row = across + LOAD_COST * (1 + across / height)
        return blocks_in(vectors, across) * round_up(rows, height) * for_a_row

    best = min(blocks if work > SMALL_PRODUCT else SMALL_BLOCKS, key=cycles)
    return Panels(dtype, product.width, *best)


class _Emitter:
    def __init__(self, kernel: Kernel, frame: Frame, product: Contraction, finish: Finish) -> None:
        self.code, self.frame, self.product, self.finish = frame.code, frame, product, finish
        self.dtype, self.width = kernel.reductions[0].total.dtype, product.width
        self.panels = _panels(product, self.dtype, self.code.target.vector_registers)
        self.row_bytes = self.panels.columns * self.dtype.itemsize
        most = PANEL_BYTES // self.row_bytes
        self.depth_block = even_block(product.depth.span.longest, most, TRANSPOSED_STEPS)
        self.row_block = even_block(product.rows.span.longest, 4 * most, self.panels.height)
        # Loops that `right` is constant along give more rows, for which it is packed only once.
        self.outer_rows: list[Loop] = []
        self.sum_rows = self.row_block
        for loop in reversed(product.batch):
            fits = self.sum_rows * loop.span.longest <= 4 * most
            if fits and not product.right.axes & loop.axis.axes:
                self.outer_rows.insert(0, loop)
                self.sum_rows *= loop.span.longest
        self.is_upper = kernel.upper_triangle and product.rows.axis is kernel.parallel[0]
        self.is_ragged = product.columns.span.multiple % self.panels.columns != 0

    def needs_packing(self) -> bool:
        product = self.product
        if _stride(self.frame, product.right, product.columns.axis) != 1:
            return True
        if self.is_ragged and not self.code.target.has_cheap_masks:
            return True
        step = abs(_stride(self.frame, product.right, product.depth.axis))
        is_spread = step * self.depth_block * self.dtype.itemsize > L1_BYTES
        return is_spread and step > self.panels.columns

    def run(self, origin: Point) -> None:
        product, zero = self.product, Coordinate(self.code.index(0))
        for axis in product.rows.merged + product.columns.merged + product.depth.merged:
            origin = origin.at(axis, zero)
        packed_bytes = self.depth_block * self.row_bytes * self.needs_packing()
        with (
            self.frame.scratch(self.sum_rows * self.row_bytes) as self.sums,
            self.frame.scratch(packed_bytes) as packed,
        ):
            self.packed = packed if packed_bytes else None
            batch = [loop for loop in product.batch if loop not in self.outer_rows]
            visit(batch, [origin], lambda points: self.matrix(points[0]))

    def matrix(self, point: Point) -> None:
        rows, columns = self.product.rows.span, self.product.columns.span
        across = self.panels.columns

        def row_block(top: Reg) -> None:
            def panel(left: Reg) -> None:
                self.panel(point, rows.block(top, self.row_block), columns.block(left, across))

            self.code.each(0, _at_most(columns, across), across, panel)

        self.code.each(0, _at_most(rows, self.row_block), self.row_block, row_block)

    def panel(self, point: Point, rows: Span, columns: Span) -> None:
        if self.is_upper:
            above = columns.start + columns.length - rows.start
            rows = replace(rows, length=rows.length.min(above), multiple=1)

        def finish(at: Point, sums: Reg) -> None:
            self.finish_panel(at, sums, rows, columns)

        def compute() -> None:
            self.multiply_panel(point, rows, columns)
            self.each_block_of_rows(point, finish)

        if self.is_upper:
            self.code.when(rows.length > 0, compute)
        else:
            compute()

    def each_block_of_rows(self, point: Point, body: Callable[[Point, Reg], None]) -> None:
        """Visit the outer rows, each with its part of the sums."""

        def block(points: list[Point]) -> None:
            number = self.code.index(0)
            for loop in self.outer_rows:
                step = points[0].coordinates[loop.axis].base - loop.span.start
                number = number * loop.span.longest + step
            offset = number * (self.row_block * self.panels.columns)
            body(points[0], advance(self.sums, offset, self.dtype))

        visit(self.outer_rows, [point], block)

    def factor(self, point: Point, term: Load, side: Loop) -> Matrix:
        base, offset, _ = point.address(point.reader.memory(term.array), term.index)
        steps = (_stride(self.frame, term, loop.axis) for loop in (self.product.depth, side))
        return Matrix(advance(base, offset, term.dtype), term.dtype, *steps)

    def multiply_panel(self, point: Point, rows: Span, columns: Span) -> None:
        product, panels, depth = self.product, self.panels, self.product.depth.span
        point = point.at(product.rows.axis, Coordinate(rows.start))
        point = point.at(product.columns.axis, Coordinate(columns.start))

        def depth_blocks(points: list[Point], carries: Carries) -> Carries:
            def block(offset: Reg, carries: Carries) -> Carries:
                part = depth.block(offset, self.depth_block)
                corner = points[0].at(product.depth.axis, Coordinate(part.start))
                right = self.factor(corner, product.right, product.columns)
                edge = columns.length if self.is_ragged else None
                if self.packed is not None:
                    panels.pack(right, self.packed, part.length, columns.length)
                    right, edge = panels.matrix(self.packed), None

                def multiply(corner: Point, sums: Reg) -> None:
                    left = self.factor(corner, product.left, product.rows)
                    panels.multiply(left, right, sums, rows.length, part.length, edge, carries[0])

                self.each_block_of_rows(corner, multiply)
                return [self.code.constant(True, BOOL)]

            length = _at_most(depth, self.depth_block)
            return self.code.loop(0, length, self.depth_block, block, carries)

        nest(product.outer_depth, [point], depth_blocks, [self.code.constant(False, BOOL)])

    def finish_panel(self, point: Point, panel: Reg, rows: Span, columns: Span) -> None:
        """A loop over single vectors, so that a long epilogue is written once."""
        product, masked = self.product, self.code.target.has_cheap_masks
        down = Loop(product.rows.axis, rows)
        across = Loop(product.columns.axis, columns, self.width, always_masked=masked)

        def finish(points: list[Point]) -> None:
            (each,) = points
            row, column = (each.coordinates[loop.axis].base for loop in (down, across))
            sums = advance(panel, (row - rows.start) * self.panels.columns, self.dtype)
            total = load(advance(sums, column - columns.start, self.dtype), self.dtype, self.width)
            self.finish([each], [[total]])

        visit([down, across], [point], finish)


def _at_most(span: Span, block: int) -> Reg | int:
    """The length to step through in blocks: a constant if there is only one, to save the loop."""
    return block if span.longest <= block else span.length


def emit_contraction(kernel: Kernel, product: Contraction, origin: Point, finish: Finish) -> None:
    _Emitter(kernel, origin.reader.frame, product, finish).run(origin)
