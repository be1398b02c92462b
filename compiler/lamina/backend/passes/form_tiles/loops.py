"""Runs a whole loop a tile at a time, if its steps never mix the elements along some axis.

This is loop interchange: the loop over tiles moves outside the loop over time. An ensemble of ODEs
is such a loop. A tile of the carries then stays in the nearest cache from the first step to the
last, and threads meet once, not at every step. Each tile repeats the work on tiny arrays, such as
a `while`'s test.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import TypeAlias

from lamina.backend.analysis.dependences import overwritten
from lamina.backend.analysis.extents import points
from lamina.backend.analysis.loops import Loop
from lamina.backend.kernels.elements import RULES
from lamina.backend.kernels.footprints import Footprint, footprint
from lamina.backend.kernels.overwriting import can_update
from lamina.backend.kernels.sizes import FEWEST_TILES, SHORT_AXIS, VECTOR, is_all_tiny, is_tiny
from lamina.backend.kernels.work import FEWEST_STEPS, block_work, kernel_shape, repetitions, work
from lamina.backend.passes.form_tiles.sizes import MATMUL_ROWS, Split, mark_tiled, tiles_op
from lamina.backend.passes.form_tiles.tasks import share_tiles
from lamina.backend.passes.form_tiles.tileable import LARGE_SHARE, Tileable
from lamina.backend.rounding import blocks_in, even_block, power_below
from lamina.backend.targets.model import Model
from lamina_dialects.annotations import NOT_TILED
from lamina_dialects.indexing import Following
from lamina_dialects.ir import Block, Op, Value
from lamina_dialects.ops import OPS
from lamina_dialects.types import is_tape

_Node: TypeAlias = tuple[Op | Value, int]  # A loop of a kernel, or an axis of an array.
_Axes: TypeAlias = dict[Op | Value, int]


def tile_loop(loop: Loop, model: Model, *, threads: bool) -> Op | None:
    """The `tiles` op that stands for a loop whose body is made of kernels."""
    tasks = work(loop.op) // model.task_work if repetitions(loop.op) >= FEWEST_STEPS else 0
    if tasks < FEWEST_TILES or not _is_plain(loop):
        return None
    members = {op: footprint(op, model) for op in loop.body.ops if _is_large(op)}
    for axes in _independent_axes(loop, members) if members else ():
        axis = {op: axes[op] for op in members}
        group = Tileable(members, [axis], model)
        split = Split(axis, group.extent(axis), _tile_size(loop, group))
        count = blocks_in(split.extent, split.size)
        # The kernels may have more work for threads along their other axes.
        wanted = min(group.work // model.task_work, 2 if group.matmuls else model.many_threads)
        if count >= max(2, wanted):
            for op, member in members.items():
                mark_tiled(op, member, [axis[op]])
            loop.op.annotations.tiled_results = tuple(
                (axes.get(x, NOT_TILED),) for x in loop.body.results
            )
            tasks = min(count, model.tasks_for(work(loop.op))) if threads else 1
            tiles = tiles_op(Block([], [loop.op], [*loop.op.results]), [split], tasks)
            return share_tiles(tiles, group, [split], work(loop.op))
    return None


def _is_large(op: Op) -> bool:
    return op.name == "kernel" and not is_tiny(kernel_shape(op))


def _is_scalar_work(op: Op) -> bool:
    is_plain = OPS[op.name].elementwise or op.name in RULES or op.name == "check"
    return op.name in ("constant", "length", "captured") or (is_plain and is_all_tiny(op))


def _is_plain(loop: Loop) -> bool:
    """Whether only the body's kernels touch its arrays, and none of those has to be copied."""
    body, test = loop.body, [op for region in loop.op.regions[:-1] for op in region.ops]
    if any(is_tape(value.dtype) for value in body.results) or not all(map(_is_scalar_work, test)):
        return False
    results = [value for value in body.results if not is_tiny(value.shape)]
    last_reader = {value: op for op in body.ops for value in op.inputs()} | dict.fromkeys(results)
    origins: dict[Value, Value] = {}  # Of the buffer that each update changes.
    for op in body.ops:
        if _is_large(op):
            for array in overwritten(op):
                if last_reader[array] is not op or not can_update(op):
                    return False
                origins[op.result] = origins.get(array, array)
        elif op.name == "kernel":
            if not all(is_tiny(value.shape) for value in op.results):
                return False  # A few updates to a large array, which every tile would make whole.
        elif not _is_scalar_work(op):
            return False
    made = {value for op in body.ops if op.name == "kernel" for value in op.results}
    own = {x.argument for x in loop.carries if origins.get(x.update) is x.argument}
    has_buffers = made.issuperset(results) and (made | own).issuperset(origins.values())
    return has_buffers and 0 < len(results) == len(set(results))


def _independent_axes(outer: Loop, members: dict[Op, Footprint]) -> Iterator[_Axes]:
    """Each way to pick a loop of every kernel and an axis of every array that move together."""
    body, carries = outer.body, [(carry.argument, carry.update) for carry in outer.carries]
    arrays = {x for op in members for x in op.results} | set(body.arguments)
    arrays = {array for array in arrays if not is_tiny(array.shape)}
    ties: dict[_Node, list[_Node]] = collections.defaultdict(list)

    def tie(one: _Node, other: _Node) -> None:
        ties[one].append(other)
        ties[other].append(one)

    for old, new in carries + [(x, op.result) for op in members for x in overwritten(op)]:
        for axis in range(old.type.rank):
            tie((old, axis), (new, axis))
    for op, member in members.items():
        for array, following in member.touched:
            for axis, loop in enumerate(following if array in arrays else ()):
                if loop is not None:
                    tie((array, axis), (op, loop))

    def is_independent(axes: _Axes) -> bool:
        by_shape = {(x.shape, axes.get(x)) for x in arrays}  # A copy knows only its array's shape.
        others = (x for op in body.ops if op not in members for x in op.inputs())
        if not {*arrays, *members} <= axes.keys() or len(dict(by_shape)) < len(by_shape):
            return False
        return arrays.isdisjoint(others) and all(
            axes[op] in member.splittable
            and axes[op] not in member.reduced
            and all(x in axes for x in member.writes)
            and all(read[axes[x]] == axes[op] for x, read in member.touched if x in arrays)
            for op, member in members.items()
        )

    first = next(iter(members))
    for loop in members[first].splittable:
        axes: _Axes = {}
        pending: list[_Node] = [(first, loop)]
        while pending:
            owner, number = pending.pop()
            if owner not in axes:
                axes[owner] = number
                pending += ties[owner, number]
        if is_independent(axes):
            yield axes


def _tile_size(loop: Loop, group: Tileable) -> int:
    """Steps along the axis, or all of them if no tile would fit the cache."""
    (axis,), model = group.axes, group.model
    extent, arrays = group.extent(axis), group.arrays_along(axis)
    touched = {
        array: array.dtype.itemsize * _touched(array, following, member)
        for member in group.members.values()
        for array, following in member.touched
        if array in arrays
    }
    step_bytes, most = sum(touched.values()) / extent, max(touched.values())
    runs = {x: points(x.shape[arrays[x] + 1 :]) * x.dtype.itemsize for x in touched}
    run = min(runs[array] for array, nbytes in touched.items() if LARGE_SHARE * nbytes >= most)
    updated = {array for op in group.members for array in overwritten(op)}
    reread = {x for member in group.members.values() for x, _ in member.reads if x in updated}
    repeated = block_work(loop.body) - group.work
    stream = 4 * model.stream_lines * model.line_bytes  # Most of so many bytes are prefetched.
    fewest = max(
        stream // max(run, 4),
        *(4 * stream // runs[array] for array in reread),  # Threads fight over the ends of these.
        2 * model.reuse * repeated * extent // group.work,
        group.steps_for(MATMUL_ROWS, axis) if group.is_reused_along(axis) else 1,
    )
    shared = sum(nbytes for x, nbytes in group.touched_bytes.items() if x not in arrays)
    if group.is_matmul_rows(axis) and extent < FEWEST_TILES * fewest:
        # Factors that stay in cache need no packing, so even a few rows are multiplied quickly.
        rows = (SHORT_AXIS + 1) * (1 if shared <= model.tile_bytes else 2)
        parts = min(extent * group.inner_rows(axis) // rows, FEWEST_TILES)
        return blocks_in(extent, power_below(parts)) if shared <= model.l2_bytes else extent
    if fewest * step_bytes > model.tile_bytes:
        return extent
    size = max(fewest, min(int(model.l1_bytes / 2 / step_bytes), extent // model.many_threads))
    return even_block(extent, size, VECTOR if size >= VECTOR else 1)


def _touched(array: Value, following: Following, member: Footprint) -> int:
    """Elements, in one step. Of a scan's stacks, that is one slice."""
    if points(array.shape) <= member.reach:
        return points(array.shape)
    return math.prod(member.extents[loop] for loop in following if loop is not None)
