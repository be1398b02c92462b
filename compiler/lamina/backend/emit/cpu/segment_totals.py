"""Emits a scatter by segment as a segmented reduction: one plain reduction for each segment.

A segment belongs to the tile in which it starts. So no two tasks write one element, and the order
of a sum depends on neither the tiles nor the threads.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from lamina.backend.analysis.extents import most
from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.loops import emit_reduction, run_epilogue
from lamina.backend.emit.point import Coordinate, Reader
from lamina.backend.emit.register import Reg
from lamina.backend.emit.segments import Walk
from lamina.backend.emit.spans import Span
from lamina.backend.schedule.derived import segment_reduction
from lamina.backend.schedule.instances import Instance
from lamina.backend.schedule.legality import allow, one_of
from lamina.backend.schedule.nests import NestStep, serial_nest
from lamina_dialects.schedules import Reload, Specialise, Steps, Stream


def emit_segment_totals(frame: Frame, scatter: Instance[Span], steps: Steps) -> None:
    kernel, short = segment_reduction(scatter.kernel), one_of(steps, Specialise)
    allow(steps, NestStep | Stream | Reload | Specialise, "a reduction by segments")
    (along,), segment, tile = kernel.reduced, kernel.segment, scatter.spans[kernel.reduced[0]]
    assert segment is not None

    def visit(number: Reg, start: Reg, length: Reg, _: Carries) -> Carries:
        def reduce(longest: int, steps: Steps) -> Carries:
            span = Span(start, length, along.bounds, longest=longest, multiple=1)
            instance = Instance(kernel, frame.setting, {**scatter.tile, along: span})
            parallel, (loop,) = serial_nest(instance, steps)
            reader, finish = Reader.of(frame, instance, steps), partial(run_epilogue, kernel)
            reader.segment_start = start
            origin = reader.origin().at(segment, Coordinate(number))
            emit_reduction(kernel, parallel, [replace(loop, segment=None)], origin, finish)
            return ()

        general = partial(reduce, most(along.extent), steps)
        if short is None:
            return general()
        allow(short.steps, NestStep | Stream | Reload, "a reduction by segments")
        return frame.code.branch(
            length <= short.most, partial(reduce, short.most, short.steps), general
        )

    Walk(Reader(frame), segment).starting_within(tile.start, tile.start + tile.length, visit)
