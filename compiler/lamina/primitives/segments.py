"""Ragged segments. A `Gather` or `Scatter` by their ids becomes a loop over each segment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamina.core.array import Array, Buffer
from lamina.core.primitive import Mask, Primitive
from lamina.primitives import shapes
from lamina.primitives.elementwise import add, convert, mul, sub
from lamina_dialects.types import I64


@dataclass(frozen=True)
class SegmentIds(Primitive):
    """`(offsets)`: for each position below `size`, the segment that holds it."""

    name = "segment_ids"
    is_view = True

    size: int

    def evaluate(self, offsets: Buffer) -> Buffer:
        ends = np.maximum.accumulate(np.clip(offsets[1:-1], 0, self.size))
        return np.repeat(np.arange(len(offsets) - 1), np.diff(ends, prepend=0, append=self.size))

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        # The lanes' segments are laid end to end. An empty one lies between each two lanes.
        (offsets,), grid = operands, (size, self.size)
        if 0 in grid:
            return shapes.iota(grid, 0)
        moved = add(convert(offsets, I64), mul(shapes.iota(offsets.shape, 0), self.size))
        ids = SegmentIds(size * self.size)(shapes.reshape(moved, (offsets.size,)))
        return sub(shapes.reshape(ids, grid), mul(shapes.iota(grid, 0), offsets.shape[1]))
