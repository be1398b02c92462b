"""Making arrays, and moving their elements by rules known while tracing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import NUMBERS, scalar, to_array, type_of
from lamina.core.dtypes import canonical_dtype
from lamina.core.errors import explain
from lamina.core.trees import flatten_arrays
from lamina.lax.arguments import (
    DTypeLike,
    ShapeError,
    as_shape,
    normalize_axes,
    normalize_axis,
    require_scalar,
    static_ints,
)
from lamina.lax.elementwise import convert_element_type
from lamina.lax.key_array import moves_keys
from lamina.primitives import elementwise, shapes
from lamina_dialects.lengths import is_static, upper
from lamina_dialects.types import I32

__all__ = [
    "broadcast", "broadcast_in_dim", "broadcast_like", "broadcast_to_rank", "broadcasted_iota",
    "collapse", "concatenate", "empty", "expand_dims", "full", "full_like", "iota",
    "optimization_barrier", "pad", "reshape", "rev", "shape_as_value", "split", "squeeze", "stack",
    "tile", "transpose", "unstack", "zeros_like_array",
]  # fmt: skip


def full(shape: Sequence[int], fill_value: ArrayLike, dtype: DTypeLike = None) -> Array:
    fill = to_array(fill_value) if dtype is None else _strong(fill_value, dtype)
    return shapes.broadcast(fill, as_shape(shape), ())


def _strong(value: ArrayLike, dtype: DTypeLike) -> Array:
    return convert_element_type(value, canonical_dtype(dtype))


def full_like(
    x: ArrayLike, fill_value: ArrayLike, dtype: DTypeLike = None, shape: Sequence[int] | None = None
) -> Array:
    model = type_of(x)
    fill = _strong(fill_value, model.dtype if dtype is None else dtype)
    fill = elementwise.convert(fill, fill.dtype, model.weak and dtype is None)
    return full(model.shape if shape is None else shape, fill)


def zeros_like_array(x: ArrayLike) -> Array:
    return full_like(x, 0)


def iota(dtype: DTypeLike, size: int) -> Array:
    return broadcasted_iota(dtype, (size,), 0)


def broadcasted_iota(dtype: DTypeLike, shape: Sequence[int], dimension: int) -> Array:
    return shapes.iota(
        as_shape(shape), normalize_axis(dimension, len(shape)), canonical_dtype(dtype)
    )


@moves_keys
def broadcast(operand: ArrayLike, sizes: Sequence[int]) -> Array:
    """Add leading axes."""
    x = to_array(operand)
    return shapes.broadcast_to(x, as_shape(sizes) + x.shape)


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    return broadcast(x, (1,) * (rank - type_of(x).ndim))


@moves_keys
def broadcast_in_dim(
    operand: ArrayLike, shape: Sequence[int], broadcast_dimensions: Sequence[int]
) -> Array:
    """Make axis `i` of the operand axis `broadcast_dimensions[i]` of `shape`."""
    axes = static_ints(broadcast_dimensions, "an axis")
    rising = shapes.transpose(to_array(operand), shapes.inverse(axes))
    return shapes.broadcast(rising, as_shape(shape), sorted(axes))


def reshape(
    operand: ArrayLike, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None
) -> Array:
    x = to_array(operand) if dimensions is None else transpose(operand, dimensions)
    return shapes.reshape(x, as_shape(new_sizes))


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    x = to_array(array)
    axes = normalize_axes(dimensions, x.ndim)
    if any(x.shape[axis] != 1 for axis in axes):
        cause = f"cannot squeeze axes {axes} of shape {x.shape}: each must have length 1."
        raise ShapeError(explain(cause, "index or reduce an axis that is longer."))
    return shapes.reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    x = to_array(array)
    rank, extents = x.ndim + len(dimensions), iter(x.shape)
    axes = normalize_axes(dimensions, rank)
    return shapes.reshape(x, tuple(1 if axis in axes else next(extents) for axis in range(rank)))


def collapse(operand: Array, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge a run of axes into one."""
    start, stop, _ = slice(start_dimension, stop_dimension).indices(operand.ndim)
    shape = operand.shape
    return reshape(operand, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    return shapes.transpose(to_array(operand), static_ints(permutation, "an axis"))


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    x = to_array(operand)
    axes = tuple(
        sorted(axis for axis in normalize_axes(dimensions, x.ndim) if upper(x.shape[axis]) > 1)
    )
    return shapes.Reverse(axes)(x) if axes else x


def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Pad each axis by `(low, high, interior)`. A negative `low` or `high` removes elements."""
    x = to_array(operand)
    require_scalar("padding_value", padding_value)
    is_number = type(padding_value) in NUMBERS
    fill = scalar(padding_value, x.dtype) if is_number else to_array(padding_value)
    widths = (static_ints(widths, "padding") for widths in padding_config)
    return shapes.pad(x, fill, [(low, high, interior) for low, high, interior in widths])


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    if not len(operands):
        raise ValueError(explain("there must be at least one array to concatenate."))
    pieces = [to_array(operand) for operand in operands]
    axis = normalize_axis(dimension, pieces[0].ndim)
    return shapes.Concatenate(axis)(*pieces) if len(pieces) > 1 else pieces[0]


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    x, lengths = to_array(operand), as_shape(sizes)
    axis = normalize_axis(axis, x.ndim)
    if sum(lengths) != x.shape[axis]:
        raise ShapeError(explain(f"the sizes {lengths} do not add up to {x.shape[axis]}."))
    edges = itertools.accumulate(lengths, initial=0)
    return [shapes.slice_axis(x, axis, *bounds) for bounds in itertools.pairwise(edges)]


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    return concatenate([expand_dims(operand, [axis]) for operand in operands], axis)


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    shape = type_of(x).shape
    pieces = split(x, [1] * shape[normalize_axis(axis, len(shape))], axis)
    return tuple(squeeze(piece, [axis]) for piece in pieces)


def optimization_barrier(operand: Any, /) -> Any:
    """The same tree. Compiled code stores each array, and does not fuse it into its users."""
    leaves, structure = flatten_arrays(operand, "operand")
    return structure.unflatten(map(shapes.Stored(), leaves))


@moves_keys
def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """The array repeated whole, so many times along each axis."""
    x, counts = to_array(operand), as_shape(reps)
    if len(counts) != x.ndim:
        raise ShapeError(explain(f"the counts {counts} do not fit the shape {x.shape}."))
    pairs = list(zip(counts, x.shape, strict=True))
    copies = shapes.broadcast(x, sum(pairs, ()), range(1, 2 * x.ndim, 2))
    return shapes.reshape(copies, tuple(count * extent for count, extent in pairs))


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Zeros, which take no memory until they are written to."""
    return full(shape, 0, dtype)


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    return shapes.broadcast_to(to_array(arr), type_of(like_arr).shape)


def shape_as_value(shape: Sequence[int]) -> Array:
    if is_static(*(lengths := as_shape(shape))):
        return to_array(np.array(lengths, np.int32))
    return stack([scalar(length, I32, weak=False) for length in lengths])
