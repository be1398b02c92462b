"""Tiles a matmul for the caches, and chooses what is packed, after Goto and van de Geijn.

A panel of the right factor is packed so that it stays in the nearest caches while the rows of the
left factor pass it, and a block of sums stays in the L2 cache while the depth passes that. The
micro-kernel reads the left factor a scalar at a time, so that is packed only if it must change its
type, or if each step along its depth would touch another page. Blocks are then about square, so
that both copies are used many times.

That needs the left factor to wait in the L2 cache. Where it is too large, the two change places, as
in BLIS: a deep and wide block of the right factor fills half of that cache, and a micro-kernel's
rows of the left factor stay in L1 while the whole block passes them. The next rows are prefetched
meanwhile. A transposed left factor is first transposed back, a block at a time, into the L3 cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lamina.backend.analysis.extents import estimate, typical_type
from lamina.backend.kernels.coldness import CACHES
from lamina.backend.kernels.sizes import SHORT_AXIS
from lamina.backend.rounding import blocks_in, even_block, power_below, round_up
from lamina.backend.schedule.instances import Extent
from lamina.backend.schedule.matmuls import Blocks, Roles
from lamina.backend.schedule.nests import Loop, extent_of, whole_length
from lamina.backend.schedule.prepacking import prepack_step
from lamina_dialects.schedules import Accumulate, MicroKernel, Prefetch, Prepack, Step, Tile

FEW_ROWS = 24  # With no more, packing would cost as much as multiplying.
MANY_ROWS = 64  # Enough to repay packing a factor that is in cache already.
MOST_ROWS = 1024  # Of a block. Each has an entry in a table.
SCATTERED_DEPTH = 4096  # From here on, results are too few to repay the code that transposes them.


def prepacking(roles: Roles[Extent], micro: MicroKernel) -> Prepack | None:
    """Weights are packed once, unless they are few, or many rows want them widened first."""
    instance, load, rows = roles.instance, roles.right.load, extent_of(roles.rows)
    if load.array not in instance.setting.weights:
        return None
    is_large = load.array.type.nbytes > instance.model.l1_bytes // 4
    is_widened = load.dtype != roles.dtype and micro.group == 1 and rows > FEW_ROWS
    if not is_large or is_widened or (rows <= SHORT_AXIS and not instance.is_far(load.array)):
        return None
    step = prepack_step(roles, micro)
    return step if step and _panel_blocks(roles, micro).has_whole_groups(micro) else None


def is_streamed(roles: Roles[Extent], micro: MicroKernel) -> bool:
    """Whether the right factor is used so little that it is best read in order, as it lies."""
    (load, strides), model = roles.right, roles.instance.model
    is_wide = roles.columns.span.longest > model.stream_lines * micro.width
    is_dense = strides[roles.columns.axis] == 1 and not micro.dots and micro.group == 1
    is_large = roles.instance.is_far(load.array) and extent_of(roles.depth) > FEW_ROWS
    is_streamed = extent_of(roles.rows) <= SHORT_AXIS and is_large and is_wide and is_dense
    return is_streamed and not prepacking(roles, micro)


def is_large(roles: Roles[Extent], micro: MicroKernel) -> bool:
    """Whether the left factor is too large to wait in the L2 cache for each strip of the right."""
    model, rows, depth = roles.instance.model, extent_of(roles.rows), extent_of(roles.depth)
    if micro.dots or micro.group > 1 or roles.left.load.dtype != roles.dtype:
        return False
    # A transposed one is read a line for each step, so it gains only with more of both.
    times = 1 if roles.left.strides[roles.depth[-1].axis] == 1 else 2
    is_reused = rows >= 3 * model.reuse and roles.columns.span.longest >= times * model.reuse
    overflows = rows * depth * roles.dtype.itemsize > times**2 * model.tile_bytes
    return is_reused and overflows and depth >= 2 * model.reuse and bool(roles.left_prefetch)


def packs_left(roles: Roles[Extent], micro: MicroKernel) -> bool:
    (load, strides), model = roles.left, roles.instance.model
    if micro.group > 1 or micro.dots:
        return micro.group > 1
    columns, along = roles.columns.span.longest, abs(estimate(strides[roles.depth[-1].axis]))
    if load.dtype != roles.dtype:
        return 1 in (along, strides[roles.rows[-1].axis]) and not is_streamed(roles, micro)
    if is_large(roles, micro):
        is_wide = columns >= 6 * model.reuse and not roles.instance.kernel.upper_triangle
        return is_wide and roles.transposing_left_pack is not None
    is_scattered = along * load.dtype.itemsize >= model.page_bytes
    is_distant = (
        typical_type(load.array).nbytes > CACHES * model.l2_bytes and columns >= 4 * model.reuse
    )
    return is_distant and is_scattered and strides[roles.rows[-1].axis] == 1


def blocking_steps(roles: Roles[Extent], micro: MicroKernel) -> list[Step]:
    is_direct = roles.can_sum_in_result and _can_end(roles, micro)
    choose = _block_steps if is_large(roles, micro) else _strip_steps
    steps = choose(roles, micro, is_direct=is_direct)
    if is_direct:
        steps.append(Accumulate("result"))
    elif roles.result[roles.rows[-1].axis] == 1 and extent_of(roles.depth) < SCATTERED_DEPTH:
        steps.append(Accumulate("transposed"))
    return steps


def _can_end(roles: Roles[Extent], micro: MicroKernel) -> bool:
    """Whether a micro-kernel can stop at the last column, at little cost."""
    return roles.instance.target.has_cheap_masks or roles.columns.span.multiple % micro.columns == 0


def _block_steps(roles: Roles[Extent], micro: MicroKernel, *, is_direct: bool) -> list[Step]:
    """A block of the right factor stays in the L2 cache, while the left factor streams past."""
    model, itemsize, transposes = (
        roles.instance.model,
        roles.dtype.itemsize,
        packs_left(roles, micro),
    )
    depth, kept = _deep_blocks(roles, micro), model.l3_share_bytes // 2 // itemsize
    fitting = model.tile_bytes * (3 if transposes else 4) // 4 // (depth.longest * itemsize)
    if roles.instance.kernel.upper_triangle:  # Half of each block on the diagonal is wasted.
        fitting = min(fitting, max(estimate(whole_length(roles.columns)) // 16, model.reuse))

    def in_columns(loops: Sequence[Loop[Extent]], most: int) -> Blocks[Extent]:
        return _blocks(loops, max(most, micro.columns), micro.columns)

    steps: list[Step | None]
    if transposes:  # One copy of the left factor serves all the columns whose sums can wait.
        height = max(min(kept // depth.longest, MOST_ROWS), 1)
        columns = in_columns([roles.columns], CACHES * MOST_ROWS if is_direct else kept // height)
        strip = round_up(in_columns(columns.loops, fitting).size, micro.columns)
        steps = [Tile(roles.columns.axis.number, columns.size, strip), roles.transposing_left_pack]
    else:
        columns = in_columns([roles.columns], fitting)
        sums = power_below(model.l1_bytes) // itemsize if depth.is_single else kept
        height = MOST_ROWS if is_direct else min(sums // columns.longest, MOST_ROWS)
        steps = [*_tiles(columns)]
    steps += _tiles(_blocks(roles.rows, max(height, 2 * micro.height), micro.height), depth)
    steps += [prepacking(roles, micro) or roles.right_pack(micro), roles.left_prefetch]
    return list(filter(None, steps))


def _deep_blocks(roles: Roles[Extent], micro: MicroKernel) -> Blocks[Extent]:
    """Deeper than the block is wide, since the sums are both read and written for each.

    The left factor's rows, and the next ones, must fit L1: a dozen of the widest type.
    """
    model = roles.instance.model
    most = min(2 * math.isqrt(model.tile_bytes // 8), model.l1_bytes // (12 * 8))
    if roles.left.strides[roles.depth[-1].axis] != 1 and not packs_left(roles, micro):
        most //= 2  # Each step brings a whole line.
    return _blocks(roles.depth, max(most, 1), micro.width)


def _tiles(*tiled: Blocks[Extent]) -> list[Step]:
    return [Tile(x.tiled.axis.number, x.size) for x in tiled if x.outer or not x.is_single]


def _strip_steps(roles: Roles[Extent], micro: MicroKernel, *, is_direct: bool) -> list[Step]:
    """A strip of the right factor stays in the nearest caches, and the next one is prefetched."""
    instance, itemsize, streams = roles.instance, roles.dtype.itemsize, is_streamed(roles, micro)
    near, far = power_below(instance.model.l1_bytes), instance.model.l2_bytes // 4
    depth, is_square = _depth_blocks(roles, micro), packs_left(roles, micro)
    # Many columns at once let a shallow matmul write in order, and a streamed one read in order.
    most = far // extent_of(roles.rows) if streams else near // depth.longest
    if is_square:
        # Sums that are made in the result need not wait in cache for an epilogue.
        side = min(extent_of(roles.rows), math.isqrt(far // itemsize))
        most = far // side * (CACHES if roles.can_sum_in_result else 1)
    columns = _blocks([roles.columns], max(most // itemsize, micro.columns), micro.columns)
    padded = round_up(columns.longest, micro.columns)
    most = (near if depth.is_single and not is_direct else far) // (padded * itemsize)
    if is_square:
        most = (
            2
            * far
            // ((padded * (not is_direct) + roles.depth_steps(depth.loops, micro)) * itemsize)
        )
    rows = _blocks(roles.rows, min(max(most, 2 * micro.height), MOST_ROWS), micro.height)
    if streams:  # A second block would stream the factor again.
        rows = _blocks(roles.rows, 2 * SHORT_AXIS)
    steps = _tiles(columns, rows, depth) + [roles.left_pack] * is_square
    strip = micro.columns if is_square else padded
    can_end = _can_end(roles, micro)
    is_worthwhile = not micro.dots and (not can_end or _repays_packing(roles, micro, depth, strip))
    prepack = prepacking(roles, micro)
    if is_packed := prepack or is_worthwhile or roles.must_pack(depth, micro):
        steps.append(prepack or roles.right_pack(micro))
    prefetch = roles.prefetch(depth, is_prepacked=bool(prepack))
    if streams and not is_packed:  # As far as leaves room in L1, and past the rows in hand.
        row_bytes, right = padded * roles.right.load.dtype.itemsize, roles.number_of(roles.right)
        ahead = max(blocks_in(instance.model.l1_bytes // 4, row_bytes), depth.longest)
        steps.append(Prefetch(roles.depth[-1].axis.number, ahead, (right,)))
    elif instance.is_far(roles.right.load.array) and prefetch:
        steps.append(prefetch)
    return steps


def _depth_blocks(roles: Roles[Extent], micro: MicroKernel) -> Blocks[Extent]:
    """These decide how sums round, so they do not depend on the shape of the micro-kernel."""
    model, width = roles.instance.model, micro.width
    if micro.dots:
        *outer, dense = roles.depth
        return replace(_blocks([dense], model.streams * width, width), outer=outer)
    if is_streamed(roles, micro):  # With fewer rows to multiply, fewer streams are read faster.
        narrowing = roles.dtype.itemsize // roles.right.load.dtype.itemsize
        streams = model.stream_lines * extent_of(roles.rows) * narrowing
        return _blocks(roles.depth, max(min(model.streams, streams) // 2, 1))
    return _panel_blocks(roles, micro)


def _panel_blocks(roles: Roles[Extent], micro: MicroKernel) -> Blocks[Extent]:
    width, near = micro.width, power_below(roles.instance.model.l1_bytes)
    panel = 2 * near // roles.dtype.itemsize
    columns = min(round_up(roles.columns.span.longest, width), 4 * width)
    return _blocks(roles.depth, panel // columns * micro.group, width * micro.group)


def _repays_packing(
    roles: Roles[Extent], micro: MicroKernel, depth: Blocks[Extent], padded: int
) -> bool:
    model, (right, strides), rows = roles.instance.model, roles.right, extent_of(roles.rows)
    along = estimate(strides[roles.depth[-1].axis])
    step_bytes = along * roles.dtype.itemsize
    if rows > FEW_ROWS and right.dtype != roles.dtype:
        return True
    if rows <= FEW_ROWS or step_bytes * depth.longest <= power_below(model.l1_bytes):
        return False
    is_near = not roles.instance.is_far(right.array) and step_bytes % model.far_bytes
    if rows <= MANY_ROWS and is_near:
        return False
    return along > padded or (along % micro.width != 0 and rows > MANY_ROWS)


def _blocks(loops: Sequence[Loop[Extent]], most: int, multiple: int = 1) -> Blocks[Extent]:
    """Blocks of about `most` points, and a `multiple` of them if that is easy."""
    *outer, tiled = loops
    inner: list[Loop[Extent]] = []
    while outer and tiled.span.is_fixed and 2 * extent_of([tiled, *inner]) <= most:
        inner.insert(0, tiled)
        tiled = outer.pop()
    unit, extent = extent_of(inner), tiled.span.longest
    multiple //= math.gcd(multiple, unit)
    fitting = max(most // unit, 1)
    if tiled.span.reach is not None:  # It may be far longer than is typical.
        extent = round_up(max(extent, fitting), multiple)
    size = even_block(extent, fitting, multiple if multiple <= fitting else 1)
    return Blocks(outer, tiled, min(size, extent), inner)
