"""Says how tasks share the tiles, and into how many more a machine with many cores may cut them.

Partial results belong to tasks, so a `tiles` op that has any runs the same tasks everywhere. In any
other, no bit depends on which task has which tile, and the number of tasks follows that of threads.
So do the tiles' edges, unless they decide where a masked sum starts and ends, and so how it rounds.
"""

from __future__ import annotations

import math

from lamina.backend.analysis.loops import LOOPS
from lamina.backend.kernels.sizes import VECTOR
from lamina.backend.passes.form_tiles.dots import repaid_partials
from lamina.backend.passes.form_tiles.sizes import Split
from lamina.backend.passes.form_tiles.tileable import Tileable
from lamina.backend.rounding import blocks_in, power_above, power_below
from lamina_dialects.ir import Op
from lamina_dialects.lengths import is_static

# A thread that would otherwise wait is worth a task so many times shorter than the usual least.
IDLE_DISCOUNT = 4
BANDED_PARTS = 8  # Times the parts of a scatter that may each touch the whole array.


def share_tiles(tiles: Op, group: Tileable, splits: list[Split], work: int) -> Op:
    """Set the op's `share_unit` and `most_tasks`. `work` is that of all its tiles."""
    is_open = not all(is_static(*member.lengths) for member in group.members.values())
    if is_open:
        _leave_open(tiles, group, splits, work)
    if any(op.name == "top_k" for op in group.members):
        return tiles
    pieces = math.prod(blocks_in(split.extent, split.size) for split in splits)
    has_partials = any(group.is_reduced(split.axis) for split in splits)
    if has_partials and not is_open and tiles.attributes["tasks"] > 1:
        _add_parts(tiles, group, splits, pieces)
    is_free = tiles.attributes["tasks"] > 1 and not has_partials
    wanted = IDLE_DISCOUNT * work // group.model.task_work if is_free else 0
    has_fixed_edges = _skips_terms(tiles)
    is_too_few = pieces < min(wanted, group.model.plenty_of_tasks) and not has_fixed_edges
    if len(splits) == 2 and group.is_lone_matmul and is_too_few and not is_open:
        pieces = _cut_at_run_time(tiles, group, splits) or pieces
    if len(splits) == 1:
        packs_again = bool(group.matmuls) and tiles.regions[0].ops[0].name not in LOOPS
        is_uneven = not is_static(*tiles.attributes["extents"])
        if is_too_few or is_uneven or not packs_again or pieces % tiles.attributes["tasks"]:
            pieces = _share_evenly(tiles, group, splits[0], is_too_few=is_too_few)
    is_fixed = has_fixed_edges and tiles.annotations.share_unit
    if min(wanted, pieces) > tiles.attributes["tasks"] and not is_fixed:
        tiles.annotations.most_tasks = min(wanted, pieces)
    return tiles


def _add_parts(tiles: Op, group: Tileable, splits: list[Split], pieces: int) -> None:
    """These tasks cannot follow the threads, so there are as many as slow few cores only slightly.

    A scatter's part costs what it touches. So it gets more than whole parts would repay, of which
    a call starts only as many as its indices allow.
    """
    ((axis, extent, _), *others), model = splits, group.model
    if not others and not group.is_reused_along(axis):
        # A long chain of ops takes two vectors at a time.
        pieces = max(pieces, extent // max(group.smallest_tile(axis), 2 * VECTOR))
    if whole_parts := next(iter(group.members.values())).most_partials:
        affordable = whole_parts * (1 if others else BANDED_PARTS)
    else:
        affordable = repaid_partials(group, [split.axis for split in splits])
    shortest = group.work // model.task_work
    wanted = min(IDLE_DISCOUNT * shortest, model.many_threads)
    wanted = max(wanted, model.worthwhile_tasks(shortest // model.long_task))
    parts = power_below(max(min(wanted, affordable, pieces), 1))
    if parts > tiles.attributes["tasks"]:
        tiles.attributes["tasks"] = parts
        if whole_parts and parts > whole_parts:
            tiles.annotations.fewest_tasks = whole_parts


def _skips_terms(tiles: Op) -> bool:
    """Whether a dot leaves out the terms that are zero for all the rows in hand."""
    ops = tiles.regions[0].walk()
    return any(op.name == "margin" and op.attributes["role"] != "result" for op in ops)


def _leave_open(tiles: Op, group: Tileable, splits: list[Split], work: int) -> None:
    """Tiles were chosen for typical lengths. A call has as many as its own lengths give.

    The work is taken to grow as the box of the heaviest member does.
    """
    tiles.attributes["extents"] = tuple(group.length(split.axis) for split in splits)
    heaviest = max(group.members.values(), key=lambda member: member.work)
    filled = max(work // group.model.task_work, tiles.attributes["tasks"])
    each = max(math.prod(heaviest.extents) // filled, 1)
    tiles.attributes["filled"] = math.prod(heaviest.lengths) // each


def _cut_at_run_time(tiles: Op, group: Tileable, splits: list[Split]) -> int:
    """Small tiles of a matmul repeat its packing, so only threads that would wait get any."""
    unit = group.model.run
    if any(group.inner_rows(split.axis) > 1 for split in splits):
        return 0
    tiles.annotations.share_unit = unit
    return math.prod(blocks_in(split.extent, unit) for split in splits)


def _share_evenly(tiles: Op, group: Tileable, split: Split, *, is_too_few: bool) -> int:
    """Then no thread waits for another, and each has the same part of an array in every kernel.

    Gives the number of pieces that tasks share.
    """
    axis, extent, size = split
    tasks = tiles.attributes["tasks"] = power_below(tiles.attributes["tasks"])
    unit = math.gcd(size, VECTOR)
    if is_too_few and not group.matmuls and group.stride(axis) >= group.model.run:
        # Vectors will run along the long rows, so a task needs only a few of them.
        few = max(power_below(extent // group.model.plenty_of_tasks), group.smallest_tile(axis))
        unit = min(unit, power_below(few))
    if group.is_lone_matmul and is_too_few:  # Whole micro-kernels, of rows or of columns.
        unit = math.gcd(size, power_above(group.steps_for(group.model.run, axis)))
    is_even = tasks == 1 or not (extent % (size * tasks) or (is_too_few and unit < size))
    if is_even and is_static(*tiles.attributes["extents"]):
        return blocks_in(extent, size)
    tiles.annotations.share_unit = unit
    return blocks_in(extent, unit)
