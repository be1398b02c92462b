"""Chooses how a group of kernels is cut into tiles, and among how many tasks.

Everything here depends on shapes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from lamina.codegen.kernels.sizes import SHORT_AXIS
from lamina.passes.fusion.footprints import Footprint
from lamina_dialects.ir import Op, Value

TASK_WORK = 1 << 18  # Scalar operations: a few microseconds, well above the cost of a hand-over.
MOST_TASKS = 64
SHARED_TILE_BYTES = 48 << 10  # For kernels that pass values on, through the L1 cache.
LONE_TILE_BYTES = 256 << 10
L2_BYTES = 512 << 10
VECTOR = 16  # Elements, at most.
RUN = 64  # Contiguous elements, below which prefetching and wide register blocks suffer.
PRODUCT_ROWS = 96  # Enough to pay for packing the other factor again for each tile.
LONE_PRODUCT_ROWS = 512
SHARE_OF_A_SUM = 64  # Steps that a task adds up, at least, for each partial result it writes.

SharedAxis: TypeAlias = dict[Op, int]
"""One loop of each kernel, such that kernels pass values only within a step of it."""


class Cut(NamedTuple):
    axis: SharedAxis
    extent: int
    size: int


@dataclass(frozen=True)
class Tileable:
    members: dict[Op, Footprint]
    axes: list[SharedAxis]

    @property
    def work(self) -> int:
        return sum(member.work for member in self.members.values())

    @property
    def has_product(self) -> bool:
        return any(member.is_product for member in self.members.values())

    @property
    def nbytes(self) -> int:
        return sum(self.touched_bytes.values())

    @cached_property
    def touched_bytes(self) -> dict[Value, int]:
        """Of each array. A kernel that takes one row of it touches no more than that."""
        touched: dict[Value, int] = {}
        for member in self.members.values():
            for value, _ in member.touched:
                nbytes = min(value.type.size, member.reach) * value.dtype.itemsize
                touched[value] = max(touched.get(value, 0), nbytes)
        return touched

    def extent(self, axis: SharedAxis) -> int:
        op, loop = next(iter(axis.items()))
        return self.members[op].extents[loop]

    def arrays_along(self, axis: SharedAxis) -> dict[Value, int]:
        """The arrays that are cut with an axis, and along which of their own."""
        return {
            value: following.index(axis[op])
            for op, member in self.members.items()
            for value, following in member.touched
            if axis[op] in following
        }

    def is_reduced(self, axis: SharedAxis) -> bool:
        return any(axis[op] in member.reduced for op, member in self.members.items())

    def is_reused_along(self, axis: SharedAxis) -> bool:
        """Whether a product reads one factor again for each step along an axis."""
        return any(
            member.is_product and axis[op] not in following and len(following) > 1
            for op, member in self.members.items()
            for _, following in member.touched
        )

    def inner_rows(self, axis: SharedAxis) -> int:
        """The rows that one step along an axis gives every product."""
        products = [(op, member) for op, member in self.members.items() if member.is_product]
        return min((member.inner_rows[axis[op]] for op, member in products), default=1)

    def steps_for(self, rows: int, axis: SharedAxis) -> int:
        return -(-rows // self.inner_rows(axis))

    def stride(self, axis: SharedAxis) -> int:
        """Elements between steps along an axis: in a product, else in the largest array."""
        arrays = self.arrays_along(axis)
        products = {
            v for op, member in self.members.items() if member.is_product for v in op.results
        }
        largest = max(arrays, key=lambda value: (value in products, value.type.size), default=None)
        return 1 if largest is None else math.prod(largest.shape[arrays[largest] + 1 :])

    def transposes(self, axis: SharedAxis) -> bool:
        """Whether an axis is dense in a large array, though not in the largest one."""
        strides = [
            math.prod(value.shape[following.index(axis[op]) + 1 :])
            for op, member in self.members.items()
            for value, following in member.touched
            if axis[op] in following and not member.is_product
            if 4 * value.type.size >= math.prod(member.extents)
        ]
        return 1 in strides and max(strides) > SHORT_AXIS

    def preferred_axes(self) -> list[SharedAxis]:
        """Outermost first, so that tiles are contiguous. Of a product's own, the longest."""

        largest = max(self.touched_bytes, key=self.touched_bytes.__getitem__, default=None)

        def rank(axis: SharedAxis) -> tuple[bool, int]:
            is_reused = self.is_reused_along(axis)
            extent = (
                self.extent(axis) * self.inner_rows(axis) // (4 if self.is_reduced(axis) else 1)
            )
            # A cut that the largest array does not follow would have it read again for each tile.
            rereads = not self.has_product and largest not in self.arrays_along(axis)
            return is_reused or rereads, -(extent if is_reused else self.stride(axis))

        return sorted(self.axes, key=rank)

    def smallest_tile(self, axis: SharedAxis) -> int:
        if self.is_reused_along(axis) or self.stride(axis) <= SHORT_AXIS or self.transposes(axis):
            return self.steps_for(RUN, axis)
        return max(member.lanes for member in self.members.values())

    def most_tiles(self) -> int:
        return math.prod(-(-self.extent(axis) // self.smallest_tile(axis)) for axis in self.axes)

    def choose(self, *, threads: bool) -> tuple[list[Cut], int]:
        """The cuts, and the number of tasks."""
        wanted = min(max(self.work // TASK_WORK, 1), MOST_TASKS) if threads else 1
        (first, *others) = self.members.values()
        if wanted == 1 and not others and not first.reduced and self.nbytes < L2_BYTES:
            return [], 1
        budget = SHARED_TILE_BYTES if len(self.members) > 1 else LONE_TILE_BYTES
        transposes = any(map(self.transposes, self.axes))
        if transposes:  # Each cache line is used a piece at a time, so tiles must be square.
            budget = SHARED_TILE_BYTES
        if self.has_product:  # Smaller tiles would repeat more packing.
            wanted, budget = min(wanted, max(self.work // (256 * TASK_WORK), 4)), L2_BYTES
        is_lone_product = self.has_product and len(self.members) == 1
        shares: dict[Value, float] = {}
        cuts: list[Cut] = []
        tiles = 1
        for axis in self.preferred_axes():
            extent, arrays = self.extent(axis), self.arrays_along(axis)
            step_bytes = (
                sum(self.touched_bytes[v] * shares.get(v, 1) for v in arrays) / extent + 1e-9
            )
            fewest = self.steps_for(PRODUCT_ROWS, axis) * self.is_reused_along(axis)
            fitting = max(int(budget / step_bytes), fewest)
            size = min(fitting, -(-extent * tiles // wanted))
            if is_lone_product and self.is_reused_along(axis) and self.stride(axis) > 1:
                # Cutting the columns repeats no packing, so let them supply the tasks.
                most = self.steps_for(LONE_PRODUCT_ROWS, axis)
                size = max(size, min(most, extent * self._column_tiles() // wanted))
            size = self._rounded(axis, size, step_bytes)
            if size >= extent:
                continue
            cuts.append(Cut(axis, extent, size))
            tiles *= -(-extent // size)
            shares |= {value: shares.get(value, 1) * size / extent for value in arrays}
            largest = 2 * budget if transposes else 2 * L2_BYTES if others else math.inf
            if 2 * tiles > wanted and size * step_bytes <= largest:
                break
        return cuts, min(wanted, tiles, self._most_partials(cuts))

    def _column_tiles(self) -> int:
        columns = [
            axis for axis in self.axes if self.stride(axis) == 1 and not self.is_reduced(axis)
        ]
        return max([self.extent(axis) // RUN for axis in columns] + [1])

    def _rounded(self, axis: SharedAxis, size: int, step_bytes: float) -> int:
        """A size near the one given that is whole vectors, and leaves no small last tile."""
        extent, multiple = self.extent(axis), self.smallest_tile(axis)
        if multiple == 1 and extent >= 4 * VECTOR and VECTOR * step_bytes <= L2_BYTES:
            multiple = VECTOR
        size = max(size, multiple)
        if self.is_reused_along(axis) and self.stride(axis) > 1:
            multiple = self.steps_for(VECTOR, axis)
        size = -(-extent // -(-extent // size))
        return size + -size % multiple

    def _most_partials(self, cuts: list[Cut]) -> int:
        limits = [
            member.most_partials
            or max(math.prod(member.extents[loop] for loop in member.reduced) // SHARE_OF_A_SUM, 1)
            for op, member in self.members.items()
            if any(cut.axis[op] in member.reduced for cut in cuts)
        ]
        return min(limits, default=MOST_TASKS)
