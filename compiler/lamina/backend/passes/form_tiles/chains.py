"""When a matmul is better left out of a group.

A group's tiles are small, so that what passes between its members stays in cache. But each tile
needs the whole of a matmul's other factor, which a matmul that is alone fetches once or twice.
"""

from __future__ import annotations

from lamina.backend.passes.form_tiles.dots import factors
from lamina.backend.passes.form_tiles.sizes import MATMUL_ROWS
from lamina.backend.passes.form_tiles.tileable import Tileable


def repeats_factors(one: Tileable, other: Tileable, merged: Tileable) -> bool:
    """Whether tiles would fetch more of their factors again than they save writing and reading.

    An array that dwarfs all that the group reads and gives, as attention's scores may, is never
    worth storing: memory would grow as the square of a length.
    """
    if not merged.matmuls:
        return False
    both = one.touched_bytes.keys() & other.touched_bytes.keys()
    saved = sum(merged.touched_bytes[array] for array in both)
    if _read_again(merged) - _read_again(one) - _read_again(other) <= 2 * saved:
        return False
    read = {value for member in merged.members.values() for value, _ in member.reads}
    written = {value for member in merged.members.values() for value in member.writes}
    return saved <= 2 * sum(merged.touched_bytes[value] for value in read ^ written)


def _read_again(group: Tileable) -> int:
    """The bytes of factors that each tile but the first fetches from beyond the L2 cache."""
    if group.is_lone_matmul or not group.matmuls or not group.axes:
        return 0
    axis, model = group.preferred_axes()[0], group.model
    along = group.arrays_along(axis)
    whole = {x for matmul in group.matmuls.values() for x in factors(matmul)} - along.keys()
    nbytes = sum(group.touched_bytes[x] for x in whole)
    if nbytes <= model.tile_bytes:
        return 0
    by_bytes = sum(group.touched_bytes[x] for x in along) // model.tile_bytes
    tiles = min(by_bytes, group.extent(axis) // group.steps_for(MATMUL_ROWS, axis))
    return nbytes * max(tiles - 1, 0)
