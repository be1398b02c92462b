"""The `form-tiles` pass: kernels that are independent along a shared axis run a tile at a time.

This is tiling and fusion, Halide's `compute_at`. What the kernels pass to each other then stays in
cache, and only a tile of it ever exists. The one rule gives one-pass softmax, attention with no
score matrix, and one pass over `A` for `A.T @ f(A @ x)`. Siblings that read one large array, such
as `A @ x` and `y @ A`, share tiles too. Tiles are also what threads share out. A reduction across
tiles keeps a partial result for each task, which reassociates it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lamina.backend.analysis.dependences import Group, Grouping, overwritten
from lamina.backend.analysis.extents import least, points, typical_type
from lamina.backend.analysis.loops import LOOPS, Loop
from lamina.backend.kernels.footprints import footprint
from lamina.backend.kernels.sizes import FEWEST_TILES
from lamina.backend.kernels.work import work
from lamina.backend.passes.form_tiles.chains import repeats_factors
from lamina.backend.passes.form_tiles.dots import costs_dots_more_than_it_saves
from lamina.backend.passes.form_tiles.loops import tile_loop
from lamina.backend.passes.form_tiles.sizes import Split, choose_splits, mark_tiled, tiles_op
from lamina.backend.passes.form_tiles.tasks import share_tiles
from lamina.backend.passes.form_tiles.tileable import SharedAxis, Tileable
from lamina.backend.targets.model import Model
from lamina.backend.targets.target import GpuTarget, Target
from lamina_dialects.builder import Builder, rewrite
from lamina_dialects.indexing import Following
from lamina_dialects.ir import Block, Function, Op, Value
from lamina_dialects.lengths import is_static

MOST_MEMBERS = 48


def form_tiles(function: Function, target: Target) -> None:
    """On a CPU. A GPU's tiles depend on where ops run, so `map-to-gpu` makes them."""
    if not isinstance(target, GpuTarget):
        _tile_block(function.body, target.model, threads=True)


def _tile_block(block: Block, model: Model, *, threads: bool) -> None:
    def tile_inside(build: Builder, op: Op) -> Sequence[Value] | None:
        if op.name in LOOPS and (tiles := tile_loop(Loop(op), model, threads=threads)):
            return build.append(tiles)
        if op.name not in ("kernel", "tiles") and op.annotations.width == 1:
            for region in op.regions:
                _tile_block(region, model, threads=threads and not op.annotations.independent)
        return None

    rewrite(block, tile_inside, nested=False)
    candidates = {
        op for op in block.ops if op.name in ("kernel", "top_k") or op.annotations.independent
    }
    if all(8 * work(op) < model.task_work for op in candidates):  # Spares small programs a search.
        return

    choose = functools.partial(choose_splits, threads=threads)
    for tiles, group, splits in group_into_tiles(block, candidates, model, _is_worthwhile, choose):
        share_tiles(tiles, group, splits, group.work)


def group_into_tiles(
    block: Block,
    candidates: set[Op],
    model: Model,
    is_worthwhile: Callable[[Tileable, Tileable, Tileable], bool],
    choose: Callable[[Tileable], tuple[list[Split], int]],
) -> list[tuple[Op, Tileable, list[Split]]]:
    """Make the `tiles` ops, and give each with what it was made from."""
    grouping: Grouping[Tileable] = Grouping()
    for op in block.ops:
        inputs, alone = op.inputs(), None
        if op in candidates:
            member = footprint(op, model)
            alone = Tileable({op: member}, [{op: loop} for loop in member.splittable], model)
        group = grouping.add(op, inputs, alone)
        for value in sorted(inputs, key=lambda value: -points(value.shape)) if alone else ():
            if value.op in candidates:
                group = _try_merge(grouping, grouping.group_of(value.op), group, is_worthwhile)
        for value in inputs if alone else ():
            if _is_far(value, model) and (sibling := grouping.last_reader(value, op)):
                group = _try_merge(grouping, sibling, group, is_worthwhile, value)
    made: list[tuple[Op, Tileable, list[Split]]] = []

    def as_tiles(group: Group[Tileable], results: list[Value]) -> Op | None:
        splits, tasks = choose(group.facts) if group.facts else ([], 1)
        if not group.facts or not splits:
            return None
        for op in group.ops:
            mark_tiled(op, group.facts.members[op], [split.axis[op] for split in splits])
        made.append((tiles_op(Block([], group.ops, results), splits, tasks), group.facts, splits))
        return made[-1][0]

    grouping.outline(block, as_tiles)
    return made


def _try_merge(
    grouping: Grouping[Tileable],
    first: Group[Tileable],
    second: Group[Tileable],
    is_worthwhile: Callable[[Tileable, Tileable, Tileable], bool],
    common: Value | None = None,
) -> Group[Tileable]:
    """Merge a producer with its user, or else siblings that both read a `common` array."""
    one, other = first.facts, second.facts
    if one is None or other is None or not grouping.can_merge(first, second):
        return second
    members = one.members | other.members
    if len(members) > MOST_MEMBERS or any(map(overwritten, members)):
        return second
    forth, back = _links(one, other), _links(other, one)
    if common:
        together = _common_reads(one, other, common)
        if not together or one.matmuls or other.matmuls:  # Those are not bound by memory.
            return second
        forth += together
    elif not one.bytes_from(other) + other.bytes_from(one):
        return second  # An operand that is never read ties no axes together.
    pairs = itertools.product(one.axes, other.axes)
    axes = [a | b for a, b in pairs if _is_shared(forth, a, b) and _is_shared(back, b, a)]
    merged = Tileable(members, axes, one.model)
    if not merged.axes or not is_worthwhile(one, other, merged):
        return second
    return grouping.merge(first, second, merged)


def _is_worthwhile(one: Tileable, other: Tileable, merged: Tileable) -> bool:
    if not merged.has_tiles(FEWEST_TILES) or _may_have_few_rows(merged):
        return False
    many = merged.model.many_threads
    is_long = merged.work >= FEWEST_TILES * many * merged.model.task_work
    if is_long and not merged.has_tiles(many) and one.has_tiles(many) and other.has_tiles(many):
        return False  # Many cores would lose more than a pass over memory takes.
    if _stays_in_cache(merged) and merged.work < 2 * merged.model.task_work:
        return False
    # A small producer, such as a row of weights, must not cost a large group its best axis.
    passed = one.bytes_from(other) + other.bytes_from(one)
    if costs_dots_more_than_it_saves(one, other, merged) or repeats_factors(one, other, merged):
        return False
    return passed >= merged.model.tile_bytes or all(
        _keeps_best_axis(part, merged) for part in (one, other)
    )


def _may_have_few_rows(group: Tileable) -> bool:
    """Whether a call may multiply a large matrix by too few rows to give each thread a tile.

    A group can split only the rows, but a matmul that is alone can split its columns too.
    """
    for member in group.matmuls.values():
        rows = [length for length in member.lengths if not is_static(length)]
        types = (value.type for value, _ in member.reads if is_static(*value.shape))
        has_weights = any(x.rank == 2 and x.nbytes >= group.model.tile_bytes for x in types)
        if rows and has_weights and least(math.prod(rows)) < FEWEST_TILES * group.model.run:
            return True
    return False


def _stays_in_cache(group: Tileable) -> bool:
    return 4 * group.nbytes < group.model.tile_bytes


_Link: TypeAlias = tuple[Op, Following, Op, Following]


def _links(source: Tileable, user: Tileable) -> list[_Link]:
    """Each array that passes between two groups: who writes it and how, and who reads it."""
    return [
        (value.op, source.members[value.op].writes[value], op, following)
        for op, member in user.members.items()
        for value, following in member.reads
        if value.op in source.members
    ]


def _is_far(array: Value, model: Model) -> bool:
    """Whether a second pass over it would find little of it in the cores' own caches."""
    return typical_type(array).nbytes >= FEWEST_TILES * model.l2_bytes


def _common_reads(one: Tileable, other: Tileable, array: Value) -> list[_Link]:
    """As `_links`, for an array that both read all of, so that tiles hold the same part of it."""
    mine, theirs = (
        [
            (op, following)
            for op, member in group.members.items()
            for value, following in member.reads
            if value is array and member.reach >= points(array.shape)
        ]
        for group in (one, other)
    )
    return [(*first, *second) for first in mine[:1] for second in theirs[:1]]


def _is_shared(links: list[_Link], source: SharedAxis, user: SharedAxis) -> bool:
    for writer, written, reader, following in links:
        loop = source[writer]
        if loop not in written or following[written.index(loop)] != user[reader]:
            return False
    return True


def _keeps_best_axis(part: Tileable, merged: Tileable) -> bool:
    best = part.preferred_axes()[0]
    if part.is_lone_matmul:
        return True  # A matmul tiles well along any axis.
    return _stays_in_cache(part) or any(best.items() <= axis.items() for axis in merged.axes)
