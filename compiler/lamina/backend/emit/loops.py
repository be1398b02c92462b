"""Emits what one thread does in a nest: a kernel's stores and checks, reductions and scans."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from lamina.backend.analysis.affine import UNBOUNDED
from lamina.backend.emit.accumulators import (
    Accumulators,
    State,
    combine_lanes,
    fold_lanes,
    fold_rows,
)
from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Site
from lamina.backend.emit.masks import lane_mask
from lamina.backend.emit.memory import advance, prefetch
from lamina.backend.emit.nest import Loops, nest, visit
from lamina.backend.emit.point import Point, store_points
from lamina.backend.emit.register import Reg
from lamina.backend.kernels.kernel import Check, Kernel, Store
from lamina.backend.kernels.terms import Load, reachable
from lamina.backend.rounding import power_above
from lamina_dialects.types import I32
from lamina_runtime.convention import Status

Finish: TypeAlias = Callable[[list[Point], list[State]], None]
"""Takes the reductions' final state at each of some points."""


def store_all(stores: Sequence[Store], points: list[Point]) -> None:
    if len(stores) > 1:
        # A result may replace an input of its type, so those are loaded first. Other values are
        # computed only when their store is due, which keeps fewer of them in registers.
        types, reloads = {store.array.type for store in stores}, points[0].reader.reloads
        for term in reachable(store.term for store in stores):
            if not isinstance(term, Load):
                continue
            read = reachable([term]) if reloads else [term]  # A gather reads its indices again.
            if any(isinstance(x, Load) and x.array.type in types for x in read):
                for point in points:
                    point.value(term)
    for store in stores:
        values = [(point, point.value(store.term)) for point in points]
        store_points(points[0].reader.memory(store.array), store.index, values)


def run_body(kernel: Kernel, points: list[Point]) -> None:
    if kernel.checks:
        _check(kernel.checks, points)
    for (array, index), point in itertools.product(kernel.ahead, points):
        base, offset, stride = point.address(point.reader.memory(array), index)
        if stride == 1:
            prefetch(advance(base, offset, array.dtype))
    store_all(kernel.stores, points)


def run_epilogue(kernel: Kernel, points: list[Point], states: list[State]) -> None:
    accumulators = Accumulators(points[0].reader.frame.code, kernel.reductions)
    for point, state in zip(points, states, strict=True):
        point.values.update(accumulators.totals(state))
    store_all(kernel.epilogue, points)


def _check(checks: Sequence[Check], points: list[Point]) -> None:
    """One branch serves them all, and reports the first that fails."""
    frame, tests = points[0].reader.frame, []
    for check, point in itertools.product(checks, points):
        failed = point.active(~point.value(check.holds))
        assert failed is not None
        tests.append((check.op, failed, point.value(check.detail)))

    def report() -> None:
        site, details = frame.code.constant(0, I32), frame.code.index(0)
        for number, (op, failed, detail) in enumerate(reversed(tests)):
            own = frame.numbered(
                Site(op.attributes["error"], op.attributes["message"], op.location)
            )
            is_first = failed.any() | (number == 0)
            site = is_first.select(own, site)
            details = is_first.select(failed.select(detail, UNBOUNDED[0]), details)
        frame.stop(Status.CHECK_FAILED, site, combine_lanes("max", details))

    frame.code.when(functools.reduce(operator.or_, [test[1] for test in tests]).any(), report)


def emit_reduction(
    kernel: Kernel, parallel: Loops, reducing: Loops, origin: Point, finish: Finish
) -> None:
    reducer = _Reducer(kernel, reducing, Accumulators(origin.reader.frame.code, kernel.reductions))

    def at(points: list[Point]) -> None:
        states, count, merge = reducer.reduce(points), len(points), reducer.accumulators.merge
        first = points[0].coordinates[parallel[-1].axis] if parallel else None
        if reducing[-1].width == 1:
            finish(points, states)
        elif first and 1 < first.copies == count <= reducing[-1].width:
            # Rows that are neighbours get their totals in the lanes of one vector.
            rows, lanes = parallel[-1], power_above(count)
            mask = lane_mask(first.base.like(count), lanes)
            point = points[0].at(rows.axis, first, rows.span.bounds, lanes, mask)
            finish([point], [fold_rows(states + states[-1:] * (lanes - count), merge)])
        else:
            finish(points, [fold_lanes(state, merge) for state in states])

    visit(parallel, [origin], at)


class _Reducer:
    """The reducing loops, run for several parallel points side by side."""

    def __init__(self, kernel: Kernel, loops: Loops, accumulators: Accumulators) -> None:
        self.kernel, self.loops, self.accumulators = kernel, loops, accumulators
        self.innermost = loops[-1]
        self.slots = self.innermost.copies if self.innermost.steps > 1 else 1

    def reduce(self, points: list[Point]) -> list[State]:
        block = self.accumulators.block
        if block and math.prod(loop.steps for loop in self.loops) > 2 * block:
            return self._in_blocks(points, block)
        return self._straight(self.loops, points, len(points))

    def _start(self, points: list[Point], count: int, *, wide: bool = False) -> list[Reg]:
        width = max(points[0].width, self.innermost.width)
        return self.accumulators.start(width, wide=wide) * count

    def _straight(self, loops: Loops, points: list[Point], owners: int) -> list[State]:
        """`points` are the copies of each of `owners` parallel points, in turn."""
        accumulators, slots = self.accumulators, self.slots

        def step(inner: list[Point], carries: Carries) -> Carries:
            states = accumulators.states(carries)
            for number, point in enumerate(inner):
                copy = point.coordinates[self.innermost.axis].copy
                slot = number * owners // len(inner) * slots + copy % slots
                state = accumulators.step(states[slot], point.value)
                if self.innermost.width > 1 and point.mask is not None:
                    state = list(map(point.mask.select, state, states[slot]))
                states[slot] = state
            run_body(self.kernel, inner)
            return [part for state in states for part in state]

        start = self._start(points, owners * slots)
        states = accumulators.states(nest(loops, points, step, start))
        return [
            functools.reduce(accumulators.merge, states[first : first + slots])
            for first in range(0, len(states), slots)
        ]

    def _in_blocks(self, points: list[Point], block: int) -> list[State]:
        accumulators, innermost = self.accumulators, self.innermost
        size = block * innermost.width * innermost.copies

        def blocks(inner: list[Point], totals: Carries) -> Carries:
            def add_block(offset: Reg, totals: Carries) -> Carries:
                loop = replace(innermost, span=innermost.span.block(offset, size))
                return accumulators.add_block(totals, self._straight([loop], inner, len(points)))

            stop = inner[0].reader.frame.polled(innermost.span.length, innermost.steps)
            return accumulators.code.loop(0, stop, size, add_block, totals)

        start = self._start(points, len(points), wide=True)
        return accumulators.states(nest(self.loops[:-1], points, blocks, start))


def emit_running(kernel: Kernel, parallel: Loops, reducing: Loops, origin: Point) -> None:
    """A cumulative op. Within a vector it is Hillis and Steele's scan, by shifts that double."""
    accumulators = Accumulators(origin.reader.frame.code, kernel.reductions)
    (accumulator,), (loop,) = accumulators.each, reducing
    (neutral,) = accumulators.start(loop.width)
    last_lane = [loop.width - 1] * loop.width

    def step(points: list[Point], carries: Carries) -> Carries:
        latest, states = list(carries), []
        for number, point in enumerate(points):
            owner = number * len(carries) // len(points)
            taken = point.value(accumulator.reduction.terms[0]).splat(point.width)
            for power in range(loop.width.bit_length() - 1):
                lanes = range(loop.width - (1 << power), 2 * loop.width - (1 << power))
                (taken,) = accumulator.merge([neutral.shuffle(list(lanes), taken)], [taken])
            states.append(accumulator.merge([latest[owner]], [taken]))
            (total,) = states[-1]
            if loop.width > 1:  # The total's last lane, but the next step waits for no shuffle.
                (total,) = accumulator.merge([latest[owner]], [taken.shuffle(last_lane)])
            latest[owner] = total
        run_epilogue(kernel, points, states)
        return latest

    def along(points: list[Point]) -> None:
        start = accumulators.start(max(loop.width, points[0].width))
        nest([loop], points, step, start * len(points))

    visit(parallel, [origin], along)
