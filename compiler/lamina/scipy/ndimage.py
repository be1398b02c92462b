"""Reading an array between its elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import lamina.numpy as jnp
from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.core.tracebacks import hide_frames_of
from lamina.lax.arguments import ShapeError, require_choice
from lamina_dialects.types import INEXACT

__all__ = ["map_coordinates"]


def _folded(index: Array, period: int, turn: int) -> Array:
    return jnp.minimum(index % period, turn - index % period)


# From any index to one within an axis of some length.
_MODES: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda index, length: jnp.clip(index, 0, length - 1),
    "nearest": lambda index, length: jnp.clip(index, 0, length - 1),
    "wrap": lambda index, length: index % length,
    "mirror": lambda index, length: _folded(index, max(2 * length - 2, 1), 2 * length - 2),
    "reflect": lambda index, length: _folded(index, 2 * length, 2 * length - 1),
}


def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike] | Array,
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """The nearest element, or with `order=1` a linear mix.

    `coordinates` holds an array of positions for each axis of `input`. As in JAX, the modes
    "constant" and "wrap" are those that SciPy calls "grid-constant" and "grid-wrap".
    """
    require_choice("order", order, (0, 1))
    require_choice("mode", mode, _MODES)
    x = to_array(input)
    if len(coordinates) != x.ndim:
        cause = f"{len(coordinates)} arrays of coordinates do not fit the shape {x.shape}."
        raise ShapeError(explain(cause, "give one for each axis."))
    terms = []
    for corner in itertools.product(*(_neighbours(to_array(c), order) for c in coordinates)):
        axes = [(index, length) for (index, _), length in zip(corner, x.shape, strict=True)]
        value = x[tuple(_MODES[mode](*axis) for axis in axes)]
        if mode == "constant":
            for index, length in axes:
                value = jnp.where((index >= 0) & (index < length), value, cval)
        terms.append(math.prod(weight for _, weight in corner) * value)
    total = sum(terms[1:], terms[0])
    return (total if x.dtype in INEXACT else _rounded(total)).astype(x.dtype)


def _neighbours(position: Array, order: int) -> list[tuple[Array, Array | int]]:
    """The indices to read along one axis, with their weights."""
    if order == 0:
        return [(_rounded(position).astype(int), 1)]
    below = jnp.floor(position)
    index, fraction = below.astype(int), position - below
    return [(index, 1 - fraction), (index + 1, fraction)]


def _rounded(x: Array) -> Array:
    return lax.round(x) if x.dtype in INEXACT else x


hide_frames_of(__name__)
