"""When a dot is split along its sum, and when only along its result.

Tasks that share a sum each keep a partial result, which is cleared, added to and fetched by the
core that merges them all. Their number decides how the sum rounds, so it cannot follow the number
of threads either. Tiles of the result have neither cost.
"""

from __future__ import annotations

import math

from lamina.backend.analysis.extents import points
from lamina.backend.kernels.footprints import Footprint
from lamina.backend.kernels.sizes import FEWEST_TILES
from lamina.backend.passes.form_tiles.tileable import SharedAxis, Tileable
from lamina.backend.rounding import blocks_in
from lamina_dialects.ir import Value
from lamina_dialects.types import F64

SLIGHT = 16  # A cost or a saving of one part in so many is not worth a choice.
LONGEST_SUM = 1 << 14  # Of a matmul, between additions to a wider partial result.
UNEVENNESS = 1.125  # The largest tile of a matmul, over the mean.


def tiles_of_result(group: Tileable) -> int:
    """For a lone dot that is too shallow to repay partial results: the tiles that suit it, or 0.

    More would repeat packing, or cut long runs short. Only threads that exist get those.
    """
    (dot, *others), run = group.members.values(), group.model.run
    if others or not dot.is_dot or not group.axes:
        return 0
    if not dot.is_matmul and not group.is_reduced(group.preferred_axes()[0]):
        return 0
    free = [axis for axis in group.axes if not group.is_reduced(axis)]
    finest = math.prod(blocks_in(group.extent(axis), group.steps_for(run, axis)) for axis in free)
    is_repaid = repaid_partials(group, group.axes) >= (FEWEST_TILES if dot.is_matmul else finest)
    is_long = math.prod(dot.extents[loop] for loop in dot.reduced) > LONGEST_SUM
    if len(free) < len(group.axes) and (is_long or is_repaid):
        return 0
    if not dot.is_matmul:  # A vector times a matrix.
        return 2 * (finest >= FEWEST_TILES and any(group.stride(axis) == 1 for axis in free))
    count = math.prod(max(group.extent(x) // group.steps_for(2 * run, x), 1) for x in free)
    return count if count > 1 else 0


def repaid_partials(group: Tileable, axes: list[SharedAxis]) -> int:
    """The tasks along these axes whose partial results would add only slightly to the time."""
    model = group.model
    cycles = max(model.cycles(group.work), group.nbytes / model.line_bytes * model.memory_line)
    results = sum(
        math.prod(n for loop, n in enumerate(member.extents) if loop not in member.reduced)
        for op, member in group.members.items()
        if any(axis[op] in member.reduced for axis in axes)
    )
    return int(cycles / (SLIGHT * max(results * model.memory_line / 2, model.memory_latency)))


def factors(dot: Footprint) -> list[Value]:
    """The arrays that its sum runs through."""
    return [array for array, loops in dot.reads if any(loop in dot.reduced for loop in loops)]


def other_side(matmul: Tileable, split: SharedAxis) -> SharedAxis | None:
    """The columns if the rows are split, and the reverse, if threads could share those too."""
    free = [axis for axis in matmul.axes if not matmul.is_reduced(axis)]
    plain = [x for x in free if matmul.is_reused_along(x) and matmul.inner_rows(x) == 1]
    others = [x for x in plain if matmul.is_matmul_rows(x) != matmul.is_matmul_rows(split)]
    long = [x for x in others if matmul.extent(x) > matmul.model.run and split in plain]
    return max(long, key=matmul.extent, default=None)


def costs_dots_more_than_it_saves(one: Tileable, other: Tileable, merged: Tileable) -> bool:
    """Whether to refuse a merge that would leave dots with partial results, or with few tiles."""
    dots, model = [member for member in merged.members.values() if member.is_dot], merged.model
    if not dots:
        return False
    axis, both = merged.preferred_axes()[0], one.touched_bytes.keys() & other.touched_bytes.keys()
    saved = sum(merged.touched_bytes[array] for array in both)
    partial = sum(
        points(value.shape) * F64.itemsize
        for op, member in merged.members.items()
        for value in member.writes
        if axis[op] in member.reduced
    )
    if saved < FEWEST_TILES * partial:
        return True
    tiles = merged.extent(axis) // merged.smallest_tile(axis)
    is_narrow = merged.is_reused_along(axis) and tiles < model.many_threads
    cycles = model.cycles(sum(member.work for member in dots))
    is_slight = SLIGHT * saved * model.memory_line < cycles * model.line_bytes
    return is_slight and (partial > 0 or is_narrow)
