"""The loops of a matmul, around its micro-kernel.

    for each block of columns:
        for each block of rows:
            for each block of the depth:
                pack the left factor's block, unless it will do as it lies
                for each strip of the columns:
                    pack the right factor's strip, likewise
                    multiply, into the sums, and prefetch the next strip or the next rows
            run the epilogue on the sums

Unless the left factor is packed, a block is one strip, and a depth of one block is packed before
the rows. With no epilogue the sums are the result.
Factors are read by their strides, so a transpose, slice or window costs no copy of its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lamina.backend.analysis.affine import Axis
from lamina.backend.analysis.extents import least
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.loops import Finish
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.nest import Loops, along, visit
from lamina.backend.emit.point import Point, Reader
from lamina.backend.emit.register import Reg
from lamina.backend.emit.spans import Span
from lamina.backend.kernels.elements import dense_strides
from lamina.backend.kernels.kernel import Store
from lamina.backend.kernels.terms import Load
from lamina.backend.rounding import blocks_in, lanes_for, round_up
from lamina.backend.routines.matmul import narrow, panels
from lamina.backend.routines.matmul.micro_kernels import ENTRY_BYTES, Ahead, Arguments
from lamina.backend.routines.matmul.panels import TRANSPOSED_COLUMNS, Matrix
from lamina.backend.routines.matmul.plan import Plan
from lamina.backend.routines.matmul.prepacked import Prepacked
from lamina.backend.schedule.budgets import PREFETCHED_LINES, TRANSPOSED_ROWS
from lamina.backend.schedule.instances import Instance
from lamina.backend.schedule.matmuls import Blocks, Factor, Strides, even_run
from lamina.backend.schedule.nests import Loop, extent_of, whole_length
from lamina_dialects.lengths import is_static
from lamina_dialects.schedules import Steps
from lamina_dialects.types import BOOL, I64, DType

Place: TypeAlias = Mapping[Axis, Reg]
"""How far some loops are from their starts. The others are at theirs."""


class Array(NamedTuple):
    """Where the loops start in an array, and how they move through it."""

    pointer: Reg
    dtype: DType
    strides: Strides

    def at(self, place: Place) -> Array:
        pointer = self.pointer
        for axis, offset in place.items():
            pointer = advance(pointer, offset * self.strides[axis], self.dtype)
        return self._replace(pointer=pointer)


def _length_of(loops: Loops) -> Reg:
    """Only the first may have a length that is not known until the code runs."""
    return loops[0].span.length * extent_of(loops[1:])


def _offsets(blocks: Blocks[Span], strides: Strides) -> np.ndarray[Any, Any]:
    """Of each point of a block, from its first."""
    offsets = np.arange(blocks.size) * strides[blocks.tiled.axis]
    for loop in blocks.inner:
        offsets = np.add.outer(offsets, np.arange(loop.span.longest) * strides[loop.axis])
    return offsets.ravel()


def _scaled(strides: Strides, factor: int) -> Strides:
    return {axis: stride * factor for axis, stride in strides.items()}


def _dense(blocks: Blocks[Span], unit: int) -> Strides:
    """The strides with which a block's points are `unit` apart."""
    shape = tuple(loop.span.longest for loop in blocks.loops)
    return dict(zip((x.axis for x in blocks.loops), dense_strides(shape, unit), strict=True))


def _block_at(blocks: Blocks[Span], offset: Reg) -> Loops:
    return [replace(blocks.tiled, span=blocks.tiled.span.block(offset, blocks.size)), *blocks.inner]


def emit_matmul(frame: Frame, instance: Instance[Span], steps: Steps, finish: Finish) -> None:
    kernel, has_results = instance.kernel, frame.code.constant(True, BOOL)
    for axis in kernel.parallel:
        if least(axis.extent) == 0:
            has_results &= instance.spans[axis].length > 0
    plan = Plan(instance, steps)
    frame.code.when(has_results, lambda: _Emitter(plan, Reader(frame).origin(), finish).run())


class _Emitter:
    def __init__(self, plan: Plan, origin: Point, finish: Finish) -> None:
        self.plan, self.roles, self.origin, self.finish = plan, plan.roles, origin, finish
        self.code, self.micro, self.kernel = (
            origin.reader.frame.code,
            plan.micro,
            plan.roles.instance.kernel,
        )
        self.left, self.right = self.array(*self.roles.left), self.array(*self.roles.right)
        self.prepacked = plan.prepack and Prepacked(plan.prepack, self.roles, origin)
        self.itemsize, self.transposes = plan.micro.dtype.itemsize, plan.into and not plan.is_direct
        self.steps = self.roles.depth_steps(plan.depth.loops, plan.micro)
        is_by_rows = self.roles.left_pack.axis != self.roles.depth[-1].axis.number
        self.left_is_by_rows = is_by_rows and not plan.transposes_left
        # Then one copy of the right factor serves all the rows.
        self.packs_first = plan.depth.is_single and not plan.packs_left

    def each_place(self, loops: Loops, place: Place, body: Callable[[Place], None]) -> None:
        if not loops:
            return body(place)
        (first, *inner), span = loops, loops[0].span

        def step(offset: Reg) -> None:
            self.each_place(inner, {**place, first.axis: offset}, body)

        self.code.each(0, span.length if span.longest > 1 else 1, 1, step)

    def each_block(
        self, blocks: Blocks[Span], place: Place, body: Callable[[Place, Loops], None]
    ) -> None:
        """Run `body` on the first point of each block, and its loops."""
        span, axis = blocks.tiled.span, blocks.tiled.axis

        def each_start(place: Place) -> None:
            stop = span.length if span.longest > blocks.size else 1
            self.code.each(
                0, stop, blocks.size, lambda at: body({**place, axis: at}, _block_at(blocks, at))
            )

        self.each_place(blocks.outer, place, each_start)

    def number(self, place: Place, loops: Loops) -> Reg:
        """How many points of the loops come before a place."""
        number = self.code.index(0)
        for loop in loops:
            number = number * loop.span.longest + place[loop.axis]
        return number

    def pitch(self, length: int) -> int:
        """The step between rows of scratch memory, such that they do not evict each other."""
        length, model = round_up(length, TRANSPOSED_ROWS), self.code.target.model
        collides = length * self.itemsize % model.far_bytes == 0
        return length + collides * model.line_bytes // self.itemsize

    def point(self, place: Place, loops: Loops) -> Point:
        point = self.origin
        for loop in loops:
            point = along(loop, point, loop.span.start + place.get(loop.axis, 0))
        return point

    def array(self, site: Load | Store, strides: Strides) -> Array:
        roles, dtype = self.roles, site.array.dtype
        ends = {loop.axis: loop.span.length - 1 for loop in roles.backwards}
        point = self.point(ends, [*roles.batch, *roles.rows, roles.columns, *roles.depth])
        base, offset, _ = point.address(point.reader.memory(site.array), site.index)
        return Array(advance(base, offset, dtype), dtype, strides)

    def tables(self, stack: contextlib.ExitStack) -> tuple[Reg, Reg]:
        plan, lane = self.plan, self.micro.lanes[0].itemsize
        rows = depth = _scaled(self.left.strides, lane)
        targets = _dense(plan.rows, plan.padded_columns * self.itemsize)
        if plan.is_direct:
            targets = _scaled(self.roles.result, self.itemsize)
        if plan.packs_left:
            line = self.left_panel.row_step * self.left_panel.dtype.itemsize
            down, along = (lane, line) if self.left_is_by_rows else (line, lane)
            row_table = self.table(plan.rows, [_dense(plan.rows, down), targets], stack)
            return row_table, self.code.table(np.arange(self.steps) * along)
        row_table = self.table(plan.rows, [rows, targets], stack)
        return row_table, row_table if self.micro.dots else self.table(plan.depth, [depth], stack)

    def table(
        self, blocks: Blocks[Span], arrays: Sequence[Strides], stack: contextlib.ExitStack
    ) -> Reg:
        """For each point of a block, its offset in each array. Symbolic ones are found here."""
        if is_static(*(strides[loop.axis] for strides in arrays for loop in blocks.loops)):
            return self.code.table(np.stack([_offsets(blocks, x) for x in arrays], axis=1))
        nbytes = blocks.longest * len(arrays) * I64.itemsize
        table = stack.enter_context(self.origin.reader.frame.scratch(nbytes))
        loops = _block_at(blocks, self.code.index(0))

        def fill(place: Place) -> None:
            entry = advance(table, self.number(place, loops) * len(arrays), I64)
            for number, strides in enumerate(arrays):
                offset = sum((at * strides[axis] for axis, at in place.items()), self.code.index(0))
                store(offset, advance(entry, number, I64))

        self.each_place(loops, {}, fill)
        return table

    def each_depth_block(self, corner: Place, body: Callable[[Place, Loops], None]) -> None:
        """A depth that turns out to be empty has one empty block, which clears the sums."""
        blocks, spans = self.plan.depth, self.roles.instance.spans
        doubtful = [spans[x].length for x in self.kernel.reduced if least(x.extent) == 0]
        if not doubtful:
            return self.each_block(blocks, corner, body)
        is_empty = functools.reduce(Reg.min, doubtful).eq(0)

        def once_if_empty(loop: Loop[Span]) -> Loop[Span]:
            return replace(
                loop, span=replace(loop.span, length=is_empty.select(1, loop.span.length))
            )

        def cut(place: Place, depth: Loops) -> None:
            first, *inner = depth
            span = replace(first.span, length=is_empty.select(0, first.span.length))
            body(place, [replace(first, span=span), *inner])

        outer, tiled = list(map(once_if_empty, blocks.outer)), once_if_empty(blocks.tiled)
        self.each_block(replace(blocks, outer=outer, tiled=tiled), corner, cut)

    def run(self) -> None:
        plan, micro, scratch = self.plan, self.micro, self.origin.reader.frame.scratch
        lines, length = self.steps, plan.strip
        if micro.dots:
            lines, length = length, round_up(lines, micro.width)
        rows, columns = plan.rows.longest, plan.padded_columns
        left_lines, left_length = (self.steps, rows) if self.left_is_by_rows else (rows, self.steps)
        # Copies and epilogues take whole vectors, and a transposition writes whole blocks.
        left_length = self.pitch(round_up(left_length, micro.width) + micro.width)
        length, height = self.pitch(length), self.pitch(rows)
        sizes = [
            (left_lines + TRANSPOSED_COLUMNS * plan.transposes_left)
            * left_length
            * plan.packs_left,
            (lines + TRANSPOSED_COLUMNS) * length * plan.packs_right,
            (rows * columns + micro.width) * (not plan.is_direct),
            ((columns + TRANSPOSED_COLUMNS) * height + micro.width) * bool(self.transposes),
        ]
        with contextlib.ExitStack() as stack:
            left, right, sums, flipped = (
                stack.enter_context(scratch(size * self.itemsize)) for size in sizes
            )
            self.left_panel = Matrix(left, micro.left_dtype, left_length * micro.group)
            self.panel = Matrix(right, micro.right_dtype, length * micro.group)
            self.sums = Matrix(sums, micro.dtype, columns)
            self.flipped = Matrix(flipped, micro.dtype, height)
            self.row_table, self.depth_table = self.tables(stack)
            self.each_place(
                self.roles.batch, {}, lambda at: self.each_block(plan.columns, at, self.all_rows)
            )

    def all_rows(self, place: Place, loops: Loops) -> None:
        """One block of columns, in all the rows."""
        plan, (columns,) = self.plan, loops
        if plan.packs_right and self.packs_first:
            self.pack_right(place, _block_at(plan.depth, self.code.index(0)), columns)

        def above_diagonal(place: Place, rows: Loops) -> None:
            (down,), end = rows, columns.span.start + columns.span.length
            length = down.span.length.min(end - down.span.start)
            rows = [replace(down, span=replace(down.span, length=length, multiple=1))]
            self.code.when(length > 0, lambda: self.one_block(place, rows, columns))

        if self.kernel.upper_triangle and plan.rows.tiled.axis is self.kernel.parallel[0]:
            self.each_block(plan.rows, place, above_diagonal)
        else:
            self.each_block(
                plan.rows, place, lambda place, rows: self.one_block(place, rows, columns)
            )

    def one_block(self, corner: Place, rows: Loops, columns: Loop[Span]) -> None:
        plan, roles, code, target = self.plan, self.roles, self.code, self.sums.pointer
        if plan.is_direct:
            target = self.array(self.kernel.epilogue[0], roles.result).at(corner).pointer

        def strips(place: Place, depth: Loops) -> None:
            exponent = self.pack_left(place, rows, depth) if plan.packs_left else None

            def one_strip(first: Reg) -> None:
                strip = replace(columns, span=columns.span.block(first, plan.strip))
                start = {**place, columns.axis: place[columns.axis] + first}
                is_last = first + plan.strip >= columns.span.length
                ahead = self.ahead(start, rows, first, is_last) if plan.prefetches_strip else None
                sums = advance(target, first, self.micro.dtype)
                self.multiply(start, (rows, depth, strip), sums, ahead, exponent)

            stop = columns.span.length if plan.strip < plan.padded_columns else 1
            code.each(0, stop, plan.strip, one_strip)

        self.origin.reader.frame.unless_stopped(lambda: self.each_depth_block(corner, strips))
        if not plan.is_direct:
            self.run_epilogue(self.point(corner, [*roles.batch, *plan.rows.outer]), rows, columns)

    def multiply(
        self,
        place: Place,
        loops: tuple[Loops, Loops, Loop[Span]],
        target: Reg,
        ahead: Ahead | None,
        least_left: Reg | None,
    ) -> None:
        plan, micro, code, (rows, depth, columns) = self.plan, self.micro, self.code, loops
        if plan.packs_right and not self.packs_first:
            self.pack_right(place, depth, columns)
        right, step, steps = self.panel.pointer, self.panel.row_step, self.steps_through(depth)
        if not plan.packs_right:
            lines = columns if micro.dots else depth[-1]
            right, step = self.right.at(place).pointer, self.right.strides[lines.axis]
        down = step = step * micro.right_dtype.itemsize
        if self.prepacked:
            right, layout = self.prepacked.at(place), self.prepacked.step
            down, step = layout.row_bytes, layout.panel_bytes
        may_underflow = None
        if least_left is not None:
            exponent = (
                self.prepacked.least_exponent(place, columns.span.length)
                if self.prepacked
                else narrow.least_exponent(self.panel, steps, code.index(plan.strip * micro.group))
            )
            may_underflow = narrow.may_underflow(least_left, exponent)
        offsets = [place[loop.axis] for loop in self.roles.depth if loop.axis in place]
        arguments = Arguments(
            left=self.left_panel.pointer if plan.packs_left else self.left.at(place).pointer,
            right=right,
            target=target,
            row_table=self.row_table,
            rows=_length_of(rows),
            columns=columns.span.length,
            depth=steps,
            depth_table=self.depth_table,
            right_step=code.index(step),
            adds=sum(offsets, code.index(0)) > 0,
            keeps_zeros=code.constant(plan.keeps_zeros, BOOL),
        )
        if plan.steps_ahead:
            ahead = Ahead.of_each_load(arguments, code.index(down * plan.steps_ahead))
        if not plan.prefetches_left:
            return micro.multiply(arguments, plan.features, ahead, may_underflow)

        def some_rows(top: Reg) -> None:
            table, count = advance(self.row_table, top * ENTRY_BYTES), arguments.rows - top
            part = arguments._replace(row_table=table, rows=count.min(micro.height))
            following = self.rows_ahead(arguments.left, top + micro.height)
            micro.multiply(part, plan.features, following, may_underflow)

        code.each(0, arguments.rows, micro.height, some_rows)

    def steps_through(self, depth: Loops) -> Reg:
        """Of the micro-kernel, in one block."""
        group, run = self.micro.group, self.roles.depth_run(depth, self.roles.right, self.micro)
        if group == 1:
            return _length_of(depth)
        if run == len(depth):
            return (_length_of(depth) + (group - 1)) / group
        return _length_of(depth[:-run]) * blocks_in(extent_of(depth[-run:]), group)

    def ahead(self, place: Place, rows: Loops, first: Reg, is_last: Reg) -> Ahead:
        """The strip that follows one which starts `first` columns into its block."""
        plan, micro, code, right = self.plan, self.micro, self.code, self.right
        columns, depth, line = (
            self.roles.columns.axis,
            plan.depth.tiled,
            code.target.model.line_bytes,
        )
        deeper, span = place[depth.axis] + plan.depth.size, self.roles.columns.span
        # Past the last column there is nothing, but the next tile of the depth may well come next.
        is_over = span.start + place[columns] + plan.strip >= whole_length(self.roles.columns)
        goes_deeper = is_last & ((deeper < depth.span.length) | is_over)
        following = {
            columns: place[columns] + goes_deeper.select(-first, plan.strip),
            depth.axis: goes_deeper.select(deeper, is_last.select(0, place[depth.axis])),
        }
        sides = [(columns, plan.strip), (self.roles.depth[-1].axis, plan.depth.longest)]
        (_, length), (apart, runs) = sides if right.strides[columns] == 1 else sides[::-1]
        run, stride = length * right.dtype.itemsize, right.strides[apart] * right.dtype.itemsize
        start = right.at({**place, **following}).pointer
        if self.prepacked:
            layout, start = self.prepacked.step, self.prepacked.at({**place, **following})
            run, stride = self.steps * layout.row_bytes, layout.panel_bytes
            runs = plan.strip // layout.width
        if run == stride:
            run, stride, runs = run * runs, run * runs, 1
        # Prefetches are spread over the rows, and a symbolic length may give far fewer than fit.
        is_open = not is_static(*map(whole_length, self.roles.rows))
        count = _length_of(rows).max(1) if is_open else code.index(plan.rows.longest)
        blocks = (count + (micro.height - 1)) / micro.height * (plan.strip // micro.columns)
        # A run that is not aligned shares its first line with the strip before it.
        return self.paced(advance(start, line - 1), run, stride, runs, blocks)

    def rows_ahead(self, left: Reg, top: Reg) -> Ahead:
        """What a micro-kernel reads of the left factor's block, from the row `top` on."""
        plan, micro, line = self.plan, self.micro, self.code.target.model.line_bytes
        lane, strides = micro.lanes[0].itemsize, self.left.strides
        down, along = (strides[x[-1].axis] * lane for x in (self.roles.rows, self.roles.depth))
        if plan.packs_left:
            pitch = self.left_panel.row_step * self.left_panel.dtype.itemsize
            down, along = (lane, pitch) if self.left_is_by_rows else (pitch, lane)
        start, blocks = advance(left, top * down), self.code.index(plan.strip // micro.columns)
        if along == lane:
            return self.paced(start, self.steps * lane + line, down, micro.height, blocks)
        return self.paced(advance(start, line), line, along, self.steps, blocks)

    def paced(self, start: Reg, run: int, stride: int, runs: int, blocks: Reg) -> Ahead:
        """Spread the prefetching of some runs of bytes over so many blocks of sums."""
        code, line = self.code, self.code.target.model.line_bytes
        unit = self.micro.width if self.micro.dots else 1
        steps, lines = blocks_in(self.steps, unit), blocks_in(run, line)
        period = blocks * (steps * PREFETCHED_LINES) / (runs * lines)
        period = period.max(PREFETCHED_LINES).min(steps)
        periods = blocks * ((period + (steps - 1)) / period)
        pieces = (periods / runs).max(1)
        piece = (pieces + (lines - 1)) / pieces * line
        pace = period * unit, piece, (periods + (runs - 1)) / periods
        return Ahead(start, code.index(run), code.index(stride), *pace)

    def each_run(
        self, depth: Loops, factor: Factor, body: Callable[[Place, Loops, Reg], None]
    ) -> None:
        """Run `body` on each part of a block that is packed as one, and the steps before it."""
        split = len(depth) - self.roles.depth_run(depth, factor, self.micro)
        outer, run = depth[:split], depth[split:]
        steps = blocks_in(extent_of(run), self.micro.group)
        self.each_place(outer, {}, lambda at: body(at, run, self.number(at, outer) * steps))

    def pack_right(self, corner: Place, depth: Loops, columns: Loop[Span]) -> None:
        right, micro, panel = self.right.at(corner), self.micro, self.panel
        count, padded = columns.span.length, self.code.index(micro.columns)
        if self.plan.strip > micro.columns:
            padded *= (count + (micro.columns - 1)) / micro.columns

        def one_run(place: Place, run: Loops, first: Reg) -> None:
            down, across = right.strides[run[-1].axis], right.strides[columns.axis]
            target, length = panel.at(first, 0), _length_of(run)
            by_depth = Matrix(right.at(place).pointer, right.dtype, down, across)
            if micro.dots and down == 1:
                panels.copy(by_depth.transposed, target, count, length, length, micro.width)
            elif micro.dots:
                panels.transpose(by_depth, target, length, count, length)
            elif down == 1 and across != 1:
                panels.transpose(by_depth.transposed, target, count, length, padded, micro.group)
            else:
                panels.copy(by_depth, target, length, count, padded, micro.width, micro.group)

        self.each_run(depth, self.roles.right, one_run)

    def pack_left(self, corner: Place, rows: Loops, depth: Loops) -> Reg | None:
        """Gives the block's least exponent, if the micro-kernel flushes subnormals."""
        left, panel, width, group = (
            self.left.at(corner),
            self.left_panel,
            self.micro.width,
            self.micro.group,
        )
        split = len(rows) - even_run(rows, left.strides)
        outer, count = rows[:split], _length_of(rows[split:])
        down, along = left.strides[rows[-1].axis], left.strides[depth[-1].axis]

        def some_rows(above: Place) -> None:
            top = self.number(above, outer) * extent_of(rows[split:])

            def one_run(place: Place, run: Loops, first: Reg) -> None:
                source = Matrix(left.at({**above, **place}).pointer, left.dtype, down, along)
                length = _length_of(run)
                if self.left_is_by_rows:
                    target = panel.at(first, top * group)
                    panels.copy(source.transposed, target, length, count, count, width, group)
                elif self.plan.transposes_left:
                    panels.transpose(source.transposed, panel.at(top, first), length, count, length)
                else:
                    target = panel.at(top, first * group)
                    panels.copy(source, target, count, length, length, width * group)

            self.each_run(depth, self.roles.left, one_run)

        self.each_place(outer, {}, some_rows)
        if not self.micro.flushes:
            return None
        sides = [_length_of(rows), self.steps_through(depth)]
        lines, length = sides[::-1] if self.left_is_by_rows else sides
        return narrow.least_exponent(panel, lines, length * group)

    def run_epilogue(self, point: Point, rows: Loops, columns: Loop[Span]) -> None:
        """A loop over single vectors, so that a long epilogue is written once."""
        sums, outer, inner = self.sums, list(rows), [columns]
        if self.transposes:
            count = _length_of(rows)
            panels.transpose(sums, self.flipped, count, columns.span.length, count)
            sums, outer, inner = self.flipped, inner, outer
        *loops, last = *outer, *inner
        width = lanes_for(last.span.longest, self.micro.width)
        loops.append(
            replace(
                last,
                width=width,
                tail="predicated" if self.code.target.has_cheap_masks else "masked",
            )
        )

        def finish(points: list[Point]) -> None:
            (each,) = points
            place = {x.axis: each.coordinates[x.axis].base - x.span.start for x in loops}
            at = advance(sums.pointer, self.number(place, outer) * sums.row_step, sums.dtype)
            at = advance(at, self.number(place, inner), sums.dtype)
            self.finish([each], [[load(at, sums.dtype, width)]])

        visit(loops, [point], finish)
