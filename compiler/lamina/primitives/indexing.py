"""Primitives that read or write at positions known only at run time.

Positions are int64, and a negative one does not count from the end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from lamina.core.array import Array, Buffer
from lamina.core.conversion import detached_if_small, scalar
from lamina.core.errors import explain
from lamina.core.primitive import Mask, Operand, Operation, Tangent
from lamina.core.types import ArrayType
from lamina.primitives import elementwise, reductions, shapes
from lamina.primitives.argsort import Argsort
from lamina.primitives.cofactors import products_of_others
from lamina.primitives.elementwise import add, convert, eq, ge, mul, select, times_factor
from lamina.primitives.shapes import Axes, Linear, shifted, with_batch_axes, with_batch_axis
from lamina.primitives.tangents import add_tangents, instantiate
from lamina_dialects.lengths import bounds, upper
from lamina_dialects.types import I64, INTEGERS, U64, DType, Shape


def _clamped(index: Array, highest: int) -> Array:
    return elementwise.minimum(elementwise.maximum(index, 0), highest)


def _window(shape: Shape, starts: Sequence[Buffer], sizes: Shape) -> tuple[Any, ...]:
    firsts = [
        min(max(int(s), 0), n - size) for s, n, size in zip(starts, shape, sizes, strict=True)
    ]
    return (*(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)), ...)


def _lane_windows(
    shape: Shape, starts: Sequence[Array], batched: Mask, sizes: Shape, lanes: int
) -> tuple[list[Array], Axes, Axes]:
    """Windows that differ by lane, as indices into a batch of arrays of the given shape.

    Gives the indices (the lane's first), the axes that they index, and the order in which a
    gather by them has the batch's axes.
    """
    partial = [axis for axis, size in enumerate(sizes) if size != shape[axis]]
    whole = [axis for axis in range(len(shape)) if axis not in partial]
    grid = (lanes, *(sizes[axis] for axis in partial))
    indices = [shapes.iota(grid, 0)]
    for place, axis in enumerate(partial, 1):
        first = _clamped(starts[axis], shape[axis] - sizes[axis])
        firsts = shapes.broadcast(first, grid, (0,)) if batched[axis] else first
        indices.append(add(firsts, shapes.iota(grid, place)))
    return indices, (0, *shifted(partial)), (0, *shifted(partial + whole))


@dataclass(frozen=True)
class DynamicSlice(Linear):
    """`(x, *starts)`: a window, its starts clamped so that it lies inside `x`."""

    name = "dynamic_slice"

    sizes: Shape

    def evaluate(self, x: Buffer, *starts: Buffer) -> Any:
        return detached_if_small(x[_window(x.shape, starts, self.sizes)])

    def transpose(self, cotangent: Array, x: ArrayType, *starts: Array) -> Sequence[Tangent]:
        return [DynamicUpdateSlice()(instantiate(None, x), cotangent, *starts)]

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        x, *starts = operands
        if not any(batched[1:]):
            return DynamicSlice((size, *self.sizes))(x, scalar(0, I64), *starts)
        shape = x.shape[batched[0] :]
        indices, axes, order = _lane_windows(shape, starts, batched[1:], self.sizes, size)
        if batched[0]:
            windows = Gather(axes)(x, *indices)
        elif len(axes) > 1:
            windows = Gather(tuple(axis - 1 for axis in axes[1:]))(x, *indices[1:])
        else:
            windows = with_batch_axis(x, False, size)
        return shapes.transpose(windows, shapes.inverse(order))


@dataclass(frozen=True)
class DynamicUpdateSlice(Linear):
    """`(x, update, *starts)`: `x` with a window replaced, its starts clamped to lie inside."""

    name = "dynamic_update_slice"
    data_operands = 2

    def evaluate(self, x: Buffer, update: Buffer, *starts: Buffer) -> Buffer:
        result = x.copy()
        result[_window(x.shape, starts, update.shape)] = update
        return result

    def transpose(
        self, cotangent: Array, x: Operand, update: Operand, *starts: Array
    ) -> Sequence[Tangent]:
        cotangents: list[Tangent] = [None, None]
        if isinstance(x, ArrayType):
            cotangents[0] = self(cotangent, shapes.full(update.shape, 0, x.dtype, True), *starts)
        if isinstance(update, ArrayType):
            cotangents[1] = DynamicSlice(update.shape)(cotangent, *starts)
        return cotangents

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        (x, update), starts = with_batch_axes(operands[:2], batched[:2], size), operands[2:]
        if not any(batched[2:]):
            return self(x, update, scalar(0, I64), *starts)
        sizes = update.shape[1:]
        indices, axes, order = _lane_windows(x.shape[1:], starts, batched[2:], sizes, size)
        return Scatter(axes, "set", unique=True)(x, shapes.transpose(update, order), *indices)


@dataclass(frozen=True)
class Gather(Linear):
    """`(x, *indices)`: index `axes`, clamping. The indices' axes come first, then `x`'s others."""

    name = "gather"

    axes: Axes

    def evaluate(self, x: Buffer, *indices: Buffer) -> Any:
        front = np.moveaxis(x, self.axes, range(len(self.axes)))
        if 0 in front.shape:
            return np.empty(indices[0].shape + front.shape[len(indices) :], x.dtype)
        limited = zip(indices, front.shape, strict=False)
        return front[tuple(np.minimum(np.maximum(index, 0), n - 1) for index, n in limited)]

    def clamped(self, shape: Shape, indices: Sequence[Array]) -> list[Array]:
        return [_clamped(i, shape[axis] - 1) for i, axis in zip(indices, self.axes, strict=True)]

    def transpose(self, cotangent: Array, x: ArrayType, *indices: Array) -> Sequence[Tangent]:
        used = self.clamped(x.shape, indices)
        return [Scatter(self.axes, "add")(instantiate(None, x), cotangent, *used)]

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        x, *indices = operands
        if not any(batched[1:]):
            return shapes.move_axis(Gather(shifted(self.axes))(x, *indices), indices[0].ndim, 0)
        indices = with_batch_axes(indices, batched[1:], size)
        if not batched[0]:
            return self(x, *indices)
        return Gather((0, *shifted(self.axes)))(x, shapes.iota(indices[0].shape, 0), *indices)


@dataclass(frozen=True)
class Scatter(Linear):
    """`(x, updates, *indices)`: combine updates, in order, into what `Gather` would read.

    An update whose index is out of range is dropped. Only "set" and "add" are linear.
    """

    name = "scatter"
    data_operands = 2

    axes: Axes
    combine: Literal["set", "add", "mul", "min", "max"]
    unique: bool = False  # Whether it is known that no two updates land together.

    @property
    def attributes(self) -> dict[str, Any]:
        return {"axes": self.axes, "combine": self.combine}

    def evaluate(self, x: Buffer, updates: Buffer, *indices: Buffer) -> Buffer:
        piles_up = self.combine != "set" and not self.unique and indices[0].size > 1
        dtype = reductions.chain_dtype(self.combine, x.dtype, indices[0].size)
        result = x.astype(dtype if piles_up else x.dtype, "C")
        front = np.moveaxis(result, self.axes, range(len(self.axes)))
        limited = zip(indices, front.shape, strict=False)
        inside = np.logical_and.reduce([(index >= 0) & (index < n) for index, n in limited])
        places = tuple(index[inside] for index in indices)
        if self.combine == "set":
            front[places] = updates[inside]
        else:
            reductions.UFUNCS[self.combine].at(front, places, updates[inside].astype(front.dtype))
        return result

    def jvp(self, result: Array, operands: Sequence[Array], tangents: Sequence[Tangent]) -> Tangent:
        x, updates, *indices = operands
        if x.size == 0 or updates.size == 0:
            return tangents[0]
        if self.combine == "add" and tangents[1] is None:
            return tangents[0]
        if self.combine in ("set", "add"):
            return super().jvp(result, operands, tangents)
        if self.combine == "mul":
            return self._product_tangent(x, updates, indices, tangents[0], tangents[1])
        accumulate = replace(self, combine="add")
        winners = (
            reductions.attains(x, result),
            reductions.attains(updates, Gather(self.axes)(result, *indices)),
        )
        counting = reductions.counting_dtype(x.dtype)
        count = accumulate(*(convert(winner, counting) for winner in winners), *indices)
        kept = (
            instantiate(None, y.type) if tangent is None else select(winner, tangent, 0)
            for y, tangent, winner in zip((x, updates), tangents, winners, strict=False)
        )
        return reductions.shared_between(accumulate(*kept, *indices), count)

    def _product_tangent(
        self, x: Array, updates: Array, indices: Sequence[Array], dx: Tangent, dupdates: Tangent
    ) -> Tangent:
        zeros, ones = (shapes.full(x.shape, value, x.dtype) for value in (0, 1))
        through_x = None if dx is None else times_factor(dx, self(ones, updates, *indices))
        if dupdates is None:
            return through_x
        # An update's slope is the product of `x` and the other updates that land with it.
        slopes, count = Gather(self.axes)(x, *indices), indices[0].size
        if upper(count) > 1 and not self.unique:
            keys = shapes.full(indices[0].shape, 0, I64)
            for axis, index in zip(self.axes, indices, strict=True):
                # Two more places than the axis has keep apart the updates that miss either end.
                places = x.shape[axis] + 2
                keys = add(mul(keys, places), _clamped(add(index, 1), places - 1))
            rows = shapes.reshape(updates, (count, updates.size // count))
            keys, gather = shapes.reshape(keys, (count,)), Gather((0,))
            order = convert(Argsort()(keys), I64)
            in_order = products_of_others(gather(keys, order), gather(rows, order))
            others = Scatter((0,), "set", unique=True)(rows, in_order, order)
            slopes = mul(slopes, shapes.reshape(others, updates.shape))
        accumulate = replace(self, combine="add")
        return add_tangents(through_x, accumulate(zeros, times_factor(dupdates, slopes), *indices))

    def transpose(
        self, cotangent: Array, x: Operand, updates: Operand, *indices: Array
    ) -> Sequence[Tangent]:
        if self.combine not in ("set", "add"):
            raise self.not_linear()
        cotangents: list[Tangent] = [cotangent, None]
        if isinstance(x, ArrayType) and self.combine == "set":
            cotangents[0] = self(cotangent, shapes.full(updates.shape, 0, x.dtype, True), *indices)
        if isinstance(updates, ArrayType) and x.size != 0:
            landed = self._landed(x.shape, indices)
            landed = shapes.broadcast(landed, updates.shape, range(landed.ndim))
            cotangents[1] = select(landed, Gather(self.axes)(cotangent, *indices), 0)
        return cotangents

    def _landed(self, shape: Shape, indices: Sequence[Array]) -> Array:
        """Which updates reach the result: those in range, and not overwritten by a later one."""
        extents, grid = tuple(shape[axis] for axis in self.axes), indices[0].shape
        if self.combine == "add" or self.unique or math.prod(grid) == 1:
            inside = (eq(i, _clamped(i, n - 1)) for i, n in zip(indices, extents, strict=True))
            return functools.reduce(elementwise.bitwise_and, inside)
        axes = tuple(range(len(extents)))
        turns = shapes.reshape(shapes.iota((math.prod(grid),), 0), grid)
        last_turns = Scatter(axes, "set")(shapes.full(extents, -1, I64), turns, *indices)
        return eq(Gather(axes)(last_turns, *indices), turns)

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        (x, updates), indices = with_batch_axes(operands[:2], batched[:2], size), operands[2:]
        if not any(batched[2:]):
            updates = shapes.move_axis(updates, 0, indices[0].ndim)
            return replace(self, axes=shifted(self.axes))(x, updates, *indices)
        indices = with_batch_axes(indices, batched[2:], size)
        lanes = shapes.iota(indices[0].shape, 0)
        unique = self.unique or lanes.size == size
        return Scatter((0, *shifted(self.axes)), self.combine, unique)(x, updates, lanes, *indices)


@dataclass(frozen=True)
class Check(Operation):
    """Fail unless all of `holds` is true. A `{}` in the message shows `detail` where it is not."""

    name = "check"

    error: Literal["index", "value"]
    message: str

    def __call__(self, holds: Array, detail: Array | None = None) -> None:
        self.bind((holds, shapes.full(holds.shape, 0, I64) if detail is None else detail))

    def evaluate_all(self, *operands: Buffer) -> Sequence[Buffer]:
        holds, detail = operands
        if not holds.all():
            error = IndexError if self.error == "index" else ValueError
            raise error(explain(self.message.replace("{}", str(detail[~holds][0]))))
        return ()

    def batch_all(
        self, operands: Sequence[Array], batched: Mask, size: int
    ) -> tuple[Sequence[Array], Sequence[bool]]:
        return self.bind(with_batch_axes(operands, batched, size)), ()


def length_as(length: int, dtype: DType, weak: bool) -> Array:
    """A symbolic length as a scalar. Like a Python integer, it must not wrap round."""
    number = shapes.LengthValue(length)()
    narrowed = convert(number, dtype, weak)
    if dtype in INTEGERS and dtype != I64:
        (least, greatest), limits = bounds(length), np.iinfo(dtype)
        if least < limits.min or min(greatest, np.iinfo(I64).max) > limits.max:
            fits = eq(convert(narrowed, I64), number) if dtype != U64 else ge(number, 0)
            Check("value", f"the length {{}} does not fit in {dtype}.")(fits, number)
    return narrowed
