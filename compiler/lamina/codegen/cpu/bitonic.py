"""A bitonic sort of integers in memory, as three small functions that a module shares.

It makes n log² n comparisons, but a vector of them is one instruction and none is a branch, so
it keeps up with a vectorised quicksort, has no bad input, and splits evenly among threads.

Offsets and sizes count bytes. A block is a power of two in size and starts at a multiple of it.
Merging needs one half of a block ascending and the other descending, so a descending block is held
complemented, and every comparison is ascending. The block that holds the end is never descending.
So whatever a block has past the end may be taken for the greatest integer, and needs no memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lamina.codegen.code import Carries, Code
from lamina.codegen.cpu.networks import halving_stages, run_stages, sort_vectors
from lamina.codegen.memory import advance, load, store
from lamina.codegen.register import POINTER, Reg
from lamina_dialects.types import I64, DType

GROUP = 4  # Vectors that are finished together in registers. The length is a multiple of it.
RADIX = 8  # Vectors that a pass loads at once, which serves three stages.


def for_sizes(
    first: Reg, goes_on: Callable[[Reg], Reg], step: int, body: Callable[[Reg], None]
) -> Reg:
    """Run `body` on `first`, shifted left by `step` bits each time, and give the size that ends it."""

    def advanced(size: Carries) -> Carries:
        body(size[0])
        return [size[0] << step if step > 0 else size[0] >> -step]

    return first.code.repeat(lambda size: (goes_on(size[0]), size), advanced, [first])[0]


@dataclass(frozen=True)
class Bitonic:
    """The `end` bytes at `data`, which is aligned to a vector."""

    data: Reg
    end: Reg
    dtype: DType

    @property
    def code(self) -> Code:
        return self.data.code

    @property
    def vector_bytes(self) -> int:
        return self.code.target.vector_bytes

    @property
    def width(self) -> int:
        return self.vector_bytes // self.dtype.itemsize

    def sort(self, start: Reg, size: Reg) -> None:
        """Sort one block."""
        self._call(Bitonic._sort, start, size)

    def merge(self, start: Reg, size: Reg, level: Reg) -> None:
        """Sort one bitonic block, which is all or part of a block of the size `level`."""
        self._call(Bitonic._merge, start, size, level)

    def spread(self, start: Reg, stop: Reg, stride: Reg) -> None:
        """Three stages of merging a block of RADIX strides, for a part of its first stride."""
        self._call(Bitonic._spread, start, stop, stride)

    def _call(self, method: Callable[..., None], *numbers: Reg) -> None:
        def body(data: Reg, end: Reg, *numbers: Reg) -> None:
            method(Bitonic(data, end, self.dtype), *numbers)

        name, parameters = f"bitonic{method.__name__}_{self.dtype}", [I64] * (1 + len(numbers))
        function = self.code.routine(name, [POINTER, *parameters], body)
        self.code.call(function, [self.data, self.end, *numbers])

    def _sort(self, start: Reg, size: Reg) -> None:
        code, stop = self.code, (start + size).min(self.end)
        group = code.index(GROUP * self.vector_bytes)

        def sort_group(at: Reg) -> None:
            descending = self._is_descending(at, group)
            vectors = sort_vectors([vector ^ descending for vector in self._load(at)])
            self._store(vectors, at, self._turn(at, group))

        def merge_all(level: Reg) -> None:
            code.each(start, stop, level, lambda at: self.merge(at, level, level))

        code.each(start, stop, group, sort_group)
        for_sizes(group * 2, lambda level: level <= size, 1, merge_all)

    def _merge(self, start: Reg, size: Reg, level: Reg) -> None:
        code, stop, group = self.code, (start + size).min(self.end), GROUP * self.vector_bytes
        part = size >> RADIX.bit_length() - 1
        self._spread(start, (start + part).min(self.end), part)

        def finish_group(at: Reg) -> None:
            # This may repeat the last stages of the pass above, which does no harm.
            vectors = run_stages(self._load(at), halving_stages(GROUP * self.width))
            self._store(vectors, at, self._turn(start, level))

        def finish_groups() -> Carries:
            code.each(start, stop, group, finish_group)
            return ()

        def merge_parts() -> Carries:
            code.each(start, stop, part, lambda at: self.merge(at, part, level))
            return ()

        code.branch(part <= group, finish_groups, merge_parts)

    def _spread(self, start: Reg, stop: Reg, stride: Reg) -> None:
        code = self.code
        past_end = code.stack(self.vector_bytes)
        store(code.constant(np.iinfo(self.dtype).max, self.dtype, self.width), past_end)

        def step(at: Reg) -> None:
            offsets = [at + stride * number for number in range(RADIX)]
            pointers = [(o < self.end).select(advance(self.data, o), past_end) for o in offsets]
            vectors = [load(pointer, self.dtype, self.width) for pointer in pointers]
            masks = [mask * self.width for mask in halving_stages(RADIX)]
            for vector, pointer in zip(run_stages(vectors, masks), pointers, strict=True):
                store(vector, pointer)

        code.each(start, stop, self.vector_bytes, step)

    def _is_descending(self, at: Reg, level: Reg) -> Reg:
        """All ones or all zeros. Neighbours differ, and the last block is ascending."""
        return -((at ^ self.end - 1) & level).ne(0).resize(self.dtype)

    def _turn(self, at: Reg, level: Reg) -> Reg:
        """What takes a sorted block to the form in which the next level holds it."""
        return self._is_descending(at, level) ^ self._is_descending(at, level * 2)

    def _pointers(self, at: Reg) -> list[Reg]:
        first = advance(self.data, at)
        return [advance(first, number * self.vector_bytes) for number in range(GROUP)]

    def _load(self, at: Reg) -> list[Reg]:
        return [load(pointer, self.dtype, self.width) for pointer in self._pointers(at)]

    def _store(self, vectors: Sequence[Reg], at: Reg, complement: Reg) -> None:
        for vector, pointer in zip(vectors, self._pointers(at), strict=True):
            store(vector ^ complement, pointer)
