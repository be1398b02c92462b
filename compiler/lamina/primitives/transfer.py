"""Putting an array on a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lamina.core.array import Array, Buffer
from lamina.core.lowering import Lowering
from lamina.core.primitive import Mask, Operand, Primitive, Tangent
from lamina.core.types import ArrayType
from lamina_dialects.ir import Value
from lamina_dialects.table import Effect


@dataclass(frozen=True)
class Transfer(Primitive):
    """The first operand, on the device of the second, which is a scalar that marks the place.

    A compiled program runs where its operands are, so there this is the identity: by capturing the
    marker, the whole program has moved.
    """

    name = "transfer"
    effect = Effect.PURE

    def result_types(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return operands[:1]

    def lower(self, build: Lowering, *operands: Value) -> Sequence[Value]:
        return operands[:1]

    def evaluate(self, x: Buffer, marker: Buffer) -> Buffer:
        return x

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        return None if tangents[0] is None else self(tangents[0], operands[1])

    def transpose(self, cotangent: Array, x: Operand, marker: Array) -> Sequence[Tangent]:
        return [self(cotangent, marker)]

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        return self(*operands)


transfer = Transfer()
