"""A CPU's frame: which code each op and each kind of schedule gets."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lamina.backend.emit.blocks import Emitter, in_memory
from lamina.backend.emit.control import shared_emitter
from lamina.backend.emit.cpu import calls
from lamina.backend.emit.cpu.outlining import Outlined, call_outlined
from lamina.backend.emit.cpu.packing import packed
from lamina.backend.emit.cpu.segment_totals import emit_segment_totals
from lamina.backend.emit.frame import Frame, aligned
from lamina.backend.emit.kernels import run_nest
from lamina.backend.emit.lengths import power_within
from lamina.backend.emit.loops import Finish
from lamina.backend.emit.memory import advance, copy
from lamina.backend.emit.point import Reader
from lamina.backend.emit.register import POINTER, Reg
from lamina.backend.emit.spans import Span
from lamina.backend.emit.storage import Memory, Places, Storage
from lamina.backend.emit.zero_factors import speculated
from lamina.backend.kernels.kernel import totals_segments
from lamina.backend.kernels.stopping import may_stop_early
from lamina.backend.rounding import blocks_in
from lamina.backend.schedule.instances import Instance
from lamina.backend.schedule.legality import all_of, allow, one_of, require
from lamina.backend.schedule.nests import NestStep
from lamina_dialects.ir import Op
from lamina_dialects.lengths import is_static
from lamina_dialects.ops import OPS
from lamina_dialects.ops import tapes as tape_ops
from lamina_dialects.schedules import (
    MaskStep,
    Matmul,
    Own,
    Pack,
    Prefetch,
    Reload,
    Speculate,
    Steps,
    Stream,
)
from lamina_dialects.types import I64, TensorType
from lamina_runtime.convention import ALIGNMENT


@dataclass(frozen=True, kw_only=True)
class Cpu(Frame):
    outlined: Mapping[Op, Outlined]
    loads_late = True

    def emit(self, op: Op, places: Places) -> Sequence[Storage]:
        frame = replace(self, polls=True) if not self.polls and may_stop_early(op) else self
        if op.annotations.origin != 0:
            frame = replace(frame, planned=advance(frame.origin, op.annotations.origin))
        if op in self.outlined:
            return call_outlined(frame, op, places, self.outlined[op], _emitter(op.name))
        return _emitter(op.name)(frame, op, places)

    def run(self, instance: Instance[Span], steps: Steps, finish: Finish) -> None:
        kernel = instance.kernel
        if cuts := [step for step in steps if isinstance(step, MaskStep)]:
            from lamina.backend.emit.cpu.narrowing import narrowed

            rest = tuple(step for step in steps if step not in cuts)
            narrowed(self, instance, cuts, lambda part: self.run(part, rest, finish))
            return
        if own := one_of(steps, Own):
            from lamina.backend.emit.cpu.owning import emit_by_owners

            emit_by_owners(self, instance, own, steps)
            return
        if one_of(steps, Matmul):
            from lamina.backend.routines.matmul.loops import emit_matmul

            emit_matmul(self, instance, steps, finish)
            return
        if totals_segments(kernel):
            emit_segment_totals(self, instance, steps)
            return
        allow(steps, NestStep | Prefetch | Stream | Reload | Pack | Speculate, "a CPU's loops")
        if step := one_of(steps, Speculate):
            can = [one.combine for one in kernel.reductions] == ["dot_keeping_zeros"]
            require(can and self.width == 1 and not kernel.segment, "it is no lone dot", step)
            kernel, finish = speculated(kernel, instance.spans, finish)
        with packed(self, instance, all_of(steps, Pack)) as frame:
            if frame is not self or kernel is not instance.kernel:
                instance = Instance(kernel, frame.setting, instance.tile)
            run_nest(instance, steps, Reader.of(frame, instance, steps).origin(), finish)

    def copy(self, source: Memory, destination: Memory, type: TensorType) -> None:
        """Threads share a large copy, which leaves each part in the cache that will want it."""
        code, nbytes = self.code, type.nbytes
        if not is_static(nbytes):
            self._copy_open(source.pointer, destination.pointer, code.index(nbytes))
            return
        tasks = code.target.model.tasks_for(nbytes) if self.has_threads else 1
        if tasks == 1:
            copy(destination.pointer, source.pointer, nbytes)
            return
        part = aligned(blocks_in(nbytes, tasks))

        def in_parts(context: Reg, target: Reg, origin: Reg) -> None:
            def one_part(_: Frame, number: Reg) -> None:
                start = number * part
                copy(advance(target, start), advance(origin, start), (nbytes - start).min(part))

            replace(self, context=context, polls=False).share(blocks_in(nbytes, part), one_part)

        routine = code.routine(f"copy_{nbytes}", [POINTER] * 3, in_parts)
        code.call(routine, [self.context, destination.pointer, source.pointer])

    def _copy_open(self, source: Reg, destination: Reg, nbytes: Reg) -> None:
        """The same, for a size that is known only at run time."""
        code, model = self.code, self.code.target.model
        if not self.has_threads:
            copy(destination, source, nbytes)
            return

        def in_parts(context: Reg, target: Reg, origin: Reg, nbytes: Reg) -> None:
            tasks = power_within((nbytes / model.task_work).min(model.plenty_of_tasks))
            part = (nbytes / tasks + ALIGNMENT) & -ALIGNMENT

            def one_part(_: Frame, number: Reg) -> None:
                start = (number * part).min(nbytes)
                copy(advance(target, start), advance(origin, start), (nbytes - start).min(part))

            replace(self, context=context, polls=False).share(tasks, one_part)

        routine = code.routine("copy_open", [*[POINTER] * 3, I64], in_parts)
        code.call(routine, [self.context, destination, source, nbytes])


@functools.cache
def _emitter(name: str) -> Emitter:
    """Most programs need few of these, and importing them all would slow the first compile."""
    match name:
        case "tiles":
            from lamina.backend.emit.cpu.tiles import emit_tiles

            return in_memory(emit_tiles)
        case "sort":
            from lamina.backend.routines.sort import emit_sort

            return in_memory(emit_sort)
        case "top_k":
            from lamina.backend.routines.top_k import emit_top_k

            return in_memory(emit_top_k)
        case "fourier":
            from lamina.backend.routines.fft.transform import emit_fourier

            return in_memory(emit_fourier)
        case "triangular_solve":
            from lamina.backend.routines.triangular_solve import emit_solve

            return in_memory(emit_solve)
        case "cholesky":
            from lamina.backend.routines.factorisations.cholesky import emit_cholesky

            return in_memory(emit_cholesky)
        case "lu":
            from lamina.backend.routines.factorisations.lu import emit_lu

            return in_memory(emit_lu)
        case "qr" | "packed_qr":
            from lamina.backend.routines.factorisations.qr import emit_qr

            return in_memory(emit_qr)
        case "lapack":
            from lamina.backend.routines.lapack import emit_lapack

            return in_memory(emit_lapack)
        case _ if OPS[name].rule.__module__ == tape_ops.__name__:
            from lamina.backend.emit.cpu import tapes

            return tapes.EMITTERS[name]
    return calls.EMITTERS.get(name) or shared_emitter(name)
