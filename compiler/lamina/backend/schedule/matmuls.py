"""A kernel seen as a batch of matmuls: which of its loops are the rows, columns and depth.

Several loops may count as the rows or the depth, such as the taps and channels of a convolution,
which makes that an implicit GEMM.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeAlias

from lamina.backend.analysis.affine import Axis
from lamina.backend.kernels.kernel import Kernel, Store
from lamina.backend.kernels.terms import Apply, Load
from lamina.backend.rounding import blocks_in
from lamina.backend.schedule.instances import E, Extent, Instance
from lamina.backend.schedule.legality import require
from lamina.backend.schedule.nests import Loop, extent_of, numbers_of, partition
from lamina.backend.targets.dot_products import DotProduct, dot_product
from lamina_dialects.schedules import Matmul, MicroKernel, Pack, Prefetch
from lamina_dialects.types import I64

Strides: TypeAlias = Mapping[Axis, int]
"""The elements that an array's address moves by, for a step of each loop."""


class Factor(NamedTuple):
    load: Load
    strides: Strides


def factor_loads(instance: Instance[Extent]) -> list[Load]:
    return lone_factors(instance.kernel) if instance.setting.width == 1 else []


def lone_factors(kernel: Kernel) -> list[Load]:
    """The factors of a lone dot, if both are arrays in memory, perhaps of a narrower type."""
    loads = []
    has_more = kernel.stores or kernel.checks or kernel.segment or len(kernel.reductions) > 1
    if not kernel.is_dot or has_more:
        return []
    for term in kernel.reductions[0].terms:
        match term:
            case (Load() as load) | Apply(name="convert", operands=[Load() as load]):
                if all(isinstance(part, Axis) or not part.axes for part in load.children()):
                    loads.append(load)
    return loads if len(loads) == 2 else []


def mending_loads(kernel: Kernel) -> list[Load]:
    """Those that are redone for a sum that a zero factor should have kept from being NaN."""
    return kernel.loads if kernel.reductions[0].combine == "dot_keeping_zeros" else []


class Roles(Generic[E]):
    """What a `Matmul` step makes of some loops."""

    def __init__(self, instance: Instance[E], loops: Sequence[Loop[E]], step: Matmul) -> None:
        kernel, factors = instance.kernel, factor_loads(instance)
        require(factors and step.left < 2, "the kernel must multiply two arrays in memory", step)
        parallel, reducing = partition(loops, kernel.reduced)
        sides, named = (*step.rows, step.columns), dict(zip(numbers_of(loops), loops, strict=True))
        require(
            len(set(numbers_of(parallel)) & set(sides)) == len(sides)
            and sorted(step.depth) == sorted(numbers_of(reducing))
            and set(step.backwards) <= set(step.depth),
            f"rows and columns are among {numbers_of(parallel)}, the depth {numbers_of(reducing)}",
            step,
        )
        one_row = Loop(Axis(I64, 0, len(kernel.axes), 1), instance.setting.whole(1))
        self.instance, self.step, self.dtype = instance, step, kernel.reductions[0].total.dtype
        self.rows = [named[number] for number in step.rows] or [one_row]
        self.columns, self.depth = named[step.columns], [named[number] for number in step.depth]
        self.backwards = [named[number] for number in step.backwards]
        self.batch = [loop for loop in parallel if loop.axis.number not in sides]

        def strides(site: Load | Store) -> Strides:
            moves = instance.access(site)
            signs = {
                x.axis: -1 if x.axis.number in step.backwards else 1 for x in (*loops, one_row)
            }
            return {axis: sign * moves.stride(axis) for axis, sign in signs.items()}

        left, right = factors[step.left], factors[1 - step.left]
        self.left, self.right = Factor(left, strides(left)), Factor(right, strides(right))
        self.result = strides(kernel.epilogue[0])
        varies = left.axes & self.columns.axis.axes or any(
            right.axes & x.axis.axes for x in self.rows
        )
        require(not varies, "only the left factor may vary by row, and the right by column", step)

    @property
    def can_sum_in_result(self) -> bool:
        kernel = self.instance.kernel
        (first, *others), total = kernel.epilogue, kernel.reductions[0].total
        depth = math.prod(loop.span.room for loop in self.depth)
        is_whole = depth == math.prod(axis.extent for axis in kernel.reduced)
        is_dense = self.result[self.columns.axis] == 1
        return not others and first.term is total and is_whole and is_dense

    @property
    def instruction(self) -> DotProduct | None:
        """The one that a micro-kernel with a `group` would use."""
        factors = self.left.load.dtype, self.right.load.dtype
        return dot_product(self.instance.target, *factors, self.dtype)

    def number_of(self, factor: Factor) -> int:
        """Among the inputs, as steps count them. A broadcast scalar comes after them all."""
        return [*self.instance.inputs, factor.load.array].index(factor.load.array)

    def right_pack(self, micro: MicroKernel) -> Pack:
        dense = self.depth[-1] if micro.dots else self.columns
        return Pack(self.number_of(self.right), dense.axis.number)

    @property
    def left_pack(self) -> Pack:
        """The copy is dense along the depth if the factor is, and else along the rows."""
        is_along_depth = self.left.strides[self.depth[-1].axis] == 1
        dense = self.depth[-1] if is_along_depth else self.rows[-1]
        return Pack(self.number_of(self.left), dense.axis.number)

    @property
    def transposing_left_pack(self) -> Pack | None:
        """The copy is dense along the depth, though the factor is dense along the rows."""
        strides, last = self.left.strides, self.depth[-1].axis
        can = strides[self.rows[-1].axis] == 1 and strides[last] != 1
        return Pack(self.number_of(self.left), last.number) if can else None

    @property
    def left_prefetch(self) -> Prefetch | None:
        """Of the next micro-kernel's rows. It needs the left factor to be a plain matrix."""
        strides, sides = self.left.strides, (self.rows, self.depth)
        is_even = all(even_run(loops, strides) == len(loops) for loops in sides)
        can = is_even and any(strides[loops[-1].axis] == 1 for loops in sides)
        return Prefetch(self.rows[-1].axis.number, 1, (self.number_of(self.left),)) if can else None

    def prefetch(self, depth: Blocks[E], *, is_prepacked: bool) -> Prefetch | None:
        """It needs the right factor's blocks to be runs of memory, evenly apart."""
        strides, loops = self.right.strides, depth.loops
        is_dense = 1 in (strides[self.columns.axis], strides[loops[-1].axis])
        can = is_prepacked or (is_dense and even_run(loops, strides) == len(loops))
        return Prefetch(self.columns.axis.number, 1, (self.number_of(self.right),)) if can else None

    def must_pack(self, depth: Blocks[E], micro: MicroKernel) -> bool:
        """Whether a micro-kernel cannot read a block of the right factor as it lies."""
        strides, loops = self.right.strides, depth.loops
        is_dense = strides[(loops[-1] if micro.dots else self.columns).axis] == 1
        return micro.group > 1 or even_run(loops, strides) < len(loops) or not is_dense

    def depth_run(self, loops: Sequence[Loop[E]], factor: Factor, micro: MicroKernel) -> int:
        """How many of the depth's last loops are packed as one. Groups end where such runs do."""
        factors = [self.left, self.right] if micro.group > 1 else [factor]
        return min(even_run(loops, each.strides) for each in factors)

    def depth_steps(self, loops: Sequence[Loop[E]], micro: MicroKernel) -> int:
        """The most that a micro-kernel takes through some loops of the depth."""
        run = self.depth_run(loops, self.right, micro)
        return extent_of(loops[:-run]) * blocks_in(extent_of(loops[-run:]), micro.group)


def even_run(loops: Sequence[Loop[Extent]], strides: Strides) -> int:
    """How many of the last loops move through an array as one loop would."""
    count = 1
    while count < len(loops):
        outer, inner = loops[-count - 1], loops[-count]
        is_even = strides[outer.axis] == strides[inner.axis] * inner.span.room
        if not is_even or not inner.span.is_fixed:
            break
        count += 1
    return count


@dataclass(frozen=True)
class Blocks(Generic[E]):
    """Tiled loops. A block is `size` steps of the loop `tiled`, each with all the `inner` loops."""

    outer: Sequence[Loop[E]]
    tiled: Loop[E]
    size: int
    inner: Sequence[Loop[E]]

    @property
    def loops(self) -> list[Loop[E]]:
        """Those of the largest block."""
        size = replace(self.tiled.span, longest=self.size, reach=None)
        return [replace(self.tiled, span=size), *self.inner]

    @property
    def longest(self) -> int:
        return self.size * extent_of(self.inner)

    def has_whole_groups(self, micro: MicroKernel) -> bool:
        """Of a depth: whether no block but the last ends inside a micro-kernel's group."""
        return self.is_single or self.longest % micro.group == 0

    @property
    def is_single(self) -> bool:
        loops = [*self.outer, self.tiled]
        return extent_of(loops) == self.size and all(loop.span.reach is None for loop in loops)
