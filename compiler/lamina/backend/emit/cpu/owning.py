"""Emits `Own`: each thread goes through a scatter's indices, and commits the rows that it owns.

This is the owner-computes rule. Every element gets its updates in their order, as on one thread.
No branch could predict whose a row is, so a thread first lists its own among a block of them.
"""

from __future__ import annotations

import functools
import math

from lamina.backend.analysis.extents import estimate
from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.nest import along, visit
from lamina.backend.emit.point import Point, Reader
from lamina.backend.emit.register import Reg
from lamina.backend.emit.scatter import scatter
from lamina.backend.emit.spans import Span
from lamina.backend.kernels.kernel import owned_axis
from lamina.backend.rounding import blocks_in
from lamina.backend.schedule.instances import Instance
from lamina.backend.schedule.legality import allow, require
from lamina.backend.schedule.nests import NestStep, serial_nest
from lamina_dialects.lengths import is_static
from lamina_dialects.schedules import Own, Prefetch, Reload, Steps
from lamina_dialects.types import I64

BLOCK = 512


def emit_by_owners(frame: Frame, instance: Instance[Span], own: Own, steps: Steps) -> None:
    allow(steps, NestStep | Prefetch | Reload | Own, "a scatter by owners")
    kernel, code, axis = instance.kernel, frame.code, owned_axis(instance.kernel)
    require(axis is not None and frame.width == 1, "it is no scatter of rows", own)
    assert axis is not None and kernel.scatter
    (update,), (loops, _) = kernel.stores, serial_nest(instance, steps)
    row, rows = update.index[axis], update.array.shape[axis]
    depth = max(n for n, loop in enumerate(loops) if loop.axis.axes & row.axes)
    is_plain = all(loop.width == loop.copies == 1 for loop in loops[: depth + 1])
    require(is_plain, "the loops that choose a row must have no vectors or copies", own)
    chooser, commit = loops[depth], functools.partial(scatter, kernel.scatter, update)
    count = frame.read("threads", I64).min(own.most) if frame.has_threads else code.index(1)
    if not is_static(updates := math.prod(x.extent for x in kernel.axes)):
        # `most` is for typical lengths, and a call with fewer updates repays fewer threads.
        count = count.min(code.index(updates) / blocks_in(estimate(updates), own.most)).max(1)

    def task(frame: Frame, number: Reg) -> None:
        low, high = (bound * rows / count for bound in (number, number + 1))
        listed, end = code.stack(BLOCK * I64.itemsize), chooser.span.start + chooser.span.length

        def one_block(point: Point, first: Reg) -> None:
            def consider(step: Reg, found: Carries) -> Carries:
                place = along(chooser, point, step).number(row, I64)
                store(step, advance(listed, found[0], I64))
                return [found[0] + ((place >= low) & (place < high)).resize(I64)]

            def take(entry: Reg) -> None:
                step = load(advance(listed, entry, I64), I64)
                visit(loops[depth + 1 :], [along(chooser, point, step)], commit)

            (found,) = code.loop(first, (first + BLOCK).min(end), 1, consider, [code.index(0)])
            code.each(0, found, 1, take)

        def all_blocks(points: list[Point]) -> None:
            (point,) = points
            code.each(chooser.span.start, end, BLOCK, functools.partial(one_block, point))

        visit(loops[:depth], [Reader.of(frame, instance, steps).origin()], all_blocks)

    frame.share(count, task)
