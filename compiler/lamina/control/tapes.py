"""Tapes, and the loop of run-time length that reads and writes them.

A tape is a scalar that stands for a sequence of arrays, so arrays of tapes and tapes of tapes need
nothing more. It reads as zeros beyond what was written, which makes the blank tape its zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.control.groups import Groups
from lamina.control.lanes import in_lanes
from lamina.control.loop import STEP, Loop
from lamina.control.scan import scan_by_numpy
from lamina.core.array import Array, Buffer
from lamina.core.lowering import Lowering
from lamina.core.primitive import Mask, Operand, Primitive, Tangent
from lamina.core.types import ArrayType
from lamina.execution.tapes import length_of, play, record
from lamina.primitives import shapes
from lamina.primitives.tangents import TANGENT_SPACES, TangentSpace, add_tangents, has_tangent
from lamina_dialects.builder import Builder
from lamina_dialects.ir import Value
from lamina_dialects.table import Effect
from lamina_dialects.types import I64, DType, TensorType, is_tape, tape_dtype, tape_element


def tape_type(element: ArrayType) -> ArrayType:
    dtype = tape_dtype(element.tensor)
    if has_tangent(element):
        TANGENT_SPACES[dtype] = TangentSpace(dtype, blank_tapes, AddTapes())
    return ArrayType((), dtype)


def blank_tapes(type: ArrayType) -> Array:
    return shapes.broadcast(BlankTape(type.dtype)(), type.shape, ())


@dataclass(frozen=True)
class BlankTape(Primitive):
    name = "blank_tape"
    is_view = True

    dtype: DType

    def evaluate(self) -> Buffer:
        return np.zeros((), self.dtype)


@dataclass(frozen=True)
class AddTapes(Primitive):
    """Add two arrays of tapes, element by element."""

    name = "add_tapes"
    effect = Effect.PURE

    def result_types(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands[:1]

    def evaluate(self, first: Buffer, second: Buffer) -> Any:
        if not is_tape(first.dtype):
            return first + second
        total = np.empty(first.shape, first.dtype)
        for place in np.ndindex(first.shape):
            tapes = first[*place, ...], second[*place, ...]
            length = max(map(length_of, tapes))
            total[place] = record(self.evaluate(*(play(tape, length) for tape in tapes)))
        return total

    def lower(self, build: Lowering, *operands: Value) -> Sequence[Value]:
        return _build_sum(build, *operands)

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        return add_tangents(*tangents)

    def transpose(self, cotangent: Array, *operands: Operand) -> Sequence[Tangent]:
        return [cotangent, cotangent]

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        return in_lanes(self, operands, batched, size)[0][0]


def _build_sum(build: Builder, first: Value, second: Value) -> Sequence[Value]:
    if not is_tape(first.dtype):
        return build.op("add", first, second)
    if first.shape:
        body = build.region([TensorType(first.shape[1:], first.dtype)] * 2, _build_sum)
        return build.op("lanes", first, second, regions=[body], count=first.shape[0])

    def step(build: Builder, index: Value, total: Value) -> Sequence[Value]:
        (element,) = _build_sum(build, _read(build, first, index), _read(build, second, index))
        return build.op("tape_write", total, index, element)

    length = build("max", build("tape_length", first), build("tape_length", second))
    blank, body = (
        build("blank_tape", dtype=first.dtype),
        build.region([STEP.tensor, first.type], step),
    )
    return build.op("for", build.constant(0, I64), length, blank, regions=[body])


def _read(build: Builder, tape: Value, index: Value) -> Value:
    shape, dtype = tape_element(tape.dtype)
    return build("tape_read", tape, index, shape=shape, dtype=dtype)


@dataclass(frozen=True)
class LoopOnTapes(Loop):
    """A loop whose length is known only at run time. Its xs and ys are tapes."""

    def stacked(self, slice_type: ArrayType) -> ArrayType:
        return tape_type(slice_type)

    def sliced(self, stack_type: ArrayType) -> ArrayType:
        return ArrayType(*tape_element(stack_type.dtype))

    def first_state(self, build: Builder, given: Groups[Value]) -> list[Value]:
        """What the dialect's loop carries: the carries, and then the tapes that it writes."""
        tapes = self.result_types()[self.carry_count :]
        return [*given.carries, *(build("blank_tape", dtype=tape.dtype) for tape in tapes)]

    def next_state(
        self, build: Lowering, given: Groups[Value], step: Value, state: Sequence[Value]
    ) -> list[Value]:
        count, slices = self.carry_count, [_read(build, tape, step) for tape in given.xs]
        results = build.graph(self.body, [step, *given.constants, *state[:count], *slices])
        pairs = zip(state[count:], results[count:], strict=True)
        return results[:count] + [build("tape_write", tape, step, y) for tape, y in pairs]


@dataclass(frozen=True)
class TapeScan(LoopOnTapes):
    """Its first constant is the number of steps, an int64."""

    name = "fori_loop"
    governed_by = "constants"

    reverse: bool = False

    def backwards(self) -> Loop:
        return replace(self, reverse=not self.reverse)

    def interpret(self, operands: Groups[Buffer]) -> Sequence[Buffer]:
        length, count = max(int(operands.constants[0]), 0), self.carry_count
        played = replace(operands, xs=[play(tape, length) for tape in operands.xs])
        results = scan_by_numpy(self.body, played, length, self.reverse)
        return [*results[:count], *map(record, results[count:])]

    def lower(self, build: Lowering, *operands: Value) -> Sequence[Value]:
        given, length = self.grouped(operands), operands[0]
        state = self.first_state(build, given)

        def step(build: Lowering, index: Value, *state: Value) -> list[Value]:
            if self.reverse:
                index = build("sub", build("sub", length, build.constant(1, I64)), index)
            return self.next_state(build, given, index, state)

        body = build.block([STEP.tensor, *(value.type for value in state)], step)
        return build.op("for", build.constant(0, I64), length, *state, regions=[body])
