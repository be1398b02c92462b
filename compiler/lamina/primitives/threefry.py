"""The block cipher from which all random numbers come."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lamina.core.array import Array, Buffer
from lamina.core.lowering import Lowering
from lamina.core.primitive import Mask, Operation
from lamina.core.types import ArrayType
from lamina.primitives.elementwise import aligned_batch
from lamina_dialects.ir import Value
from lamina_dialects.threefry import encipher


def _rotate_left(word: Buffer, count: int) -> Buffer:
    return word << count | word >> 32 - count


@dataclass(frozen=True)
class Threefry(Operation):
    """The two words of an enciphered counter, elementwise, from a key's two words and its own."""

    name = "threefry_high"
    data_operands = 0

    def result_types(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return [*super().result_types(*operands)] * 2

    def lower(self, build: Lowering, *operands: Value) -> Sequence[Value]:
        return build("threefry_high", *operands), build("threefry_low", *operands)

    def evaluate_all(self, *operands: Buffer) -> Sequence[Buffer]:
        return encipher(_rotate_left, *operands)

    def batch_all(
        self, operands: Sequence[Array], batched: Mask, size: int
    ) -> tuple[Sequence[Array], Sequence[bool]]:
        return self.bind(aligned_batch(operands, batched, size)), (True, True)
