"""Matrix products: a block of the result stays in registers while both factors stream past.

    for each panel of columns:
        for each block of the depth:
            pack the panel of the right factor, unless it is in cache as it lies
            for each block of rows:  add its products to the panel of sums
        run the epilogue on the panel of sums

Factors are read through their terms, so views of any kind cost no copy of their own.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from dataclasses import dataclass, replace

from lamina.codegen.code import Carries
from lamina.codegen.cpu.accumulators import Accumulator, multiply_add
from lamina.codegen.cpu.frame import Frame
from lamina.codegen.cpu.loops import Finish
from lamina.codegen.cpu.nest import Loop, Span, Spans, lane_mask, nest, visit
from lamina.codegen.cpu.point import Coordinate, Point
from lamina.codegen.cpu.schedule import (
    SHUFFLED_ACCESS,
    TRANSPOSE_BLOCK,
    access,
    accesses,
    merged_loops,
    vector_width,
)
from lamina.codegen.kernels.kernel import Kernel
from lamina.codegen.kernels.sizes import SHORT_AXIS
from lamina.codegen.kernels.terms import Axis, Load, Term
from lamina.codegen.memory import advance, load, prefetch, store
from lamina.codegen.register import Reg

PANEL_BYTES = 64 << 10  # Of the packed factor. The sums take up to four times as much.
L1_BYTES = 32 << 10
FAR_STEP_BYTES = 1024
STEPS_AHEAD = 8
BUSY_ACCUMULATORS = 8  # Two FMA units, each four cycles deep.
SMALL_PRODUCT = 1 << 20  # Multiplications. Below this, a larger block only slows the compile.


@dataclass(frozen=True)
class Contraction:
    """The loops of a product: `left` is constant along `columns`, and `right` along `rows`."""

    left: Term
    right: Term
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
    *outer_depth, depth = sorted(
        (loop for loop in loops if loop.axis in kernel.reduced), key=lambda loop: loop.span.longest
    )
    parallel = [loop for loop in loops if loop.axis not in kernel.reduced]
    long = [loop for loop in parallel if loop.span.longest > SHORT_AXIS]
    widest, found = vector_width(kernel, frame.code.target), []
    for left, right in itertools.permutations(kernel.reductions[0].terms):
        for rows, columns in itertools.permutations(long, 2):
            if not left.axes & columns.axis.axes and not right.axes & rows.axis.axes:
                batch = [loop for loop in parallel if loop is not rows and loop is not columns]
                width = min(widest, 1 << (columns.span.longest - 1).bit_length())
                found.append(
                    Contraction(left, right, rows, columns, depth, batch, outer_depth, width)
                )
    return min(found, key=lambda product: _cost(kernel, frame, product), default=None)


def _stride(frame: Frame, term: Term, axis: Axis) -> int | None:
    return (
        access(frame, term.array, term.index).strides.get(axis) if isinstance(term, Load) else None
    )


def _cost(kernel: Kernel, frame: Frame, product: Contraction) -> float:
    """Cycles for each multiplication."""
    columns, rows, depth = (
        loop.span.longest for loop in (product.columns, product.rows, product.depth)
    )
    axis = product.columns.axis
    packing = 1 if _stride(frame, product.right, axis) == 1 else SHUFFLED_ACCESS
    is_dense = all(access(frame, s.array, s.index).strides.get(axis) == 1 for s in kernel.epilogue)
    storing = 2 if is_dense else 2 * product.width
    return -(-columns // product.width) / columns * (0.5 + packing / rows + storing / depth)


def _register_block(product: Contraction, registers: int) -> tuple[int, int]:
    """Rows and vectors of columns. A core does two FMAs and two loads in a cycle."""
    rows, columns = product.rows.span.longest, -(-product.columns.span.longest // product.width)
    work = math.prod(loop.axis.extent for loop in (product.rows, product.columns, product.depth))
    most = registers if work > SMALL_PRODUCT else BUSY_ACCUMULATORS + 4

    def cycles(block: tuple[int, int]) -> float:
        height, vectors = block
        step = max(height * vectors, BUSY_ACCUMULATORS) + 0.3 * (height + vectors)
        return -(-rows // height) * -(-columns // vectors) * step

    blocks = itertools.product(range(2, 9), range(1, 5))
    return min(
        ((h, v) for h, v in blocks if h * v <= most and h * v + v + 1 <= registers), key=cycles
    )


class _Emitter:
    def __init__(self, kernel: Kernel, frame: Frame, product: Contraction, finish: Finish) -> None:
        self.code, self.frame, self.product, self.finish = frame.code, frame, product, finish
        self.accumulator = Accumulator(kernel.reductions[0])
        self.dtype, self.width = product.left.dtype, product.width
        self.height, self.vectors = _register_block(product, self.code.target.vector_registers)
        self.panel = self.vectors * self.width
        most = PANEL_BYTES // (self.panel * self.dtype.itemsize)
        self.depth_block = _even_block(product.depth.span.longest, most, TRANSPOSE_BLOCK)
        self.row_block = _even_block(product.rows.span.longest, 4 * most, self.height)
        self.is_one_pass = (
            not product.outer_depth and self.depth_block >= product.depth.span.longest
        )

    def needs_packing(self) -> bool:
        product = self.product
        if _stride(self.frame, product.right, product.columns.axis) != 1:
            return True
        step = abs(_stride(self.frame, product.right, product.depth.axis) or 0)
        spread = step * min(self.depth_block, product.depth.span.longest) * self.dtype.itemsize
        is_ragged = product.columns.span.multiple % self.panel != 0
        if is_ragged and not self.code.target.has_cheap_masks:
            return True
        is_reused = product.rows.span.longest > 2 * self.height
        return is_reused and step > self.panel and spread > L1_BYTES

    def run(self, origin: Point) -> None:
        product, row_bytes = self.product, self.panel * self.dtype.itemsize
        zero = Coordinate(self.code.index(0))
        for axis in product.rows.merged + product.columns.merged + product.depth.merged:
            origin = origin.at(axis, zero)
        with contextlib.ExitStack() as stack:
            self.sums = stack.enter_context(self.frame.scratch(self.row_block * row_bytes))
            self.packed = None
            if self.needs_packing():
                self.packed = stack.enter_context(self.frame.scratch(self.depth_block * row_bytes))
            visit(product.batch, [origin], lambda points: self.matrix(points[0]))

    def matrix(self, point: Point) -> None:
        rows, columns = self.product.rows.span, self.product.columns.span

        def row_block(top: Reg) -> None:
            def panel(left: Reg) -> None:
                spans = rows.block(top, self.row_block), columns.block(left, self.panel)
                self.multiply_panel(point, *spans)
                self.finish_panel(point, *spans)

            self.code.each(0, columns.length, self.panel, panel)

        self.code.each(0, rows.length, self.row_block, row_block)

    def slot(self, buffer: Reg, row: Reg, offset: int) -> Reg:
        return advance(advance(buffer, row * self.panel, self.dtype), offset, self.dtype)

    def along_columns(self, point: Point, columns: Span) -> list[Point]:
        """The vectors of a panel. Those past the matrix's edge are masked."""
        points = []
        for offset in range(0, self.panel, self.width):
            mask = lane_mask(columns.length - offset, self.width)
            at = Coordinate(columns.start, offset)
            points.append(point.at(self.product.columns.axis, at, None, self.width, mask))
        return points

    def multiply_panel(self, point: Point, rows: Span, columns: Span) -> None:
        code, depth = self.code, self.product.depth.span

        def depth_blocks(points: list[Point], carries: Carries) -> Carries:
            def block(offset: Reg, carries: Carries) -> Carries:
                part = depth.block(offset, self.depth_block)
                if self.packed is not None:
                    self.pack(self.packed, points[0], part, columns)

                def row_block(top: Reg) -> None:
                    sums = self.multiply_block(points[0], rows, top, part, columns)
                    self.add_to_panel(sums, top, carries[0].eq(0))

                code.each(0, rows.length, self.height, row_block)
                return [carries[0] + 1]

            return code.loop(0, depth.length, self.depth_block, block, carries)

        nest(self.product.outer_depth, [point], depth_blocks, [code.index(0)])

    def pack(self, packed: Reg, point: Point, depth: Span, columns: Span) -> None:
        product = self.product
        is_transposed = _stride(self.frame, product.right, product.depth.axis) == 1
        along_depth = Loop(
            product.depth.axis, depth, copies=TRANSPOSE_BLOCK if is_transposed else 1
        )
        across = Loop(product.columns.axis, columns, self.width)

        def copy(points: list[Point]) -> None:
            for each in points:
                step, column = (each.coordinates[loop.axis] for loop in (along_depth, across))
                row = self.slot(packed, step.base - depth.start, step.offset * self.panel)
                value = each.value(product.right).splat(self.width)
                self.fetch_ahead(each, product.right)
                store(value, advance(row, column.base - columns.start + column.offset, self.dtype))

        if is_transposed:
            visit([across, along_depth], [point], copy)
        else:
            visit(
                [along_depth], [point], lambda points: copy(self.along_columns(points[0], columns))
            )

    def fetch_ahead(self, point: Point, factor: Term) -> None:
        """The processor's own prefetching does not follow steps that cross pages."""
        step = _stride(self.frame, factor, self.product.depth.axis) or 0
        is_far = abs(step) * self.dtype.itemsize >= FAR_STEP_BYTES
        if isinstance(factor, Load) and is_far and factor.array.type.nbytes > PANEL_BYTES:
            base, offset, _ = point.address(point.reader.memory(factor.array), factor.index)
            prefetch(advance(base, offset + STEPS_AHEAD * step, self.dtype))

    def multiply_block(
        self, point: Point, rows: Span, top: Reg, depth: Span, columns: Span
    ) -> Carries:
        product, code = self.product, self.code
        # Rows past the edge repeat the last one. Their sums are never read.
        is_ragged = rows.multiple % self.height != 0
        places = [
            Coordinate(rows.start + (top + row).min(rows.length - 1))
            if is_ragged and row
            else Coordinate(rows.start + top, row)
            for row in range(self.height)
        ]

        def step(offset: Reg, sums: Carries) -> Carries:
            here = point.at(product.depth.axis, Coordinate(depth.start + offset))
            if self.packed is None:
                right = [each.value(product.right) for each in self.along_columns(here, columns)]
            else:
                starts = range(0, self.panel, self.width)
                right = [
                    load(self.slot(self.packed, offset, at), self.dtype, self.width)
                    for at in starts
                ]
            results: list[Reg] = []
            self.fetch_ahead(here.at(product.rows.axis, places[-1]), product.left)
            for place in places:
                left = here.at(product.rows.axis, place).value(product.left)
                for vector in right:
                    results.append(multiply_add(left, vector, sums[len(results)]))
            return results

        zeros = [code.constant(0, self.dtype, self.width)] * (self.height * self.vectors)
        return code.loop(0, depth.length, 1, step, zeros)

    def add_to_panel(self, sums: Carries, top: Reg, is_first: Reg) -> None:
        for number, vector in enumerate(sums):
            slot = self.slot(self.sums, top, number * self.width)
            if not self.is_one_pass:
                vector = vector + load(slot, self.dtype, self.width, ~is_first)
            store(vector, slot)

    def finish_panel(self, point: Point, rows: Span, columns: Span) -> None:
        """A loop over single vectors, so that a long epilogue is written once."""
        product, masked = self.product, self.code.target.has_cheap_masks
        down = Loop(product.rows.axis, rows)
        across = Loop(product.columns.axis, columns, self.width, always_masked=masked)

        def finish(points: list[Point]) -> None:
            (each,) = points
            row, column = (each.coordinates[loop.axis] for loop in (down, across))
            slot = self.slot(self.sums, row.base - rows.start, 0)
            total = load(
                advance(slot, column.base - columns.start, self.dtype), self.dtype, self.width
            )
            if self.accumulator.reduction.combine == "dot_keeping_zeros":
                spoilt = each.active(total.ne(total))
                assert spoilt is not None
                (total,) = self.code.branch(
                    spoilt.any(), lambda: self.carefully(each), lambda: [total]
                )
            self.finish([each], [[total]])

        visit([down, across], [point], finish)

    def carefully(self, point: Point) -> Carries:
        """Only a NaN can come of a zero factor, so only then is the product taken again."""
        terms, product = self.accumulator.reduction.terms, self.product

        def step(points: list[Point], state: Carries) -> Carries:
            return self.accumulator.step(state, [points[0].value(term) for term in terms])

        loops = [*product.outer_depth, replace(product.depth, merged=())]
        return nest(loops, [point], step, [self.code.constant(0, self.dtype, self.width)])


def _even_block(length: int, most: int, multiple: int) -> int:
    """A multiple that cuts `length` into blocks of about one size, none much above `most`."""
    size = -(-length // -(-length // most))
    return size + -size % multiple


def emit_contraction(kernel: Kernel, product: Contraction, origin: Point, finish: Finish) -> None:
    _Emitter(kernel, origin.reader.frame, product, finish).run(origin)
