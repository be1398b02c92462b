"""What an index means, and what happens to one that is out of range."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from lamina.core.array import Array, ArrayLike, ConcreteArray
from lamina.core.conversion import scalar, to_array
from lamina.core.devices import HOST
from lamina.core.errors import explain
from lamina.core.settings import settings
from lamina.core.source import outside_libraries, quote
from lamina.core.types import ArrayType
from lamina.lax.arguments import require_choice
from lamina.lax.elementwise import convert_element_type
from lamina.primitives import elementwise, shapes
from lamina.primitives.elementwise import add, bitwise_and, convert, ge, lt, select
from lamina.primitives.indexing import Check
from lamina_dialects.lengths import Symbolic, is_static, known_le, lower, maximum, upper
from lamina_dialects.types import I32, I64, INEXACT, INTEGERS, SIGNED, U64, DType

# "trust" promises that the index is in range. If not, a read clamps it and a write may drop it.
Mode: TypeAlias = Literal["raise", "clip", "drop", "trust"]

_MODES: dict[str, Mode] = {
    "raise": "raise",
    "clip": "clip",
    "fill": "drop",
    "drop": "drop",
    "fill_or_drop": "drop",
    "promise_in_bounds": "trust",
}
_LARGEST_POSITION = 2**63 - 1


def read_mode(mode: Any, unchecked: Mode) -> Mode:
    """The mode that a `mode=` argument asks for. `unchecked` is JAX's default in this place."""
    if mode is None:
        return "raise" if settings.out_of_bounds == "raise" else unchecked
    name = mode if isinstance(mode, str) else getattr(mode, "name", "").lower()
    require_choice("mode", name or mode, _MODES)
    return _MODES[name]


def out_of_bounds(index: object, axis: int, size: int) -> str:
    caller = outside_libraries()
    # A check takes "{}" for the place of its index.
    called = f"  called from {quote(caller)}\n".replace("{}", "{ }") if caller else ""
    return (
        f"index {index} is out of bounds for axis {axis} with size {size}.\n{called}"
        "Fix: to allow it, pass mode='clip', 'fill' or 'drop' to `x.at[index].get()`, `.set()` or "
        "`jnp.take`. To allow it everywhere, as JAX does, give the `lamina` command --clamp, or "
        "call `config.update('out_of_bounds', 'clamp')`."
    )


def position(value: int) -> Array:
    """A Python integer as a position. One too large for that is still out of every range."""
    if is_static(value):
        value = min(max(value, -_LARGEST_POSITION), _LARGEST_POSITION)
    return scalar(value, I64)


def as_positions(index: ArrayLike) -> Array:
    """The same integer values in int64, which is the one type that primitives index by."""
    if isinstance(index, int | Symbolic):
        return position(index)
    index = to_array(index)
    if index.dtype not in INTEGERS:
        cause = f"an index must be an integer, not {index.type}."
        raise TypeError(explain(cause, "convert it with `astype(int)`."))
    if index.dtype == U64:
        index = elementwise.minimum(index, scalar(_LARGEST_POSITION, index.dtype))
    return index if index.dtype == I64 else convert(index, I64)


def wrapped(index: ArrayLike, size: int) -> Array:
    """The position of an index along an axis that repeats in both directions."""
    size = maximum(size, 1)
    if isinstance(index, int) and is_static(size):
        return position(index % size)
    index = to_array(index)
    positions = index if index.dtype == U64 else as_positions(index)
    length = scalar(size, positions.dtype)
    remainder = convert(elementwise.rem(positions, length), I64)
    return select(lt(remainder, position(0)), add(remainder, position(size)), remainder)


def clamped(positions: Array, highest: int) -> Array:
    return elementwise.minimum(elementwise.maximum(positions, position(0)), position(highest))


def between(positions: Array, lowest: int, limit: int) -> Array:
    return bitwise_and(ge(positions, position(lowest)), lt(positions, position(limit)))


def resolve(index: ArrayLike, axis: int, size: int, mode: Mode, wraps: bool = True) -> Array:
    """Positions along an axis. Only with "drop" and "trust" may they lie outside it.

    If `wraps`, a negative index counts from the end.
    """
    lowest = -size if wraps else 0
    if isinstance(index, int) and is_static(size) and lowest <= index < size:
        return position(index % size)
    is_natural = isinstance(index, int | Symbolic) and known_le(0, index)
    if is_natural and (mode == "trust" or known_le(cast(int, index) + 1, size)):
        return position(cast(int, index))
    known = None
    if (
        isinstance(index, Array)
        and index.dtype in INTEGERS
        and index.device is HOST
        and is_static(size)
    ):
        known = index.known_value()
    if known is not None and known.size and lowest <= int(known.min()) <= int(known.max()) < size:
        settled = np.asarray(known.astype(I64) % size)
        return ConcreteArray(settled, ArrayType(settled.shape, I64))

    positions = as_positions(index)
    if mode == "raise":
        holds = between(positions, lowest, size)
        Check("index", out_of_bounds("{}", axis, size))(holds, positions)
    if wraps:
        # In int32 if it came so, since the result may be stored for many users to read.
        is_narrow = isinstance(index, Array) and index.dtype == I32 and upper(size) < 2**31
        given = to_array(index) if is_narrow else positions
        zero, length = (scalar(number, given.dtype) for number in (0, size))
        positions = as_positions(select(lt(given, zero), add(given, length), given))
    return clamped(positions, size - 1) if mode == "clip" else positions


def require_int32(length: int) -> None:
    """For a function that gives int32 positions along an axis whose length may be symbolic."""
    if lower(length) < 2**31 <= upper(length):
        message = "an axis of length {} is too long for int32 positions."
        Check("value", message)(lt(position(length), position(2**31)), position(length))


def filled(values: Array, conditions: Sequence[Array], fill_value: Any) -> Array:
    """`values` where all conditions, which share its leading axes, hold. Elsewhere the fill."""
    if not conditions:
        return values
    inside = functools.reduce(bitwise_and, conditions)
    fill = _default_fill(values.dtype) if fill_value is None else fill_value
    fill = convert(convert_element_type(fill, values.dtype), values.dtype, True)
    return select(shapes.broadcast(inside, values.shape, range(inside.ndim)), values, fill)


def _default_fill(dtype: DType) -> ArrayLike:
    if dtype in INEXACT:
        return float("nan")
    if dtype in INTEGERS:
        return scalar(np.iinfo(dtype).min if dtype in SIGNED else np.iinfo(dtype).max, dtype)
    return True
