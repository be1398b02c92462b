"""What a matmul's schedule asks for: its roles, micro-kernel, blocks and copies."""

from __future__ import annotations

from dataclasses import replace

from lamina.backend.emit.nest import Loops
from lamina.backend.emit.spans import Span
from lamina.backend.rounding import round_up
from lamina.backend.routines.matmul.micro_kernels import Feature, TypedMicroKernel
from lamina.backend.schedule.instances import Instance
from lamina.backend.schedule.legality import all_of, allow, one_of, require
from lamina.backend.schedule.matmuls import Blocks, Roles
from lamina.backend.schedule.nests import loops_of
from lamina.backend.schedule.prepacking import prepack_step
from lamina_dialects.schedules import (
    Accumulate,
    Collapse,
    Matmul,
    MicroKernel,
    Pack,
    Prefetch,
    Prepack,
    Steps,
    Tile,
)


class Plan:
    def __init__(self, instance: Instance[Span], steps: Steps) -> None:
        kinds = Collapse | Matmul | MicroKernel | Tile | Pack | Prepack | Prefetch | Accumulate
        allow(steps, kinds, "a matmul")
        kernel, (step,), shapes = instance.kernel, all_of(steps, Matmul), all_of(steps, MicroKernel)
        self.roles = roles = Roles(instance, loops_of(instance, steps, kernel.reduced), step)
        require(shapes, "a matmul needs a micro-kernel")
        sizes = {tile.axis: tile.size for tile in all_of(steps, Tile)}
        self.rows, self.columns, self.depth = (
            _blocks(loops, sizes) for loops in (roles.rows, [roles.columns], roles.depth)
        )
        require(not sizes, "a matmul has at most one tile each for its rows, columns and depth")
        self.prepack = self._prepack(shapes[0], one_of(steps, Prepack))
        packs = all_of(steps, Pack)
        self.packs_left, self.packs_right = self._packs(shapes[0], packs)
        self.transposes_left = self.packs_left and roles.left_pack not in packs
        self.micro = micro = self._typed(shapes[0])
        is_whole = self.columns.is_single or self.columns.size % micro.columns == 0
        require(is_whole, f"a tile of columns must be whole micro-kernels, of {micro.columns} each")
        self.padded_columns = round_up(self.columns.longest, micro.columns)
        # The columns of a block that are packed and multiplied at a time.
        self.strip = micro.columns if self.packs_left else self.padded_columns
        for tile in (x for x in all_of(steps, Tile) if x.strip):
            is_whole = tile.axis == step.columns and tile.strip % micro.columns == 0
            rule = "a strip is the columns of whole micro-kernels, and needs a packed left factor"
            require(is_whole and self.packs_left, rule, tile)
            self.strip = min(tile.strip, self.padded_columns)
        self.into = one_of(steps, Accumulate)
        self.is_direct = self.into == Accumulate("result")
        can_be = roles.can_sum_in_result or not self.is_direct
        require(can_be, "the result is not just the sums, dense along the columns", self.into)
        self.keeps_zeros = kernel.reductions[0].combine == "dot_keeping_zeros"
        prefetches = all_of(steps, Prefetch)
        self.prefetches_left = prefetches == [roles.left_prefetch] and not micro.dots
        self.prefetches_strip, self.steps_ahead = (
            (False, 0) if self.prefetches_left else self._prefetches(prefetches)
        )

    def _prefetches(self, steps: list[Prefetch]) -> tuple[bool, int]:
        """Whether the next strip is asked for, or else by how many steps each load looks ahead."""
        roles, by_strip = (
            self.roles,
            self.roles.prefetch(self.depth, is_prepacked=bool(self.prepack)),
        )
        if steps in ([], [by_strip]):
            return bool(steps), 0
        wanted = Prefetch(
            roles.depth[-1].axis.number, steps[0].ahead, (roles.number_of(roles.right),)
        )
        is_in_place = not self.packs_right and not self.micro.dots
        rule = f"it can be {by_strip}, {roles.left_prefetch}, or down a right factor in place"
        require(steps == [wanted] and is_in_place, rule, steps[0])
        return False, wanted.ahead

    def _prepack(self, micro: MicroKernel, step: Prepack | None) -> Prepack | None:
        if step:
            wanted = prepack_step(self.roles, micro)
            require(step == wanted, f"these loops allow {wanted or 'no prepacking'}", step)
            require(self.depth.has_whole_groups(micro), "a tile must not split a group", step)
        return step

    def _packs(self, micro: MicroKernel, packs: list[Pack]) -> tuple[bool, bool]:
        roles, strides, last = self.roles, self.roles.right.strides, self.roles.depth[-1]
        if micro.dots:
            is_dense = 1 in (strides[last.axis], strides[roles.columns.axis])
            is_dense = is_dense and roles.left.strides[last.axis] == 1 and self.depth.tiled is last
            require(is_dense, "dots need dense factors, tiled along the depth's last loop")
        right = None if self.prepack else roles.right_pack(micro)
        left = None if micro.dots else roles.left_pack
        if left and micro.group == 1 and left not in packs:
            left = roles.transposing_left_pack or left
        require({*packs} <= {left, right}, f"this matmul packs by {right} and {left or 'no other'}")
        can_read = self.prepack or not roles.must_pack(self.depth, micro)
        require(right in packs or can_read, f"it needs {right}")
        require(left in packs or micro.group == 1, f"a group needs {left}")
        return left in packs, right in packs

    def _typed(self, step: MicroKernel) -> TypedMicroKernel:
        """A factor that is packed is widened then, and any other as it is loaded."""
        roles, instruction = self.roles, self.roles.instruction
        left, right = roles.left.load.dtype, roles.right.load.dtype
        micro = TypedMicroKernel.of(step, roles.dtype if self.packs_left else left, roles.dtype)
        micro = replace(micro, panel=self.prepack.width if self.prepack else 0)
        if step.group == 1:
            return micro if self.packs_right else replace(micro, right_dtype=right)
        fills = step.width * roles.dtype.itemsize == roles.instance.target.vector_bytes
        is_right = instruction and instruction.group == step.group and fills
        require(is_right, "the target has no such instruction for these factors", step)
        assert instruction
        return replace(
            micro,
            left_dtype=instruction.left,
            right_dtype=instruction.right,
            instruction=instruction,
            flips=left != instruction.left and instruction.left.itemsize == 1,
        )

    @property
    def features(self) -> list[Feature]:
        is_ragged = self.roles.columns.span.multiple % self.micro.columns != 0
        prefetches = self.prefetches_strip or self.prefetches_left
        wanted = {
            Feature.ADDS: not self.depth.is_single,
            Feature.WIDE: self.strip > self.micro.columns,
            Feature.MASKS_LOADS: is_ragged and not (self.packs_right or self.prepack),
            Feature.MASKS_STORES: is_ragged and self.is_direct,
            Feature.LOOKS_AHEAD: self.steps_ahead > 0,
            Feature.PREFETCHES: prefetches,
            Feature.PREFETCHES_TARGET: prefetches,
            Feature.KEEPS_ZEROS: self.keeps_zeros,
        }
        return [feature for feature, is_wanted in wanted.items() if is_wanted]


def _blocks(loops: Loops, sizes: dict[int, int]) -> Blocks[Span]:
    """Takes the size of these loops' tile out of `sizes`. With none, they are one block."""
    first = next((n for n, loop in enumerate(loops) if loop.axis.number in sizes), 0)
    outer, loop, inner = loops[:first], loops[first], loops[first + 1 :]
    require(all(x.span.is_fixed for x in inner), "only a tile's first loop may vary in length")
    if loop.span.reach is not None:
        require(loop.axis.number in sizes, "a matmul's loop of symbolic length needs a tile")
        return Blocks(outer, loop, sizes.pop(loop.axis.number), inner)
    size = sizes.pop(loop.axis.number, loop.span.longest)
    return Blocks(outer, loop, min(size, loop.span.longest), inner)
