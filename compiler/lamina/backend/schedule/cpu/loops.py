"""Chooses a kernel's loop nest: the vector loop, the order, and what is unrolled.

The vector loop is the one with the fewest estimated cycles for each point, given what each access
costs along it. The others go outside it, those that move furthest through memory first. Unroll and
jam then serves three ends, within one budget of code: copies share their common terms and loads,
copies along a transposed access turn its gathers into shuffles, and copies of a reduction hide the
latency of its accumulator.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from lamina.backend.analysis.affine import Axis, axes_of
from lamina.backend.analysis.extents import typical_type
from lamina.backend.kernels.kernel import cost_of
from lamina.backend.kernels.sizes import MOST_IN_REGISTERS, SHORT_AXIS
from lamina.backend.kernels.terms import Choose, Load
from lamina.backend.rounding import blocks_in, lanes_for, power_above
from lamina.backend.schedule.budgets import CHEAP_BODY, LONGEST_RUN, UNROLL_BUDGET
from lamina.backend.schedule.cpu.register_tiles import register_tiled
from lamina.backend.schedule.instances import Access, Extent, Instance
from lamina.backend.schedule.nests import Loop, collapsed_loops, copies_of, extent_of, partition
from lamina_dialects.ir import Value

WIDEST_ROW = 4  # Registers that may stand for one value.
SHORT_SEGMENT = 64  # Up to here, one plain accumulator is both fast and accurate.
MASK_BITS = 64
LONG_CHAIN = 128
LONG_SCAN = 256  # From here, a last step of its own is worth its code.


def is_large(instance: Instance[Extent]) -> bool:
    """Whether speed is worth more code: even at a cycle for each point, it would fill a task."""
    return instance.kernel.size >= instance.model.task


def runs_long(instance: Instance[Extent]) -> bool:
    """Whether a kernel is large over all its runs."""
    return instance.kernel.size * instance.setting.repeats >= instance.model.task


def is_bare(instance: Instance[Extent]) -> bool:
    """Whether a kernel does little but load and accumulate, and over all its runs is large."""
    return runs_long(instance) and instance.kernel.body_cost <= CHEAP_BODY


class NestChooser:
    """`packable` has the arrays that could be transposed first, and how often each is reread."""

    def __init__(self, instance: Instance[Extent], packable: Mapping[Value, int] = {}) -> None:
        self.instance, self.packable, self.accesses = instance, packable, instance.accesses
        self.kernel, self.target, self.model = instance.kernel, instance.target, instance.model
        self.loops = collapsed_loops(instance)
        has_lanes = instance.setting.width == 1
        # A long chain of ops mostly waits for itself. Two registers to a value hide that latency.
        is_chain = self.kernel.body_cost >= 2 * CHEAP_BODY * max(len(self.accesses), 4)
        has_room = has_lanes and self.target.vector_registers >= 32
        # In a small kernel, only if the chain is too long for the core to see the next one.
        kernel = self.kernel
        is_long = len(kernel.body_terms) >= LONG_CHAIN and kernel.size >= 8 * instance.vector_width
        self.is_doubled = is_chain and has_room and (is_long or is_large(instance))
        self.widest = instance.vector_width * (1 + self.is_doubled) if has_lanes else 1
        self.reduced_size = extent_of(partition(self.loops, self.kernel.reduced)[1])

    def vector_loop(self) -> Loop[Extent] | None:
        if self.widest == 1 or not self.loops:
            return None
        best = min(reversed(self.loops), key=self.cycles_along)
        return (
            best if self.cycles_along(best) < (self.kernel.body_cost + 1) * self.model.op else None
        )

    def around(self, vector: Loop[Extent] | None) -> list[Loop[Extent]]:
        """The whole nest, outermost first, though loops that reduce are not yet put inside."""
        loops = self.unrolled([loop for loop in self.loops if loop is not vector], vector)
        loops.sort(key=lambda loop: (loop.steps > 1, -self.reach(loop)))
        if vector is not None:
            is_predicated = self.target.has_cheap_masks and not self.minds_masks(vector, loops)
            tail = "predicated" if is_predicated else vector.tail
            loops.append(replace(vector, width=self.width(vector), tail=tail))
        return self.interleaved(loops) if self.kernel.reductions else self.jammed(loops)

    def register_tiled(self, vector: Loop[Extent] | None) -> list[Loop[Extent]] | None:
        """The whole nest of a large dot, if unrolling lets it reuse both its factors."""
        if vector is None or not self.kernel.is_dot or not is_bare(self.instance):
            return None
        others = [loop for loop in self.loops if loop is not vector]
        others.sort(key=lambda loop: (loop.steps > 1, -self.reach(loop)))
        width = lanes_for(vector.span.longest, self.instance.vector_width)
        tail = "predicated" if self.target.has_cheap_masks else vector.tail
        return register_tiled(self.instance, others, replace(vector, width=width, tail=tail))

    def in_order(self) -> list[Loop[Extent]]:
        """A scatter's updates are committed in order, so only its last axes can share a body."""
        outer, inner, segment = list(self.loops), list[Loop[Extent]](), self.kernel.segment
        while len(outer) > 1 and self.widest > 1 and not segment:
            last = outer[-1]
            copies = last.span.longest * copies_of(inner)
            if not self.is_indirect(last) or not last.span.is_fixed or copies > SHORT_AXIS:
                break
            inner.insert(0, replace(outer.pop(), copies=last.span.longest))
        if not outer:
            return []
        last = replace(outer[-1], width=self.width(outer[-1]))
        if self.is_indirect(last) and self.kernel.body_cost <= 2 * CHEAP_BODY:
            last = replace(last, tail="scalar")  # Masked lanes would each have to be tested.
        elif self.target.has_cheap_masks and not segment:
            last = replace(last, tail="predicated")
        return [*outer[:-1], last, *inner]

    # The vector loop

    def is_indirect(self, loop: Loop[Extent]) -> bool:
        return any(read.indirect & loop.axis.axes for read in self.accesses)

    def width(self, loop: Loop[Extent]) -> int:
        kernel, length = self.kernel, loop.span.longest
        # A gather is as slow for the empty lanes of a short segment, and a scatter is serial.
        is_slow = loop.segment and (kernel.scatter or length <= SHORT_SEGMENT)
        if is_slow and self.is_indirect(loop) and kernel.body_cost <= 2 * CHEAP_BODY:
            return 1
        if self.is_one_step(loop):
            return power_above(length)
        # Each lane of a transposed access is a load of its own, so more lanes are only more code.
        transposes = any(read.distance(loop.axis) > SHORT_AXIS for read in self.accesses)
        is_capped = transposes and not self.is_doubled
        return lanes_for(length, min(self.widest, 2 * LONGEST_RUN) if is_capped else self.widest)

    def is_one_step(self, loop: Loop[Extent]) -> bool:
        """A row of a few registers is one value. It needs no loop, and its masks are constants."""
        kernel, registers = self.kernel, blocks_in(loop.span.longest, self.widest)
        if not self.target.has_cheap_masks or self.widest == 1 or kernel.running or loop.segment:
            return False
        if loop.span.reach is not None:
            return False
        is_hot = is_large(self.instance) or (kernel.reductions and is_bare(self.instance))
        if is_hot and (kernel.reductions or registers.bit_count() > 1):
            return False  # Several accumulators serve better, and an empty register is not free.
        return (
            1 < registers <= WIDEST_ROW
            and loop.span.longest <= MASK_BITS
            and registers * kernel.body_cost <= UNROLL_BUDGET // 2
            and not any(read.is_strided(loop.axis) for read in self.accesses)
        )

    def cycles_along(self, loop: Loop[Extent]) -> float:
        """For each point of the kernel, with vectors along this loop."""
        kernel, model, width, length = self.kernel, self.model, self.width(loop), loop.span.longest
        strided = (read for read in self.accesses if read.is_strided(loop.axis))
        step = kernel.body_cost * model.op + sum(self.extra(x, loop.axis, width) for x in strided)
        per_point = (step * blocks_in(length, width) + model.loop_start) / length
        if loop.axis not in kernel.reduced:
            return per_point
        # The lanes are merged by halves, unless several rows share that work.
        rows = [other.span.longest for other in partition(self.loops, kernel.reduced)[0]]
        is_shared = is_bare(self.instance) and min(rows, default=0) > SHORT_AXIS
        ops = 3 if is_shared and not kernel.running else 2 * (width.bit_length() - 1)
        merging = ops * len(kernel.reductions) * model.op
        return per_point + merging / (width if kernel.running else self.reduced_size)

    def extra(self, read: Access, axis: Axis, width: int) -> float:
        """The cycles that a strided vector takes beyond a dense one."""
        cycles, stride = self.model.gathered_lane * width, read.distance(axis)
        has_runs = stride <= MOST_IN_REGISTERS or 1 in read.strides.values()
        if has_runs and not read.indirect & axis.axes:  # Unrolling fetches its neighbours with it.
            cycles = self.model.transposed_vector * (1 if stride <= LONGEST_RUN else 2)
        if read.site.array in self.packable:
            cycles /= self.packable[read.site.array]
        elif not read.axes & axes_of(self.kernel.reduced):
            cycles /= self.reduced_size
        return cycles + self.model.op * (read.site in self.kernel.stores)  # Loads overlap better.

    def minds_masks(self, vector: Loop[Extent], others: list[Loop[Extent]]) -> bool:
        """Whether masking every step would slow it: short runs take one more mask each."""
        is_scan = self.kernel.running and vector.axis in self.kernel.reduced
        if is_scan and vector.span.longest > LONG_SCAN:
            return True  # Its step is one long chain of shuffles, which would wait for the mask.
        strides = {read.distance(vector.axis) for read in self.accesses} - {0, 1}
        is_long = max(strides, default=0) > SHORT_AXIS
        return is_long or self.code_size(others) < 3 * CHEAP_BODY * sum(strides)

    def reach(self, loop: Loop[Extent]) -> int:
        return sum(read.distance(loop.axis) for read in self.accesses)

    # Unrolling

    def code_size(self, loops: Iterable[Loop[Extent]]) -> int:
        """Copies share the terms that do not vary between them."""
        copied = [loop for loop in loops if loop.copies > 1]
        size = (len(self.kernel.stores) + len(self.kernel.reductions)) * copies_of(copied)
        for term in self.kernel.terms:
            size += cost_of(term) * math.prod(x.copies for x in copied if term.axes & x.axis.axes)
        return size

    def unrolled(
        self, loops: list[Loop[Extent]], vector: Loop[Extent] | None
    ) -> list[Loop[Extent]]:
        """Write out short axes, and blocks of an axis that a transposed access is dense along."""
        budget = max(UNROLL_BUDGET, 2 * self.kernel.body_cost)
        strided = [read for read in self.accesses if vector and read.is_strided(vector.axis)]
        for number, loop in reversed(list(enumerate(loops))):
            length, choices = loop.span.longest, []
            if loop.span.is_fixed and length <= SHORT_AXIS:
                is_useful = vector is None or bool(strided) or self.gains_by_copies(loop, vector)
                choices = [length] * is_useful
            elif vector and any(x.stride(loop.axis) == 1 and not x.indirect for x in strided):
                # Rows that evict each other must give up each cache line whole.
                apart = (
                    x.distance(vector.axis) * max(x.site.array.dtype.itemsize, 4) for x in strided
                )
                is_far = any(nbytes % self.model.far_bytes == 0 for nbytes in apart)
                choices = [length] * (length <= 2 * LONGEST_RUN) + [self.widest] * is_far
                choices += [LONGEST_RUN, LONGEST_RUN // 2]
            for copies in choices:
                trial = [*loops[:number], replace(loop, copies=copies), *loops[number + 1 :]]
                if copies_of(trial) <= MOST_IN_REGISTERS and self.code_size(trial) <= budget:
                    loops = trial
                    break
        return loops

    def gains_by_copies(self, short: Loop[Extent], vector: Loop[Extent]) -> bool:
        """Whether copies along an axis would share vectors, or decide a test for a boundary."""
        own, along = short.axis.axes, vector.axis.axes
        return any(
            term.axes & own if isinstance(term, Choose) else term.axes & (own | along) == along
            for term in self.kernel.body_terms
            if cost_of(term)
        )

    def jammed(self, loops: list[Loop[Extent]]) -> list[Loop[Extent]]:
        """Take several rows at once if the body mostly waits for vectors that they all load."""
        if len(loops) < 2 or loops[-1].width == 1 or copies_of(loops) > 1:
            return loops
        (*outer, rows, vector), model, copies = loops, self.model, self.model.fma_latency
        moving = [read for read in self.accesses if read.axes & vector.axis.axes]
        shared = sum(not read.axes & rows.axis.axes for read in moving)
        rest = self.kernel.body_cost - sum(isinstance(x.site, Load) for x in self.accesses)
        waits = shared > 1 and shared * model.unaligned_load > rest * model.op
        if (
            not waits
            or not is_large(self.instance)
            or rows.steps < 2 * copies
            or self.kernel.segment
        ):
            return loops
        return [*outer, replace(rows, copies=copies, rolls_rest=True), vector]

    def interleaved(self, loops: list[Loop[Extent]]) -> list[Loop[Extent]]:
        """Give a cheap reduction several accumulators, to hide the latency of each."""
        kernel, most = self.kernel, self.model.fma_latency
        if not loops:
            return loops
        last, size = loops[-1], self.code_size(loops)
        if last.copies > 1 or (kernel.running and last.axis in kernel.reduced):
            return loops
        if rows := self.rows_together(loops):
            return rows
        copies = most if size <= CHEAP_BODY else most // 2 if size <= 3 * CHEAP_BODY else 1
        if kernel.running and is_large(self.instance):
            # Totals wider than their result take more registers for the same cache lines of a row.
            total, stored = kernel.reductions[0].total.dtype, kernel.epilogue[0].array.dtype
            copies *= max(total.itemsize // max(stored.itemsize, 4), 1)
        # Along a short row, the rows that follow hide the latency instead.
        if last.axis in kernel.reduced and last.steps < most * copies:
            return loops
        return [*loops[:-1], replace(last, copies=min(copies, last.steps))]

    def rows_together(self, loops: list[Loop[Extent]]) -> list[Loop[Extent]] | None:
        """Reduce several rows at once: they share loads, and their lanes merge into one vector."""
        along, (outer, reducing) = loops[-1], partition(loops, self.kernel.reduced)
        if along.width == 1 or along not in reducing or not outer or not is_bare(self.instance):
            return None
        rows, body = outer[-1], {*self.kernel.body_terms, *self.kernel.stores}
        shares = any(x.site in body and not x.axes & rows.axis.axes for x in self.accesses)
        # Merging the lanes at the end of a short row costs as much as the row itself.
        copies = min(LONGEST_RUN, along.width) if along.steps <= 2 * LONGEST_RUN or shares else 1
        if copies == 1 or rows.steps < copies or copies_of(loops) > 1:
            return None
        # The prefetcher of L1 follows one long stream from L2 better than several short ones.
        nbytes = max((typical_type(x.site.array).nbytes for x in self.accesses), default=0)
        if along.steps >= 2 * LONGEST_RUN and self.model.l1_bytes < nbytes <= self.model.l2_bytes:
            return None
        rolls = not rows.span.is_fixed or 2 * (rows.steps % copies) < copies  # Few are left over.
        return [replace(x, copies=copies, rolls_rest=rolls) if x is rows else x for x in loops]
