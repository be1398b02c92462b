"""Chooses a kernel's loops by cost: their order, the vector axis, and what is unrolled or cut."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lamina.codegen.cpu.frame import Frame
from lamina.codegen.cpu.nest import Loop, Spans
from lamina.codegen.cpu.staging import can_stage
from lamina.codegen.kernels.kernel import Kernel, cost_of
from lamina.codegen.kernels.sizes import MOST_IN_REGISTERS, SHORT_AXIS
from lamina.codegen.kernels.terms import (
    Affine,
    Axis,
    Choose,
    Index,
    Interval,
    Load,
    Position,
    Term,
    axes_of,
    bounds_tests,
    flatten,
    reachable,
    undecided,
)
from lamina.targets.target import Target
from lamina_dialects.ir import Value
from lamina_dialects.types import FLOATS

# Costs are in simple instructions.
UNROLL_BUDGET = 320  # For all the copies of a body.
CHEAP_BODY = 8  # Below this, a loop's own overhead and its accumulator's latency show.
LONG_CHAIN = 16  # For each access, in a body that mostly waits for its own results.
LOOP_OVERHEAD = 3
SHUFFLED_ACCESS = 4  # A vector's share of loading whole runs and transposing them.
TRANSPOSE_BLOCK = 8
FAR = 256  # Rows a multiple of this apart evict each other, so each cache line is taken whole.
LARGE_KERNEL = 1 << 13  # Points. From here on, speed is worth more code.
SHORT_ROW = 16  # Vectors. Merging the lanes at its end costs as much as the row itself.
SHORT_SEGMENT = 64  # Up to here, one plain accumulator is both fast and accurate.
MOST_PARTS = 64  # Into which cuts along several axes may divide a kernel.


class Access(NamedTuple):
    """How the address of one load or store moves with each axis."""

    strides: dict[Term, int]
    indirect: int  # The axes that reach it through an index array.
    axes: int
    in_body: bool


@dataclass(frozen=True)
class Schedule:
    """The loops, outermost first. The reducing ones run inside the parallel ones."""

    parallel: list[Loop]
    reducing: list[Loop]
    far_axis: Axis | None = None  # Along which to prefetch, since each step may cross a page.
    staged: Sequence[tuple[Load, Axis]] = ()  # Inputs to copy first, and their new dense axes.


def is_bare(kernel: Kernel) -> bool:
    """Whether a kernel is large, and does little but load and accumulate."""
    return kernel.size >= LARGE_KERNEL and kernel.body_cost <= CHEAP_BODY


def vector_width(kernel: Kernel, target: Target) -> int:
    """Lanes that fill a register with the widest float, or else with the widest stored value."""
    sizes = [max(term.dtype.itemsize, 4) for term in kernel.terms if term.dtype in FLOATS]
    stored = [*kernel.loads, *(store.term for store in kernel.stores + kernel.epilogue)]
    return target.vector_bytes // max(sizes or [term.dtype.itemsize for term in stored] or [8])


def access(frame: Frame, array: Value, index: Index, in_body: bool = True) -> Access:
    offset = flatten(index, frame.strides(array))
    indirect = axes_of(term for term, _ in offset.parts if not isinstance(term, Axis))
    return Access(dict(offset.parts), indirect, offset.axes, in_body)


def accesses(kernel: Kernel, frame: Frame) -> list[Access]:
    body = set(kernel.body_terms)
    found = [access(frame, t.array, t.index, t in body) for t in kernel.loads if t.axes]
    found += [access(frame, store.array, store.index) for store in kernel.stores]
    return found + [access(frame, s.array, s.index, kernel.running) for s in kernel.epilogue]


def merged_loops(kernel: Kernel, spans: Spans, reads: Sequence[Access]) -> list[Loop]:
    """A plain loop for each axis, or for each run of axes that every access treats as one."""
    counted = axes_of(part for term in kernel.terms for part in _counters(term))
    segment, loops = kernel.segment, list[Loop]()
    counted |= segment.axes if segment else 0
    for axis in kernel.axes:
        outer, span = loops[-1] if loops else None, spans[axis]
        if (
            outer is not None
            and kernel.scatter is None
            and not counted & (axis.axes | outer.axis.axes)
            and (axis in kernel.reduced) == (outer.axis in kernel.reduced)
            and span.longest == axis.extent
            and all(
                read.strides.get(outer.axis, 0) == read.strides.get(axis, 0) * axis.extent
                for read in reads
            )
        ):
            loops[-1] = Loop(
                axis, outer.span.scaled(axis.extent), merged=(*outer.merged, outer.axis)
            )
        else:
            is_ragged = segment is not None and segment.along is axis
            loops.append(Loop(axis, span, segment=segment if is_ragged else None))
    return loops


def _counters(term: Term) -> list[Term]:
    """What a term needs as numbers, and not merely to form an address."""
    margins: Sequence[Affine] = ()
    match term:
        case Position():
            return [term]
        case Choose():
            margins = term.margins
        case Load():
            margins = bounds_tests(term.index, term.array.shape)
    return [part for margin in margins for part, _ in margin.parts]


def schedule(kernel: Kernel, frame: Frame, spans: Spans, *, stages: bool = True) -> Schedule:
    return _Scheduler(
        kernel, frame, spans, stages and frame.width == 1 and not kernel.segment
    ).choose()


class _Scheduler:
    def __init__(self, kernel: Kernel, frame: Frame, spans: Spans, stages: bool) -> None:
        self.kernel = kernel
        self.stageable = {
            term: access(frame, term.array, term.index)
            for term in kernel.body_terms
            if stages and isinstance(term, Load) and term.axes and can_stage(kernel, term, spans)
        }
        self.target = frame.code.target
        self.accesses = accesses(kernel, frame)
        self.loops = merged_loops(kernel, spans, self.accesses)
        # Inside vector lanes the vector axis is taken.
        self.widest = vector_width(kernel, self.target) if frame.width == 1 else 1
        is_long_chain = kernel.body_cost >= LONG_CHAIN * max(len(self.accesses), 4)
        has_room = frame.width == 1 and self.target.vector_registers >= 32
        if is_long_chain and has_room and kernel.size >= LARGE_KERNEL:
            self.widest *= 2  # Two registers to a value hide each other's latency.
        self.reduced_axes = axes_of(kernel.reduced)
        self.reduced_size = math.prod(spans[axis].longest for axis in kernel.reduced)

    def choose(self) -> Schedule:
        kernel = self.kernel
        if kernel.scatter is not None:  # Updates must land in order.
            last = [replace(loop, width=self.width(loop)) for loop in self.loops[-1:]]
            return Schedule(self.loops[:-1] + last, [])
        vector = min(reversed(self.loops), key=self.cost_along, default=None)
        if vector is not None and self.cost_along(vector) >= self.scalar_cost():
            vector = None
        if vector is not None and not vector.merged:
            axis = vector.axis
            staged = [t for t, read in self.stageable.items() if self.is_strided(read, axis)]
            if staged:
                return Schedule([], [], staged=[(term, axis) for term in staged])
        others = [loop for loop in self.loops if loop is not vector]
        loops = sorted(
            self.unrolled(others, vector), key=lambda loop: (loop.steps > 1, -self.reach(loop))
        )
        if vector is not None:
            is_strided = any(self.is_strided(read, vector.axis) for read in self.accesses)
            masked = self.target.has_cheap_masks and not is_strided
            loops.append(replace(vector, width=self.width(vector), always_masked=masked))
        loops = self.cut(self.interleaved(loops))
        parallel = [loop for loop in loops if loop.axis not in kernel.reduced]
        reducing = [loop for loop in loops if loop.axis in kernel.reduced]
        moving = [
            loop
            for loop in parallel + reducing
            if loop.steps > (SHORT_AXIS + 1 if loop.width > 1 else 1)
        ]
        return Schedule(
            parallel, reducing, moving[-1].axis if moving and moving[-1].width == 1 else None
        )

    # The vector axis

    def width(self, loop: Loop) -> int:
        if loop.segment and self.is_mostly_indirect(loop):
            return 1
        return min(self.widest, 1 << (loop.span.longest - 1).bit_length())

    def is_mostly_indirect(self, loop: Loop) -> bool:
        """A gather is as slow for the empty lanes of a short segment, and a scatter is serial."""
        is_slow = self.kernel.scatter is not None or loop.span.longest <= SHORT_SEGMENT
        is_indirect = any(read.indirect & loop.axis.axes for read in self.accesses)
        return is_slow and is_indirect and self.kernel.body_cost <= 2 * CHEAP_BODY

    def scalar_cost(self) -> float:
        return self.kernel.body_cost + (1 if self.widest > 1 else -math.inf)

    def cost_along(self, loop: Loop) -> float:
        """Instructions for each point of the kernel, with vectors along this loop."""
        axis, width, length = loop.axis, self.width(loop), loop.span.longest
        vectors, steps = -(-length // width), width.bit_length() - 1
        cost = float(self.kernel.body_cost)
        for read in self.accesses:
            if not self.is_strided(read, axis):
                continue
            extra = 1.5 * width
            if not read.indirect & axis.axes and self.has_runs(read, axis):
                extra = SHUFFLED_ACCESS * (1 if abs(read.strides[axis]) <= 8 else 2)
            if read in self.stageable.values():
                extra /= math.prod(
                    n.span.longest for n in self.loops if not read.axes & n.axis.axes
                )
            elif not read.axes & self.reduced_axes:
                extra /= self.reduced_size
            cost += extra
        per_point = (cost * vectors + LOOP_OVERHEAD) / length
        if axis not in self.kernel.reduced:
            return per_point
        rows = [other.span.longest for other in self.loops if other.axis not in self.kernel.reduced]
        is_shared = is_bare(self.kernel) and min(rows, default=0) > SHORT_AXIS
        is_shared &= not self.kernel.running
        across_lanes = (3 if is_shared else 2 * steps) * len(self.kernel.reductions)
        return per_point + across_lanes / (width if self.kernel.running else self.reduced_size)

    @staticmethod
    def is_strided(read: Access, axis: Axis) -> bool:
        return bool(read.indirect & axis.axes) or abs(read.strides.get(axis, 0)) > 1

    def has_runs(self, read: Access, axis: Axis) -> bool:
        """Whether a strided access has neighbours that unrolling would fetch along with it."""
        return abs(read.strides[axis]) <= MOST_IN_REGISTERS or 1 in read.strides.values()

    def reach(self, loop: Loop) -> int:
        """Loops that move far through memory go outside."""
        return sum(abs(read.strides.get(loop.axis, 0)) for read in self.accesses)

    # Unrolling

    def code_size(self, loops: Iterable[Loop]) -> int:
        """Copies share the terms that do not vary between them."""
        copied = [(loop.axis.axes, loop.copies) for loop in loops if loop.copies > 1]
        size = (len(self.kernel.stores) + len(self.kernel.reductions)) * math.prod(
            n for _, n in copied
        )
        for term in self.kernel.terms:
            size += cost_of(term) * math.prod(n for axis, n in copied if term.axes & axis)
        return size

    def unrolled(self, loops: list[Loop], vector: Loop | None) -> list[Loop]:
        """Write out short axes, and blocks of an axis that a transposed access is dense along."""
        loops, budget = list(loops), max(UNROLL_BUDGET, 2 * self.kernel.body_cost)
        strided = [read for read in self.accesses if vector and self.is_strided(read, vector.axis)]
        for number, loop in reversed(list(enumerate(loops))):
            if loop.span.length.constant is not None and loop.span.longest <= SHORT_AXIS:
                choices = [loop.span.longest]
            elif any(read.strides.get(loop.axis) == 1 and not read.indirect for read in strided):
                whole = [loop.span.longest] * (loop.span.longest <= 2 * TRANSPOSE_BLOCK)
                is_far = any(
                    abs(read.strides.get(vector.axis, 0)) % FAR == 0 for read in strided if vector
                )
                choices = [*whole, *[self.widest] * is_far, TRANSPOSE_BLOCK, TRANSPOSE_BLOCK // 2]
            else:
                continue
            for copies in choices:
                trial = [*loops[:number], replace(loop, copies=copies), *loops[number + 1 :]]
                if self.code_size(trial) <= budget and math.prod(t.copies for t in trial) <= 36:
                    loops = trial
                    break
        return loops

    def interleaved(self, loops: list[Loop]) -> list[Loop]:
        """Give a cheap reduction several accumulators, to hide the latency of each."""
        kernel = self.kernel
        if not kernel.reductions or not loops:
            return loops
        last, size = loops[-1], self.code_size(loops)
        if last.copies > 1 or (kernel.running and last.axis in kernel.reduced):
            return loops
        if rows := self.rows_together(loops):
            return rows
        copies = 4 if size <= CHEAP_BODY else 2 if size <= 3 * CHEAP_BODY else 1
        # Along a short row, the rows that follow hide the latency instead.
        if last.axis in kernel.reduced and last.steps < 4 * copies:
            return loops
        return [*loops[:-1], replace(last, copies=min(copies, last.steps))]

    def rows_together(self, loops: list[Loop]) -> list[Loop] | None:
        """Reduce several rows at once: they share loads, and their lanes merge into one vector."""
        kernel, along = self.kernel, loops[-1]
        outer = [loop for loop in loops if loop.axis not in kernel.reduced]
        if along.width == 1 or along.axis not in kernel.reduced or not outer or not is_bare(kernel):
            return None
        rows = outer[-1]
        shares = any(read.in_body and not read.axes & rows.axis.axes for read in self.accesses)
        copies = min(8 if along.steps <= SHORT_ROW or shares else 1, along.width)
        if copies == 1 or rows.steps < copies or any(loop.copies > 1 for loop in loops):
            return None
        return [
            replace(loop, copies=copies, rolls_rest=True) if loop is rows else loop
            for loop in loops
        ]

    # Boundaries

    def cut(self, loops: list[Loop]) -> list[Loop]:
        """Cut the vector loop to clear its interior of tests, and others to part their work."""
        choices = [term for term in self.kernel.body_terms if isinstance(term, Choose)]
        if not choices or self.kernel.running:
            return loops
        size = self.size_when_cut([])
        for number, loop in sorted(enumerate(loops), key=lambda pair: pair[1].width):
            if loop.steps == 1 or loop.segment:
                continue
            cuts = _cuts(choices, loop)
            trial = [*loops[:number], replace(loop, cuts=cuts), *loops[number + 1 :]]
            parts = math.prod(len(part.cuts) + 1 for part in trial)
            if cuts and parts <= max(MOST_PARTS, len(cuts) + 1):
                grown = self.size_when_cut(trial)
                has_interior = loop.width > 1 and loop.steps >= 4
                if grown <= (3.2 if has_interior else 1.5) * size + CHEAP_BODY:
                    loops, size = trial, grown
        return loops

    def size_when_cut(self, loops: list[Loop]) -> int:
        cut = [loop for loop in loops if loop.cuts]
        parts = [
            [(low, high - 1) for low, high in itertools.pairwise((0, *loop.cuts, loop.axis.extent))]
            for loop in cut
        ]
        axes = [loop.axis for loop in cut]
        return sum(
            self.size_within(dict(zip(axes, box, strict=True))) for box in itertools.product(*parts)
        )

    def size_within(self, bounds: Mapping[Axis, Interval]) -> int:
        def needed(term: Term) -> Iterable[Term]:
            if isinstance(term, Choose) and not (margins := undecided(term.margins, bounds)):
                return [term.outside if margins is None else term.inside]
            return term.children()

        return 1 + sum(map(cost_of, reachable(self.kernel.body_roots(), needed)))


def _cuts(choices: Iterable[Choose], loop: Loop) -> tuple[int, ...]:
    """Where tests along a loop change their answer, rounded out to whole vectors."""
    cuts = set()
    for margin in {margin for choice in choices for margin in choice.margins}:
        if len(margin.parts) == 1 and (factor := margin.factor(loop.axis)):
            edge = -(margin.constant // factor) if factor > 0 else margin.constant // -factor + 1
            cuts |= {edge - edge % loop.width, edge + -edge % loop.width}
    return tuple(sorted(cut for cut in cuts if 0 < cut < loop.axis.extent))
