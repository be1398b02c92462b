"""Chooses how a group of kernels is split into tiles, and among how many tasks.

Everything here depends on shapes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lamina.backend.kernels.footprints import Footprint
from lamina.backend.kernels.sizes import FEWEST_TILES, SHORT_AXIS, VECTOR
from lamina.backend.passes.form_tiles.dots import (
    LONGEST_SUM,
    SLIGHT,
    UNEVENNESS,
    factors,
    other_side,
    repaid_partials,
    tiles_of_result,
)
from lamina.backend.passes.form_tiles.matmuls import large_tile
from lamina.backend.passes.form_tiles.tileable import SharedAxis, Tileable
from lamina.backend.rounding import blocks_in, even_block, power_below, round_up
from lamina_dialects.annotations import NOT_TILED
from lamina_dialects.ir import Block, Op, Value
from lamina_dialects.types import F32

MATMUL_ROWS = 96  # Enough to pay for packing the other factor again for each tile.
MATMUL_TASK = 256  # Times the work of another task, since smaller tiles repeat more packing.


class Split(NamedTuple):
    """An axis of length `extent`, strip-mined into tiles of `size` steps."""

    axis: SharedAxis
    extent: int
    size: int


def tiles_op(region: Block, splits: list[Split], tasks: int) -> Op:
    """The op that runs a region a tile at a time."""
    _, extents, sizes = zip(*splits, strict=True)
    attributes = {"extents": extents, "sizes": sizes, "tasks": tasks}
    return Op("tiles", (), attributes, [region], region.ops[0].location)


def mark_tiled(op: Op, touched: Footprint, loops: list[int]) -> None:
    """Record which of an op's loops, and which axes of its results, are split into tiles."""
    op.annotations.tiled = tuple(loops)
    op.annotations.tiled_results = tuple(
        tuple(written.index(loop) if loop in written else NOT_TILED for loop in loops)
        for written in map(touched.writes.__getitem__, op.results)
    )


def choose_splits(group: Tileable, *, threads: bool) -> tuple[list[Split], int]:
    """The splits, and the number of tasks. Axes are split until tiles are small and many enough."""
    # A power of two splits evenly, so each thread meets its own data again in the next kernel.
    tasks = power_below(_wanted_tasks(group)) if threads else 1
    (first, *others), model = group.members.values(), group.model
    if tasks == 1 and not others and not first.reduced and group.nbytes < model.tile_bytes:
        return [], 1
    axes = group.preferred_axes()
    if count := tiles_of_result(group):
        if tasks > 1 and (tile := large_tile(group)):
            splits = [Split(axis, group.extent(axis), size) for axis, size in tile]
            return splits, power_below(math.prod(blocks_in(x.extent, x.size) for x in splits))
        free = [axis for axis in axes if not group.is_reduced(axis)]
        if len(free) == 3 and group.extent(free[0]) < VECTOR and group.is_matmul_rows(free[0]):
            # A few sequences would be as few tasks, but threads can cut the other two axes.
            can_cut = all(other_side(group, axis) for axis in free[1:])
            free = [*free[1:], free[0]] if can_cut else free
        splits, some = _along(group, free, min(tasks, power_below(count)), keeps_own_blocks=True)
        side = other_side(group, splits[0].axis) if len(splits) == 1 and some > 1 else None
        if side:  # It is one tile, until there are threads to cut it for.
            splits.append(Split(side, group.extent(side), group.extent(side)))
        if some > 1 or tasks == 1:
            return splits, some
    if group.matmuls and threads and axes and group.is_reduced(axes[0]):
        tasks = max(tasks, model.tasks_for(group.work // SLIGHT))
    return _along(group, axes, tasks, keeps_own_blocks=group.is_lone_matmul)


def _along(
    group: Tileable, axes: list[SharedAxis], tasks: int, *, keeps_own_blocks: bool
) -> tuple[list[Split], int]:
    (first, *others), model = group.members.values(), group.model
    budget, largest = _tile_bytes(group)
    shares: dict[Value, float] = {}  # Of each array, that the splits so far leave in a tile.
    splits: list[Split] = []
    tiles = 1
    for axis in axes:
        extent, arrays = group.extent(axis), group.arrays_along(axis)
        nbytes = sum(group.touched_bytes[array] * shares.get(array, 1) for array in arrays)
        step_bytes = max(nbytes, 1) / extent
        fewest = group.steps_for(MATMUL_ROWS, axis) if group.is_reused_along(axis) else 0
        if fewest < extent < 2 * fewest:  # Two even tiles would each have too few.
            fewest = extent
        fitting = max(int(budget / step_bytes), fewest)
        if keeps_own_blocks:  # In cache.
            fitting = group.steps_for(LONGEST_SUM, axis) if group.is_reduced(axis) else extent
        size = min(fitting, blocks_in(extent * tiles, tasks))
        if group.is_lone_matmul and group.is_matmul_rows(axis):
            # Splitting the columns repeats no packing, so let them supply the tasks.
            # But a shallow matmul's time is that of writing it, which whole rows do in order.
            depth = math.prod(first.extents[loop] for loop in first.reduced)
            # Narrow factors are both packed, which is repeated least in square tiles.
            is_narrow = max((x.dtype.itemsize for x in factors(first)), default=4) < F32.itemsize
            most = group.steps_for(min(model.reuse * VECTOR >> is_narrow, 4 * depth), axis)
            size = max(size, min(most, extent * _column_tiles(group) // tasks))
        if first.is_dot and not others and group.is_reduced(axis):
            # Each tile ends by reading and writing all its partial results.
            size = max(size, group.steps_for(2 * model.reuse, axis))
            # Splitting its rows as well would keep them from being read in order.
            most = min(extent // size, repaid_partials(group, [axis]))
            tasks = min(tasks, max(power_below(most), FEWEST_TILES))
        size = _rounded(group, axis, size, step_bytes)
        if (group.matmuls or keeps_own_blocks) and tasks > 1:
            size = _balanced(group, axis, size, blocks_in(tasks, tiles))
        # A few more tasks are not worth partial results, or the terms that a short axis shares.
        is_needless = 4 * tiles >= tasks and tiles > 1 and nbytes <= largest and not group.matmuls
        if size >= extent or (is_needless and (group.is_reduced(axis) or extent <= SHORT_AXIS)):
            continue
        splits.append(Split(axis, extent, size))
        tiles *= blocks_in(extent, size)
        shares |= {array: shares.get(array, 1) * size / extent for array in arrays}
        if 2 * tiles > tasks and size * step_bytes <= largest:
            break
    tasks = _affordable(group, splits, min(tasks, tiles))
    if group.matmuls and tasks > 1 and all(x.size == 1 for x in splits):
        splits = _through_the_batch(group, axes, splits)
    return splits, tasks


def _through_the_batch(group: Tileable, axes: list[SharedAxis], splits: list[Split]) -> list[Split]:
    """Matmuls have few tasks, but more threads could each take fewer of a batch, at no cost."""
    taken, model = [split.axis for split in splits], group.model
    if any(map(group.is_reduced, taken)):
        return splits
    wanted = min(2 * group.work // model.task_work, 2 * model.many_threads)
    for axis in (x for x in axes if x not in taken):
        pieces, extent = math.prod(blocks_in(x.extent, x.size) for x in splits), group.extent(axis)
        packs_again = group.is_reused_along(axis) and group.inner_rows(axis) < 4 * MATMUL_ROWS
        if 2 * pieces > wanted or packs_again or group.is_reduced(axis):
            continue
        if (size := max(extent * pieces // wanted, group.smallest_tile(axis))) < extent:
            splits = [*splits, Split(axis, extent, size)]
    return splits


def _wanted_tasks(group: Tileable) -> int:
    """A thread that filled its cache would also pull other threads' data out of theirs."""
    model = group.model
    by_work, by_bytes = group.work // model.task_work, group.nbytes // (3 * model.tile_bytes // 4)
    tasks = model.worthwhile_tasks(max(by_work, by_bytes))
    if not group.matmuls:
        return tasks
    return min(tasks, max(by_work // MATMUL_TASK, FEWEST_TILES))


def _tile_bytes(group: Tileable) -> tuple[int, float]:
    """The size to aim for, and the size above which one more axis is split."""
    is_shared, model = len(group.members) > 1, group.model  # Members pass values through L1.
    transposes = any(map(group.transposes, group.axes))
    budget = model.l1_bytes if is_shared or transposes else model.tile_bytes // 2
    if group.matmuls:
        budget = model.tile_bytes
    if transposes:  # Each cache line is used a piece at a time, so tiles must be square.
        return budget, 2 * budget
    return budget, model.l2_bytes if is_shared else math.inf


def _column_tiles(group: Tileable) -> int:
    """How many even tiles of whole runs the columns give."""
    columns = [a for a in group.axes if group.stride(a) == 1 and not group.is_reduced(a)]
    extent, run = max(map(group.extent, columns), default=1), group.model.run
    parts = power_below(blocks_in(extent, run))
    while parts > 1 and round_up(blocks_in(extent, parts), run) * parts > UNEVENNESS * extent:
        parts //= 2
    return parts


def _rounded(group: Tileable, axis: SharedAxis, size: int, step_bytes: float) -> int:
    """A size near the one given that is whole vectors, and leaves no small last tile."""
    extent, multiple = group.extent(axis), group.smallest_tile(axis)
    if multiple == 1 and extent >= 4 * VECTOR and VECTOR * step_bytes <= group.model.tile_bytes:
        multiple = VECTOR
    size = max(size, multiple)
    if group.is_matmul_rows(axis):
        multiple = group.steps_for(VECTOR, axis)
    return even_block(extent, size, multiple)


def _balanced(group: Tileable, axis: SharedAxis, size: int, tasks: int) -> int:
    """A size near the one given whose tiles tasks can share evenly. A matmul has few of both."""
    extent = group.extent(axis)
    count = blocks_in(extent, size)
    count = power_below(count) if count < tasks else (count + (tasks - 1) // 2) // tasks * tasks
    multiples = [group.model.run, VECTOR] if group.stride(axis) == 1 else [VECTOR, 1]
    for parts in (count, count // 2) if count > 1 else ():
        for multiple in multiples:
            even = round_up(blocks_in(extent, parts), multiple)
            if even * parts <= UNEVENNESS * extent:
                return even
    return size


def _affordable(group: Tileable, splits: list[Split], tasks: int) -> int:
    """Each task keeps a partial result of a reduction that is split, which must stay cheap."""
    most, reuse = tasks, group.model.reuse
    for op, member in group.members.items():
        if any(split.axis[op] in member.reduced for split in splits):
            steps = math.prod(member.extents[loop] for loop in member.reduced)
            most = min(most, member.most_partials or max(steps // reuse, 1))
            if member.is_matmul:  # It adds many times faster than it writes.
                most = min(most, max(power_below(steps // (reuse * VECTOR)), FEWEST_TILES))
    return most
