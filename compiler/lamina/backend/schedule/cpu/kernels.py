"""Chooses all the steps of one kernel on a CPU."""

from __future__ import annotations

import math
from dataclasses import replace

from lamina.backend.analysis.affine import axes_of
from lamina.backend.analysis.extents import estimate
from lamina.backend.kernels.kernel import cost_of, totals_segments
from lamina.backend.kernels.terms import Load
from lamina.backend.rounding import blocks_in, lanes_for, power_below
from lamina.backend.schedule.budgets import CHEAP_BODY
from lamina.backend.schedule.cpu.loops import SHORT_SEGMENT, NestChooser, is_bare, runs_long
from lamina.backend.schedule.cpu.narrowing import peeled_at_mask
from lamina.backend.schedule.cpu.peeling import peeled
from lamina.backend.schedule.cpu.prefetching import prefetches
from lamina.backend.schedule.derived import can_pack, packing, segment_reduction
from lamina.backend.schedule.instances import Extent, Instance
from lamina.backend.schedule.nests import Loop, partition, steps_of
from lamina_dialects.ir import Value
from lamina_dialects.schedules import (
    LoopStep,
    Pack,
    Reload,
    Specialise,
    Speculate,
    Steps,
    Vectorise,
)


def kernel_steps(instance: Instance[Extent]) -> Steps:
    """Of a kernel that is not run as a matmul."""
    kernel = instance.kernel
    if totals_segments(kernel):
        return _segment_steps(instance)
    packs, instance = _packed(instance)
    keeps_zeros = [one.combine for one in kernel.reductions] == ["dot_keeping_zeros"]
    speculates = keeps_zeros and is_bare(instance) and instance.setting.width == 1
    return *packs, *[Speculate()] * (speculates and not kernel.segment), *loop_steps(instance)


def loop_steps(instance: Instance[Extent], *, unrolls_ragged: bool = True) -> tuple[LoopStep, ...]:
    kernel, chooser = instance.kernel, NestChooser(instance)
    if kernel.scatter:
        loops = chooser.in_order()
    else:
        vector = chooser.vector_loop()
        if tiled := chooser.register_tiled(vector):
            return steps_of(tiled)
        loops = peeled(kernel, chooser.around(vector))
        parallel, reducing = partition(loops, kernel.reduced)
        loops = parallel + [x if unrolls_ragged else replace(x, copies=1) for x in reducing]
        loops = peeled_at_mask(instance, loops)
    return *steps_of(loops), *prefetches(instance, loops), *_reloads(instance, loops)


def _reloads(instance: Instance[Extent], loops: list[Loop[Extent]]) -> list[Reload]:
    """It adds up to a half to the time to compile a kernel, which only a long one repays."""
    vectors = axes_of(loop.axis for loop in loops if loop.width > 1)
    is_slow = instance.kernel.scatter or not instance.target.has_quick_gather
    is_indirect = any(access.indirect & vectors for access in instance.accesses)
    return [Reload()] if is_slow and is_indirect and runs_long(instance) else []


def tiny_matmul_steps(instance: Instance[Extent]) -> Steps:
    """Pack a matmul's scalars into vectors along its last axis, as SLP vectorisers do.

    That pays if it saves more arithmetic than it adds in shuffles.
    """
    kernel = instance.kernel
    if instance.setting.width > 1 or not kernel.axes:
        return ()
    last = kernel.axes[-1]
    width = lanes_for(last.extent, instance.vector_width)
    saved = -kernel.size  # Each result is taken out of its vector.
    for term in kernel.terms:
        copies = math.prod(axis.extent for axis in kernel.axes if axis.axes & term.axes)
        if isinstance(term, Load):  # It is packed or broadcast.
            saved -= copies
        elif last.axes & term.axes:
            saved += cost_of(term) * (
                copies - copies // last.extent * blocks_in(last.extent, width)
            )
    return (Vectorise(last.number, width),) if saved > 0 else ()


def _segment_steps(scatter: Instance[Extent]) -> Steps:
    """Most segments are short, and get loops of their own."""
    kernel = segment_reduction(scatter.kernel)
    (along,) = kernel.reduced

    def steps(longest: int) -> tuple[LoopStep, ...]:
        tile = {**scatter.tile, along: Extent(longest=longest, multiple=1, symbol="segment")}
        instance = Instance(kernel, scatter.setting, tile)
        return loop_steps(instance, unrolls_ragged=longest > SHORT_SEGMENT)

    if (longest := estimate(along.extent)) <= SHORT_SEGMENT:
        return steps(longest)
    return *steps(longest), Specialise(SHORT_SEGMENT, steps(SHORT_SEGMENT))


def _may_pack(instance: Instance[Extent]) -> bool:
    """Only a kernel that would fill a task repays the time to compile a copy."""
    kernel, model = instance.kernel, instance.model
    is_plain = instance.setting.width == 1 and not (kernel.segment or kernel.scatter)
    return is_plain and model.cycles(kernel.size * CHEAP_BODY) >= model.task


def _packed(instance: Instance[Extent]) -> tuple[list[Pack], Instance[Extent]]:
    """Transpose the small inputs that vectors would gather again and again.

    Distances from many points to a few centres are the usual case. The instance that is given back
    reads the copies.
    """
    kernel, model, setting, spans = (
        instance.kernel,
        instance.model,
        instance.setting,
        instance.spans,
    )
    if not _may_pack(instance):
        return [], instance
    loads, rereads = {}, dict[Value, int]()
    for load in kernel.body_terms:
        if isinstance(load, Load) and load.axes and can_pack(kernel, load):
            others = [axis for axis in kernel.axes if not axis.axes & load.axes]
            size = math.prod(spans[axis].longest for axis in kernel.axes if axis not in others)
            uses = math.prod(spans[axis].longest for axis in others if axis not in kernel.reduced)
            if uses >= 2 * CHEAP_BODY and size * load.dtype.itemsize <= power_below(model.l1_bytes):
                loads[load.array] = load
                rereads[load.array] = math.prod(spans[axis].longest for axis in others)
    vector = NestChooser(instance, rereads).vector_loop() if loads else None
    packs, strides = [], {}
    for array, load in loads.items():
        if vector and not vector.collapsed and instance.access(load).is_strided(vector.axis):
            copy, strides[array] = packing(instance, load, vector.axis)
            layouts = {copy.stores[0].array: strides[array]}
            steps = loop_steps(Instance(copy, setting.with_strides(layouts), instance.tile))
            packs.append(Pack(instance.inputs.index(array), vector.axis.number, steps))
    return packs, Instance(
        kernel, setting.with_strides(strides), instance.tile
    ) if packs else instance
