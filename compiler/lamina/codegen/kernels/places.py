"""The words in which `fuse` and `plan-buffers` tell `emit` where results go."""

from __future__ import annotations

from typing import NamedTuple

from lamina_dialects.ir import Op
from lamina_dialects.types import Shape


class Place(NamedTuple):
    kind: str
    number: int = 0


NOWHERE = Place("none")  # Registers, or memory that the program was given.
ARENA = "arena"  # At this byte of the workspace, or of the thread's part of it inside a task.
INPUT = "input"  # In the buffer of this one of the op's inputs, which it takes over or renames.
YIELD = "yield"  # Where the enclosing op wants this result of the block.

NOT_CUT = -1


def tile_shape(op: Op, result: int, sizes: Shape) -> Shape:
    """The part of a result that exists at one time, for an op inside `tiles` of those sizes."""
    cut = dict(zip(op.annotations["tiled_results"][result], sizes, strict=True))
    return tuple(cut.get(axis, extent) for axis, extent in enumerate(op.results[result].shape))
