"""Emits loops and branches, which inside vector lanes run under a mask."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lamina.codegen.code import Carries
from lamina.codegen.cpu.blocks import (
    Places,
    all_opened,
    emit_block,
    emitter,
    locate,
    opened,
    put,
    with_temporaries,
)
from lamina.codegen.cpu.frame import Frame
from lamina.codegen.cpu.nest import Span, lane_mask
from lamina.codegen.cpu.storage import Memory, Registers, Storage
from lamina.codegen.kernels.work import work
from lamina.codegen.register import Reg
from lamina_dialects.ir import Block, Op
from lamina_dialects.types import BOOL, I64, TensorType

# A loop this short, with all that is inside it, ends before Ctrl-C would be missed.
UNWATCHED_STEPS = 64
UNWATCHED_WORK = 1 << 30


@dataclass
class _Carry:
    """One carry of a loop: registers, a buffer updated in place, or two buffers that swap."""

    type: TensorType
    home: Memory | None
    spare: Memory | None
    swaps: bool

    @property
    def count(self) -> int:
        return self.type.size if self.home is None else 2 * self.swaps

    def buffers(self, registers: Carries) -> tuple[Storage, Memory | None]:
        """The carry's value, and where its next one goes."""
        if self.home is None:
            return Registers(list(registers)), None
        if not self.swaps:
            return self.home, self.spare
        return replace(self.home, pointer=registers[0]), replace(self.home, pointer=registers[1])


class _Loop:
    """A loop's carries, as one flat list of registers."""

    def __init__(self, frame: Frame, op: Op, places: Places) -> None:
        self.frame, self.body = frame, op.regions[-1]
        self.carries: list[_Carry] = []
        self.initial: list[Reg] = []
        starts = op.operands[len(op.operands) - len(op.results) :]
        for number, (start, home) in enumerate(zip(starts, places, strict=True)):
            spare = locate(frame, op, number, (), "spares")
            # Lanes leave at different steps, so they could not agree on which buffer is which.
            swaps = bool(home and spare and frame.width == 1 and home.strides == spare.strides)
            self.carries.append(_Carry(start.type, home, spare, swaps))
            if home is None:
                self.initial += [element.splat(frame.width) for element in frame.elements(start)]
            elif spare and swaps:
                self.initial += [home.pointer, spare.pointer]

    def split(self, flat: Carries) -> list[tuple[_Carry, Carries]]:
        parts, start = [], 0
        for carry in self.carries:
            parts.append((carry, flat[start : start + carry.count]))
            start += carry.count
        return parts

    def values(self, flat: Carries) -> list[Storage]:
        return [carry.buffers(own)[0] for carry, own in self.split(flat)]

    def step(self, flat: Carries, counter: Carries = (), active: Reg | None = None) -> list[Reg]:
        """Run the body. Lanes that are not `active` keep their carries."""
        frame = self.frame if active is None else self.frame.masked(active)
        parts = self.split(flat)
        arguments = [*(Registers([index]) for index in counter), *self.values(flat)]
        results = emit_block(frame, self.body, arguments, [c.buffers(own)[1] for c, own in parts])
        following: list[Reg] = []
        for (carry, own), result in zip(parts, results, strict=True):
            if isinstance(result, Registers):
                new = result.elements
                following += new if active is None else map(active.select, new, own)
            elif carry.swaps:
                following += [own[1], own[0]]
            elif carry.spare and carry.home:
                put(frame, carry.spare, carry.home, carry.type)
        return following

    def results(self, flat: Carries) -> list[Storage]:
        results = self.values(flat)
        for number, (carry, result) in enumerate(zip(self.carries, results, strict=True)):
            if carry.swaps and carry.home and isinstance(result, Memory):
                bring_home = functools.partial(put, self.frame, result, carry.home, carry.type)
                self.frame.code.when(_differ(result.pointer, carry.home.pointer), bring_home)
                results[number] = carry.home
        return results

    def while_any(self, active: Reg) -> Reg:
        return self.frame.masked(active).any_lane() & self.frame.is_running()


def _differ(first: Reg, second: Reg) -> Reg:
    return first.cast("llvm.ptrtoint", I64).ne(second.cast("llvm.ptrtoint", I64))


@emitter("for")
def _for(frame: Frame, op: Op, places: Places) -> Sequence[Storage]:
    code, loop = frame.code, _Loop(frame, op, places)
    lower, upper = map(frame.scalar, op.operands[:2])
    is_known = None not in (lower.constant, upper.constant)
    is_short = is_known and upper.constant - lower.constant <= UNWATCHED_STEPS
    if is_short and work(op) <= UNWATCHED_WORK:
        final = code.loop(lower, upper, 1, lambda i, flat: loop.step(flat, [i]), loop.initial)
        return loop.results(final)

    def test(flat: Carries) -> tuple[Reg, Carries]:
        return loop.while_any(flat[0] < upper), flat

    def body(flat: Carries) -> Carries:
        active = flat[0] < upper
        return [flat[0] + 1, *loop.step(flat[1:], flat[:1], active if active.width > 1 else None)]

    return loop.results(code.repeat(test, body, [lower, *loop.initial])[1:])


@emitter("while")
def _while(frame: Frame, op: Op, places: Places) -> Sequence[Storage]:
    loop = _Loop(frame, op, places)

    def test(flat: Carries) -> tuple[Reg, Carries]:
        # A lane that has finished is not asked again, since the test may hold a check.
        asked = frame.masked(flat[0]) if frame.width > 1 else frame
        emit_block(asked, op.regions[0], loop.values(flat[1:]), [None])
        verdict = asked.scalar(op.regions[0].results[0])
        active = verdict & flat[0] if frame.width > 1 else verdict
        return loop.while_any(active), [active, *flat[1:]]

    def body(flat: Carries) -> Carries:
        return [flat[0], *loop.step(flat[1:], (), flat[0] if frame.width > 1 else None)]

    everyone = frame.code.constant(True, BOOL, frame.width)
    return loop.results(frame.code.repeat(test, body, [everyone, *loop.initial])[1:])


@emitter("switch")
def _switch(frame: Frame, op: Op, places: Places) -> Sequence[Storage]:
    code, index, last = frame.code, frame.scalar(op.operands[0]), len(op.regions) - 1
    in_registers = [value for value, place in zip(op.results, places, strict=True) if place is None]

    def run(frame: Frame, branch: Block) -> Carries:
        results = emit_block(frame, branch, (), places)
        return [part for held in results if isinstance(held, Registers) for part in held.elements]

    def among(frame: Frame, first: int, last: int) -> Carries:
        if first == last:
            return run(frame, op.regions[first])
        middle = (first + last) // 2
        is_high = index if index.dtype == BOOL else index > middle
        if index.width == 1:
            return code.branch(
                is_high, lambda: among(frame, middle + 1, last), lambda: among(frame, first, middle)
            )
        high = if_any(frame.masked(is_high), middle + 1, last)
        return list(map(is_high.select, high, if_any(frame.masked(~is_high), first, middle)))

    def if_any(frame: Frame, first: int, last: int) -> Carries:
        unused = [code.constant(0, x.dtype) for x in in_registers for _ in range(x.type.size)]
        return code.branch(frame.any_lane(), lambda: among(frame, first, last), lambda: unused)

    flat = iter(among(frame, 0, last))
    return [
        place or Registers([next(flat) for _ in range(value.type.size)])
        for value, place in zip(op.results, places, strict=True)
    ]


def run_lanes(frame: Frame, op: Op, results: Sequence[Memory], span: Span) -> None:
    """The lanes of a `lanes` op that lie in `span`."""
    (body,), width = op.regions, op.annotations["width"]
    operands = [frame.memory(value) for value in op.operands]

    def some_lanes(offset: Reg) -> None:
        inner, first = frame, span.start + offset
        if width > 1:
            is_ragged = span.multiple % width != 0
            mask = lane_mask(span.length - offset, width) if is_ragged else None
            inner = replace(frame, width=width, mask=mask)
        rows = [memory.row(first, width) for memory in operands]
        arguments = [
            opened(inner, row, a.type) for row, a in zip(rows, body.arguments, strict=True)
        ]
        wanted = [memory.row(first, width) for memory in results]
        for result, row in zip(emit_block(inner, body, arguments, wanted), wanted, strict=True):
            if isinstance(result, Registers):
                inner.store_elements(result.elements, row)

    frame.code.each(0, span.length, width, some_lanes)


@emitter("lanes")
def _lanes(frame: Frame, op: Op, places: Places) -> Sequence[Storage]:
    memories = with_temporaries(frame, op, places)
    if op.attributes["count"]:
        run_lanes(frame, op, memories, Span.whole(frame.code, op.attributes["count"]))
    return all_opened(frame, op, memories)
