"""Emits a `tiles` op as tasks for the pool, each of which has a share of the tiles."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from lamina.backend.analysis.affine import Affine
from lamina.backend.analysis.extents import least
from lamina.backend.analysis.loops import LOOPS, Loop
from lamina.backend.emit.blocks import put
from lamina.backend.emit.control import run_lanes
from lamina.backend.emit.frame import Frame, LoopTile
from lamina.backend.emit.lengths import power_within
from lamina.backend.emit.partials import Partials
from lamina.backend.emit.register import Reg
from lamina.backend.emit.spans import Span
from lamina.backend.emit.storage import Memory
from lamina.backend.emit.tiles import Tiles
from lamina.backend.kernels.kernel import Kernel
from lamina.backend.kernels.places import place_of
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.top_k import TopK
from lamina.backend.schedule.analyses import with_inner_ops
from lamina.backend.schedule.legality import allow, one_of, require
from lamina.backend.schedule.tiles import tile_extents
from lamina_dialects.annotations import INPUT, NOT_TILED
from lamina_dialects.ir import Op
from lamina_dialects.schedules import Outline, Overlap, Split
from lamina_dialects.types import I64


def emit_tiles(frame: Frame, op: Op, results: list[Memory]) -> None:
    with contextlib.ExitStack() as scratch:
        tiles = _Tasks(frame, op, results, scratch)
        frame.share(tiles.count, tiles.task)
        frame.unless_stopped(tiles.finish)


class _Tasks(Tiles):
    def __init__(
        self, frame: Frame, op: Op, results: Sequence[Memory], scratch: contextlib.ExitStack
    ) -> None:
        super().__init__(frame, op, results, scratch)
        self.top_ks = {
            op: TopK(frame, op, op.annotations.tiled, self.tasks, scratch)
            for op in self.body.ops
            if op.name == "top_k"
        }
        # A loop on an axis that turns out to be empty still makes its steps, in one empty tile.
        self.may_be_empty = self.body.ops[0].name in LOOPS and least(self.extents[0]) == 0
        require(op.annotations.share_unit or not self.may_be_empty, "it needs a share_unit")
        most = op.annotations.most_tasks
        require(not most or not (self.partials or self.top_ks), "partial results fix the tasks")
        if most and frame.has_threads:
            threads = frame.read("threads", I64)
            self.count = ((self.count + threads - 1) / threads * threads).min(most)
        if fewest := op.annotations.fewest_tasks:
            from lamina.backend.emit.cpu.merging import parts_for_indices

            (member, kernel), *others = self.kernels.items()
            require(kernel.scatter and not others, "only a lone scatter has fewest_tasks")
            along = kernel.axes[member.annotations.tiled[0]]
            self.count = parts_for_indices(frame, kernel, along, fewest, self.tasks)
        # A lone task has no scratch of a worker's, so it must stay known to be alone.
        if self.tasks > 1 and (filled := op.attributes.get("filled")) is not None:
            unit = op.annotations.share_unit
            pieces = blocks_in(self.extents[0], unit) if unit else math.prod(self.counts)
            wanted = power_within(frame.code.index(filled))
            self.count = self.count.min(wanted).min(frame.code.index(pieces).max(1))
        self.cuts = self.cut_tiles() if op.annotations.share_unit and len(self.sizes) > 1 else []
        allow(op.annotations.schedule, Overlap | Outline, "tiles")
        if step := one_of(op.annotations.schedule, Overlap):
            self.overlap(step)

    def kind_of(self, kernel: Kernel, split: Split) -> type[Partials]:
        if not split.chunk:
            return Partials
        from lamina.backend.emit.cpu.merging import ChunkedPartials, WindowedPartials

        return WindowedPartials if kernel.scatter else ChunkedPartials

    def cut_tiles(self) -> list[Reg]:
        """The pieces of a tile along each axis. Each piece is a task, of which threads want three.

        One for each thread will do, if that comes out even.
        """
        code, unit, tiles = self.frame.code, self.op.annotations.share_unit, math.prod(self.counts)
        require(not self.partials and not self.top_ks, "partial results fix the tiles")
        threads = self.frame.read("threads", I64) if self.frame.has_threads else code.index(1)
        is_even = (threads % tiles).eq(0) | (code.index(tiles) % threads).eq(0)
        wanted, cuts = (is_even.select(threads, 3 * threads) + (tiles - 1)) / tiles, []
        for size in self.sizes:
            cuts.append(wanted.min(blocks_in(size, unit)))
            wanted = (wanted + cuts[-1] - 1) / cuts[-1]
        self.count = math.prod(cuts, start=code.index(tiles))
        return cuts

    def piece(self, number: Reg) -> list[Span]:
        unit, places = self.op.annotations.share_unit, []
        for cuts in self.cuts:
            places.append(number % cuts)
            number /= cuts
        spans = []
        for whole, side, place, cuts in zip(
            self.spans(number), tile_extents(self.op), places, self.cuts, strict=True
        ):
            units = (whole.length + (unit - 1)) / unit
            first, end = (bound * units / cuts * unit for bound in (place, place + 1))
            start, length = whole.start + first, end.min(whole.length) - first
            spans.append(
                replace(whole, start=start, length=length, multiple=side.multiple, grid=side.grid)
            )
        return spans

    def overlap(self, step: Overlap) -> None:
        members, arrays = self.body.ops, self.op.inputs() + self.body.results
        is_kernel = step.member < len(members) and members[step.member] in self.kernels
        require(is_kernel, "the member must be a kernel", step)
        kernel = self.kernels[members[step.member]]
        shape, here = tuple(axis.extent for axis in kernel.axes), tuple(map(Affine.of, kernel.axes))
        alike = {number for number, array in enumerate(arrays) if array.shape == shape}
        require(alike >= {*step.following, *step.current}, f"its arrays are among {alike}", step)
        following = (here[0].shifted(self.sizes[0]), *here[1:])
        kernel.ahead = [(arrays[number], following) for number in step.following]
        kernel.ahead += [(arrays[number], here) for number in step.current]

    def finish(self) -> None:
        for top_k in self.top_ks.values():
            top_k.finish(self.frame, self.whole)
        super().finish()

    def task(self, frame: Frame, number: Reg) -> None:
        code, unit, total = frame.code, self.op.annotations.share_unit, math.prod(self.counts)
        frame.held.update(self.whole)
        for partials in self.partials.values():
            partials.enter(frame, number)
            partials.clear(frame)

        def run(spans: list[Span]) -> None:
            frame.unless_stopped(lambda: self.tile(frame, spans))

        if self.cuts:
            spans = self.piece(number)
            lengths = functools.reduce(Reg.min, (span.length for span in spans))
            code.when(lengths > 0, lambda: run(spans))
            return
        if not unit:
            first, last = (bound * total / self.count for bound in (number, number + 1))
            if self.count.constant == 1:
                first, last = code.index(0), code.index(total)
            code.each(first, last, 1, lambda tile: run(self.spans(tile)))
            return
        # The task has an even part of the one axis that is tiled, and its own tiles of that.
        (extent,), (side,), units = (
            self.extents,
            tile_extents(self.op),
            blocks_in(self.extents[0], unit),
        )
        first, end = (bound * units / self.count * unit for bound in (number, number + 1))
        end, size = end.min(extent), side.longest

        def one_tile(start: Reg) -> None:
            length = (end - start).min(size)
            run(
                [
                    Span(
                        start,
                        length,
                        (0, extent - 1),
                        longest=size,
                        multiple=side.multiple,
                        grid=side.grid,
                    )
                ]
            )

        code.each(first, end.max(1) if self.may_be_empty else end, size, one_tile)

    def member(self, frame: Frame, op: Op, results: list[Memory], spans: list[Span]) -> None:
        if op.name == "lanes":
            run_lanes(frame, op, results, spans[0])
        elif op.name in LOOPS:
            self.loop(frame, op, results, spans[0])
        elif op.name == "top_k":
            self.top_ks[op].run(frame, results, dict(zip(op.annotations.tiled, spans, strict=True)))
        else:
            super().member(frame, op, results, spans)

    def loop(self, frame: Frame, op: Op, results: Sequence[Memory], span: Span) -> None:
        """All the steps of a loop, for one tile of its arrays."""
        tiled_axes = {
            value.shape: axis
            for each in reversed(with_inner_ops(op))
            for value, (axis,) in zip(each.results, each.annotations.tiled_results, strict=False)
        }
        pairs = zip(op.results, results, strict=True)
        places = [None if tiled_axes[x.shape] == NOT_TILED else memory for x, memory in pairs]
        inner = replace(frame, tile=LoopTile(span, tiled_axes))
        for number, (start, place) in enumerate(zip(Loop(op).starts, places, strict=True)):
            if place and place_of(self.op, "buffers", number).kind != INPUT:
                put(inner, frame.memory(start), place, start.type)
        finals = inner.emit(op, places)
        if None in places:  # Every tile has found the same tiny results.
            frame.code.when(span.start.eq(0), lambda: frame.store_tiny(finals, results))
