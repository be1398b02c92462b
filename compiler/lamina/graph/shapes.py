"""Functions that rename, reorder, repeat, cut or join axes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.core.errors import explain
from lamina.graph.axes import Axes, AxesLike, Axis, DerivedAxis, FlatAxis
from lamina.graph.tensor import (
    Computed,
    Tensor,
    TensorLike,
    aligned,
    as_tensor,
    require_agreement,
    require_axes,
)

__all__ = [
    "axes_with_order", "broadcast", "cast_axes", "concat_along_axis", "expand_dims", "flatten",
    "flatten_at", "slice_along_axis", "stack", "tensor_slice", "unflatten",
]  # fmt: skip


def broadcast(x: TensorLike, axes: AxesLike, owner: Tensor | None = None) -> Tensor:
    """`x` with these axes, which include its own. An error names their `owner`, if given."""
    source, target = as_tensor(x), Axes(axes)
    described = target if owner is None else owner
    if extra := source.axes - target:
        cause = f"{source} does not fit {described}, which has no axis `{extra[0].name}`."
        raise ValueError(explain(cause, "reduce over that axis, or rename it with `cast_axes`."))
    require_agreement(source, described)

    def function(array: Array) -> Array:
        require_agreement(source, described)
        return jnp.broadcast_to(aligned(array, source.axes, target), target.lengths)

    return Computed("broadcast", target, [source], function)


def axes_with_order(x: Tensor, axes: AxesLike) -> Tensor:
    x = as_tensor(x)
    return broadcast(x, require_axes(x, axes, "axes_with_order"))


def expand_dims(x: TensorLike, axis: Axis, pos: int = 0) -> Tensor:
    x = as_tensor(x)
    return broadcast(x, _inserted(x, axis, pos))


def cast_axes(x: Tensor, axes: AxesLike) -> Tensor:
    """The same array, with other axes of the same lengths in place of its own."""
    source, target = as_tensor(x), Axes(axes)

    def check() -> None:
        pairs = zip(source.axes, target, strict=False)
        lengths = [{old.length, new.length} - {None} for old, new in pairs]
        if len(source.axes) != len(target) or any(len(pair) > 1 for pair in lengths):
            cause = f"{source} cannot be cast to the axes {target}."
            raise ValueError(explain(cause, "give an axis of the same length for each."))

    def function(array: Array) -> Array:
        check()
        return array.reshape(target.lengths)

    check()
    return Computed("cast_axes", target, [source], function)


def flatten(x: Tensor) -> Tensor:
    """All the axes as one."""
    x = as_tensor(x)
    return _reshaped(x, [_as_one(x.axes)])


def flatten_at(x: Tensor, pos: int) -> Tensor:
    """The axes before `pos` as one, and the rest as another."""
    x = as_tensor(x)
    pos = _position(x, pos)
    return _reshaped(x, [_as_one(Axes(part)) for part in (x.axes[:pos], x.axes[pos:]) if part])


def unflatten(x: Tensor) -> Tensor:
    """Each flattened axis as the axes that it was made of."""
    x = as_tensor(x)
    groups = (axis.parts if isinstance(axis, FlatAxis) else [axis] for axis in x.axes)
    return _reshaped(x, [part for group in groups for part in group])


def _as_one(axes: Axes) -> Axis:
    return axes[0] if len(axes) == 1 else FlatAxis(axes)


def _reshaped(x: Tensor, axes: AxesLike) -> Tensor:
    target = Axes(axes)
    return Computed("reshape", target, [x], lambda array: array.reshape(target.lengths))


def tensor_slice(x: Tensor, slices: Any) -> Tensor:
    """`x[slices]`, by position. An integer removes its axis; a slice keeps that axis's name."""
    source = as_tensor(x)
    given = list(slices) if isinstance(slices, tuple | list) else [slices]
    if len(given) > len(source.axes):
        raise IndexError(explain(f"{len(given)} indices are too many for {source}."))
    if not all(isinstance(index, slice) or hasattr(index, "__index__") for index in given):
        raise TypeError(explain(f"{source} takes integers and slices as indices, not {given}."))
    given += [slice(None)] * (len(source.axes) - len(given))
    pairs = list(zip(source.axes, given, strict=True))

    def function(array: Array) -> Array:
        for (axis, index), length in zip(pairs, array.shape, strict=True):
            if not isinstance(index, slice) and not -length <= index < length:
                cause = f"index {index} is out of range for axis `{axis.name}` of {source}."
                raise IndexError(explain(cause))
        return array[tuple(given)]

    kept = [_sliced(axis, index) for axis, index in pairs if isinstance(index, slice)]
    return Computed("slice", kept, [source], function)


def slice_along_axis(x: Tensor, axis: Axis, index: int | slice) -> Tensor:
    x = as_tensor(x)
    require_axes(x, axis, "slice_along_axis")
    return tensor_slice(x, [index if own == axis else slice(None) for own in x.axes])


def _sliced(axis: Axis, index: slice) -> Axis:
    if index == slice(None):
        return axis
    return DerivedAxis(axis.name, [axis], lambda lengths: len(range(lengths[0])[index]))


def stack(tensors: Iterable[Tensor], axis: Axis, pos: int = 0) -> Tensor:
    """The tensors along a new axis at `pos`. If that has no length yet, it gets one."""
    parts = _alike(tensors, "stack")
    if axis.length is None:
        axis.length = len(parts)
    if axis.length != len(parts):
        cause = f"axis `{axis.name}` has the length {axis.length}, but stacks {len(parts)} tensors."
        raise ValueError(explain(cause))
    unit = Axis(1, axis.name)
    joined = concat_along_axis([expand_dims(part, unit, pos) for part in parts], unit)
    return cast_axes(joined, _inserted(parts[0], axis, pos))


def concat_along_axis(tensors: Iterable[Tensor], axis: Axis) -> Tensor:
    """The tensors end to end along the axis of that name, whose lengths in them may differ."""
    parts = _alike(tensors, "concat_along_axis")
    pieces = [require_axes(part, axis, "concat_along_axis")[0] for part in parts]
    require_agreement(*parts, apart_from=axis)
    joined = DerivedAxis(axis.name, pieces, sum)
    axes = Axes(joined if own == axis else own for own in parts[0].axes)

    def function(*arrays: Array) -> Array:
        require_agreement(*parts, apart_from=axis)
        pairs = zip(arrays, parts, strict=True)
        ordered = [aligned(array, part.axes, axes) for array, part in pairs]
        return jnp.concatenate(ordered, axes.index(axis))

    return Computed("concat", axes, parts, function)


def _alike(tensors: Iterable[Tensor], use: str) -> list[Tensor]:
    """The tensors, which must have the same axes, in any order."""
    parts = list(map(as_tensor, tensors))
    if not parts:
        raise ValueError(explain(f"`{use}` needs at least one tensor."))
    for part in parts[1:]:
        require_axes(parts[0], part.axes, use)
        require_axes(part, parts[0].axes, use)
    return parts


def _position(x: Tensor, pos: int) -> int:
    if not 0 <= operator.index(pos) <= len(x.axes):
        raise ValueError(explain(f"there is no position {pos} among the axes of {x}."))
    return pos


def _inserted(x: Tensor, axis: Axis, pos: int) -> Axes:
    return Axes((*x.axes[: _position(x, pos)], axis, *x.axes[pos:]))
