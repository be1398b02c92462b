"""The loop whose length is known, and whose xs and ys are arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lamina.control.groups import Groups
from lamina.control.loop import STEP, Loop
from lamina.core.array import Array, Buffer
from lamina.core.conversion import scalar
from lamina.core.graph import Graph
from lamina.core.lowering import Lowering
from lamina.core.types import ArrayType
from lamina.primitives import elementwise, shapes
from lamina.primitives.indexing import DynamicSlice
from lamina_dialects.ir import Value
from lamina_dialects.types import I64


@dataclass(frozen=True)
class Scan(Loop):
    name = "scan"
    looks_back = True

    length: int
    reverse: bool = False
    unroll: int = 1

    @property
    def steps(self) -> int:
        return self.length

    def stacked(self, slice_type: ArrayType) -> ArrayType:
        return slice_type.with_shape((self.length, *slice_type.shape))

    def sliced(self, stack_type: ArrayType) -> ArrayType:
        return stack_type.with_shape(stack_type.shape[1:])

    def backwards(self) -> Loop:
        return replace(self, reverse=not self.reverse)

    def preceding(self, step: Array, first: Array, stack: Array) -> Array:
        if not self.length:
            return first
        starts = elementwise.add(step, 1 if self.reverse else -1), *[scalar(0, I64)] * first.ndim
        row = shapes.reshape(DynamicSlice((1, *first.shape))(stack, *starts), first.shape)
        is_first = elementwise.eq(step, self.length - 1 if self.reverse else 0)
        return elementwise.select(is_first, first, row)

    def interpret(self, operands: Groups[Buffer]) -> Sequence[Buffer]:
        return scan_by_numpy(self.body, operands, self.length, self.reverse)

    def lower(self, build: Lowering, *operands: Value) -> Sequence[Value]:
        given = self.grouped(operands)
        types = self.grouped(self.body.input_types[1:])
        body = build.block(
            [type.tensor for type in (STEP, *types.carries, *types.xs)],
            lambda inner, step, *rest: inner.graph(self.body, [step, *given.constants, *rest]),
        )
        return build.op(
            "scan",
            *given.carries,
            *given.xs,
            regions=[body],
            carries=self.carry_count,
            length=self.length,
            reverse=self.reverse,
            unroll=self.unroll,
        )


def scan_by_numpy(
    body: Graph, operands: Groups[Buffer], length: int, reverse: bool
) -> list[Buffer]:
    carries, count = operands.carries, len(operands.carries)
    rows = []
    for step in range(length)[:: -1 if reverse else 1]:
        slices = (x[step, ...] for x in operands.xs)
        results = body.evaluate(np.array(step, I64), *operands.constants, *carries, *slices)
        carries = results[:count]
        rows.append(results[count:])
    return [*carries, *stack_rows(rows[::-1] if reverse else rows, body.output_types[count:])]


def stack_rows(rows: Sequence[Sequence[Buffer]], types: Iterable[ArrayType]) -> list[Buffer]:
    """For each place in a row, the array of what all the rows hold there."""
    return [
        np.stack([row[place] for row in rows]) if rows else np.empty((0, *type.shape), type.dtype)
        for place, type in enumerate(types)
    ]
