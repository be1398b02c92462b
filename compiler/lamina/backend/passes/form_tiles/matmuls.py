"""Few and large tiles for a large matmul that is alone.

Each tile of the rows packs the right factor again, and a left factor that is transposed is packed
for each tile of the columns. So tiles are as tall as the matmul's own blocks, and as wide too if
both factors are packed. Threads that would wait cut them further as the program runs, along the
first axis first: see `tasks`.
"""

from __future__ import annotations

import math

from lamina.backend.kernels.sizes import VECTOR
from lamina.backend.passes.form_tiles.dots import UNEVENNESS, factors
from lamina.backend.passes.form_tiles.tileable import SharedAxis, Tileable
from lamina.backend.rounding import blocks_in, power_above, power_below, round_up
from lamina_dialects.lengths import is_static
from lamina_dialects.types import F32


def large_tile(group: Tileable) -> list[tuple[SharedAxis, int]]:
    """The steps that a tile takes along each axis of the result, or nothing for another matmul."""
    sides = sorted((x for x in group.axes if not group.is_reduced(x)), key=group.stride)
    if not group.is_lone_matmul or len(sides) != 2 or not _is_large_and_plain(group, sides):
        return []
    (columns, rows), ((op, matmul),), reuse = sides, group.members.items(), group.model.reuse
    height, width = group.extent(rows), group.extent(columns)
    down, across = (power_above(blocks_in(length, reuse * VECTOR)) for length in (height, width))
    tall, across = _even_part(group, height, down), max(across, 2 // down)
    transposed = [x for x, loops in matmul.reads if rows[op] in loops[-1:] and x in factors(matmul)]
    if transposed:
        tile = [(columns, _even_part(group, width, across)), (rows, tall)]
        is_packed = group.touched_bytes[transposed[0]] > 2 * group.model.l2_bytes
        return sorted(tile, key=lambda side: -side[1]) if is_packed else []
    # Then the columns supply the tasks. A power of two of them is cut evenly again.
    wide = 4 * reuse if width >= 32 * reuse else 2 * reuse
    if round_up(width, wide) > UNEVENNESS * width:
        wide = _even_part(group, width, max(across, power_below(width // wide)))
    # The columns that one of two threads would have more. Halves of the rows are shared evenly,
    # for packing the right factor twice, which takes as long as some `VECTOR` more rows.
    excess = min(width % (2 * wide), -width % (2 * wide))
    if down == 1 and excess * height > 2 * VECTOR * width:
        tall = round_up(blocks_in(height, 2), VECTOR)
    return [(columns, wide), (rows, tall)]


def _is_large_and_plain(group: Tileable, sides: list[SharedAxis]) -> bool:
    ((op, matmul),) = group.members.items()
    depth = math.prod(matmul.extents[loop] for loop in matmul.reduced)
    return (
        min(depth, *map(group.extent, sides)) > 2 * group.model.reuse
        and all(group.is_reused_along(x) and group.inner_rows(x) == 1 for x in sides)
        and group.stride(sides[0]) == 1
        and all(x.dtype.itemsize >= F32.itemsize for x in factors(matmul))
        and is_static(*matmul.lengths)
        # Large tiles of a triangle would differ too much in work, and a mask fixes their edges.
        and not any(x.annotations.upper_triangle or x.name == "margin" for x in op.regions[0].ops)
    )


def _even_part(group: Tileable, extent: int, parts: int) -> int:
    """Whole runs if that leaves the parts about even, and else whole vectors."""
    size = round_up(blocks_in(extent, parts), group.model.run)
    if size * parts > UNEVENNESS * extent:
        size = round_up(blocks_in(extent, parts), VECTOR)
    return min(size, extent)
