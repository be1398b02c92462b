"""Emits a `Split` whose parts are large: threads share the merge, a chunk of rows at a time.

A scatter's task seldom touches all of its part: sorted indices, and a mesh's, keep to a band. So a
part has a window of chunks, which grows and is cleared as updates fall outside it. A chunk is
merged from only the parts whose windows hold it. That depends on the indices, and not on threads.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace

from lamina.backend.analysis.affine import Axis, flatten
from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.kernels import run_kernel
from lamina.backend.emit.lengths import power_within
from lamina.backend.emit.masks import lane_mask
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.partials import Partials
from lamina.backend.emit.point import Coordinate, Reader
from lamina.backend.emit.register import Reg
from lamina.backend.emit.scatter import Windowed
from lamina.backend.emit.spans import Span
from lamina.backend.emit.storage import Memory
from lamina.backend.kernels.elements import dense_strides
from lamina.backend.kernels.kernel import Kernel
from lamina.backend.rounding import blocks_in
from lamina.backend.schedule.legality import require
from lamina_dialects.lengths import is_static
from lamina_dialects.schedules import Split
from lamina_dialects.types import I64, Shape
from lamina_runtime.convention import ALIGNMENT

SAMPLED_PARTS, SAMPLES = 4, 8


class ChunkedPartials(Partials):
    def __init__(
        self, frame: Frame, kernel: Kernel, split: Split, scratch: contextlib.ExitStack
    ) -> None:
        super().__init__(frame, kernel, split, scratch)
        self.shape = tuple(axis.extent for axis in self.parts.kernel.parallel)
        require(self.shape and is_static(*self.shape), "its results have no rows to share", split)

    def merge_all(self, frame: Frame, started: Reg) -> None:
        code, merging, rows = frame.code, self.parts.merging, self.split.chunk
        (parts,), axis, chunks = (
            merging.reduced,
            merging.parallel[0],
            blocks_in(self.shape[0], rows),
        )
        tasks = min(chunks, self.split.parts)

        def task(frame: Frame, number: Reg) -> None:
            def one_chunk(chunk: Reg) -> None:
                first, end = self.parts_holding(frame, chunk, started)
                among = replace(Span.whole(code, parts.extent), start=first, length=end - first)
                span = Span.whole(code, axis.extent).block(chunk * rows, rows)
                tile = {axis: span, parts: replace(among, multiple=1)}
                run_kernel(frame, merging, self.split.merge, tile)

            code.each(number * chunks / tasks, (number + 1) * chunks / tasks, 1, one_chunk)

        frame.share(tasks, task)

    def parts_holding(self, frame: Frame, chunk: Reg, started: Reg) -> tuple[Reg, Reg]:
        """The first, and the one after the last."""
        return frame.code.index(0), started


class WindowedPartials(ChunkedPartials):
    def __init__(
        self, frame: Frame, kernel: Kernel, split: Split, scratch: contextlib.ExitStack
    ) -> None:
        super().__init__(frame, kernel, split, scratch)
        self.windows = scratch.enter_context(frame.scratch(split.parts * ALIGNMENT))
        self.size, self.chunk = math.prod(self.shape), split.chunk * math.prod(self.shape[1:])

    def window(self, frame: Frame, part: Reg) -> _Window:
        (nothing,) = self.accumulators.start(1, wide=True)
        data = frame.memory(self.parts.arrays[0]).row(part).pointer
        nothing = frame.code.constant(nothing.constant, self.own[0].dtype)
        ends = advance(self.windows, part * ALIGNMENT)
        return _Window(ends, data, nothing, *map(frame.code.index, (self.chunk, self.size)))

    def enter(self, frame: Frame, part: Reg) -> None:
        super().enter(frame, part)
        self.current = self.window(frame, part)

    def clear(self, frame: Frame) -> None:
        self.current.write(*[frame.code.index(0)] * 2)

    def target(self, frame: Frame, shape: Shape) -> Memory:
        memory = super().target(frame, shape)
        return Windowed(memory.pointer, memory.dtype, memory.strides, window=self.current)

    def parts_holding(self, frame: Frame, chunk: Reg, started: Reg) -> tuple[Reg, Reg]:
        code, start = frame.code, chunk * self.chunk

        def holds(part: Reg) -> Reg:
            low, high = self.window(frame, part).read()
            return (low <= start) & (start < high)

        def widen(part: Reg, found: Carries) -> Carries:
            (first, end), is_held = found, holds(part)
            return is_held.select(first.min(part), first), is_held.select(part + 1, end)

        def clear_gap(part: Reg) -> None:
            window = self.window(frame, part)
            code.when(
                ~holds(part), lambda: window.clear(start, (start + self.chunk).min(self.size))
            )

        first, end = code.loop(0, started, 1, widen, [started, code.index(0)])
        code.each(first, end, 1, clear_gap)
        return first.min(end), end


def parts_for_indices(frame: Frame, scatter: Kernel, along: Axis, fewest: int, most: int) -> Reg:
    """As many parts as will have windows that add up to about `fewest` whole arrays.

    This is an inspector, before the executor: it samples the places that a few of the `most` parts
    would update. Only the number of parts depends on it, and so only how sums round.
    """
    code, (update,) = frame.code, scatter.stores
    has_samples = all(is_static(x.extent) and x.extent > 0 for x in scatter.axes)
    require(has_samples, "fewest_tasks needs a fixed number of updates to sample")
    size, stretch = update.array.type.size, along.extent // most
    offsets = flatten(update.index, dense_strides(update.array.shape))
    origin = Reader(frame).origin()

    def add_width(part: Reg, total: Carries) -> Carries:
        start = (2 * part + 1) * (along.extent - stretch) / (2 * SAMPLED_PARTS)

        def widen(sample: Reg, ends: Carries) -> Carries:
            point = origin
            for axis in scatter.axes:  # The others take their two ends in turn.
                step = sample % 2 * (axis.extent - 1)
                step = start + sample * stretch / SAMPLES if axis is along else step
                point = point.at(axis, Coordinate(step))
            place = point.number(offsets, I64).max(0).min(size)
            return ends[0].min(place), ends[1].max(place)

        low, high = code.loop(0, SAMPLES, 1, widen, [code.index(size), code.index(0)])
        return [total[0] + high - low]

    (widths,) = code.loop(0, SAMPLED_PARTS, 1, add_width, [code.index(1)])
    return power_within(code.index(fewest * size * SAMPLED_PARTS) / widths).max(fewest).min(most)


@dataclass(frozen=True)
class _Window:
    """The elements of a part that have been cleared. `ends` points to the first and the end."""

    ends: Reg
    data: Reg
    nothing: Reg
    chunk: Reg
    size: Reg

    def read(self) -> tuple[Reg, Reg]:
        return load(self.ends, I64), load(advance(self.ends, 1, I64), I64)

    def write(self, low: Reg, high: Reg) -> None:
        store(low, self.ends)
        store(high, advance(self.ends, 1, I64))

    def cover(self, least: Reg, greatest: Reg) -> None:
        def body(*parameters: Reg) -> None:
            window, (least, greatest) = _Window(*parameters[:-2]), parameters[-2:]
            (low, high), chunk = window.read(), window.chunk
            first, end = (
                least - least % chunk,
                (greatest - greatest % chunk + chunk).min(window.size),
            )
            low, high = (low.eq(high).select(first, old) for old in (low, high))
            window.clear(first, low)
            window.clear(high, end)
            window.write(first.min(low), end.max(high))

        code, arguments = least.code, [*vars(self).values(), least, greatest]
        types = [x.dtype for x in arguments]
        routine = code.library_routine(f"cover_{self.nothing.dtype}", types, body, cold=True)
        code.call(routine, arguments)

    def clear(self, first: Reg, end: Reg) -> None:
        code, dtype = first.code, self.nothing.dtype
        width = code.target.vector_bytes // max(dtype.itemsize, 4)

        def one_vector(at: Reg) -> None:
            store(
                self.nothing.splat(width), advance(self.data, at, dtype), lane_mask(end - at, width)
            )

        code.each(first, end, width, one_vector)
