"""The named axes of the maps that enclose a piece of code."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from lamina.core.array import Array
from lamina.core.interpreter import EVALUATOR, stack


class Axis(NamedTuple):
    """The lanes of one map. A parallel map is a `vmap` whose lanes are dealt to devices."""

    name: Hashable
    size: int
    # `deal(stacked, True)` spreads a first axis over the devices. With False each has all of it.
    deal: Callable[[Array, bool], Array] | None = None
    # Whether derivatives treat a value that all lanes share as one value, not as a copy for each.
    tracks_sharing: bool = False


def bound_axes() -> tuple[Axis, ...]:
    """The innermost comes first."""
    axes: tuple[Axis, ...] = ()
    level = stack.top
    while level is not EVALUATOR:
        if level.axis is not None:
            axes += (level.axis,)
        level = level.parent
    return axes
