"""`x[index]` and `x.at[index]`, by the simplest primitives that can do each job.

Static indices are a `slice`, scalar ones a dynamic slice, and only arrays a gather or a scatter.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias

from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import NUMBERS, scalar, to_array
from lamina.core.errors import explain
from lamina.core.guarded import is_sure_to_run
from lamina.core.settings import settings
from lamina.core.tracebacks import hiding_methods_frames
from lamina.lax import bounds
from lamina.lax.arguments import ShapeError, broadcast_shapes
from lamina.lax.gathering import applied
from lamina.numpy.creation import asarray
from lamina.numpy.promotion import Widening, inexact, kind_of, like, numeric, promoted
from lamina.numpy.subscripts import Span, Subscript, parse
from lamina.primitives import shapes
from lamina.primitives.indexing import DynamicSlice, DynamicUpdateSlice, Gather, Scatter
from lamina.transforms.shortcuts.calls import with_shortcuts
from lamina_dialects.lengths import is_static, known_le, upper
from lamina_dialects.types import BOOL, INEXACT

Combine: TypeAlias = Literal["set", "add", "mul", "min", "max"]

_FOR_BOOLS: dict[Combine, Combine] = {"add": "max", "mul": "min"}
_PAIRWISE = {"add": lax.add, "mul": lax.mul, "min": lax.min, "max": lax.max}


class _Access:
    """A subscript applied to an array of some shape, its indices checked and made positions."""

    def __init__(self, x: Array, subscript: Subscript, mode: bounds.Mode, wraps: bool) -> None:
        self.subscript, self.extents = subscript, x.shape
        # By axis. An index that is static and in range is a range of one element.
        self.ranges = dict(subscript.ranges)
        self.positions: dict[int, Array] = {}
        self.may_miss = mode == "drop"
        for axis, index in subscript.indices.items():
            size = x.shape[axis]
            if not isinstance(index, Array):
                place = index + size if wraps and upper(index) < 0 else index
                if known_le(0, place) and known_le(place + 1, size):
                    self.ranges[axis] = Span(place, place + 1)
                    continue
                if not is_static(index, size):
                    index = to_array(index)  # It is checked as the program runs.
            # In a branch or a loop, even an index that is sure to miss may never be used.
            is_checked_later = mode == "raise" and not is_sure_to_run()
            if isinstance(index, int) and mode == "raise" and not is_checked_later:
                raise IndexError(explain(bounds.out_of_bounds(index, axis, size)))
            if (
                mode != "drop"
                and 0 not in subscript.shape
                and not is_checked_later
                and _is_empty(size, mode)
            ):
                cause = f"any index is out of bounds for axis {axis} with size 0."
                raise IndexError(explain(cause))
            self.positions[axis] = bounds.resolve(index, axis, size, mode, wraps)
        self.is_scalar = math.prod(subscript.grid) == 1

    def inside(self) -> list[Array]:
        """Where each index is in range, if any may not be."""
        unsure = self.positions.items() if self.may_miss else ()
        grid = self.subscript.grid
        return [
            shapes.broadcast_to(bounds.between(i, 0, self.extents[axis]), grid)
            for axis, i in unsure
        ]

    def window(self) -> tuple[list[Array], tuple[int, ...]]:
        """The starts and sizes of the least box that holds what scalar indices select."""
        starts, sizes = [], []
        for axis in range(len(self.extents)):
            span, is_known = self.ranges.get(axis, Span(0, 1)), axis in self.ranges
            starts.append(
                bounds.position(span.start) if is_known else self.positions[axis].reshape(())
            )
            sizes.append(span.stop - span.start)
        return starts, tuple(sizes)

    def order(self, axes: list[int]) -> list[int]:
        """Where in the result's layout the grid's axes are, and then these sliced ones."""
        layout, place = self.subscript.layout, self.subscript.grid_place
        return [*range(place, place + len(self.subscript.grid)), *map(layout.index, axes)]


def _is_empty(size: int, mode: bounds.Mode) -> bool:
    """A check would catch an empty symbolic axis. With no check, it must be known not to be."""
    return size == 0 if mode == "raise" else not size


def _flipped(x: Array, ranges: dict[int, Span]) -> Array:
    backwards = [axis for axis, span in ranges.items() if span.step < 0]
    return lax.rev(x, backwards) if backwards else x


def _sliced(x: Array, ranges: dict[int, Span]) -> Array:
    if all(span == Span(0, x.shape[axis]) for axis, span in ranges.items()):
        return x
    spans = [ranges.get(axis, Span(0, extent)) for axis, extent in enumerate(x.shape)]
    ends = [span.start for span in spans], [span.stop for span in spans]
    strides = [abs(span.step) for span in spans]
    if any(span.step < -1 and not is_static(*span) for span in spans):  # Its start is not tight.
        box = _flipped(lax.slice(x, *ends), ranges)
        return lax.slice(box, [0] * x.ndim, box.shape, strides)
    return _flipped(lax.slice(x, *ends, strides), ranges)


def _read(x: Array, access: _Access, fill_value: Any = None) -> Array:
    subscript = access.subscript
    if x.size == 0 or 0 in subscript.shape:
        zeros = lax.full_like(x, 0, shape=subscript.shape)
        return bounds.filled(zeros, [scalar(False, BOOL)], fill_value) if zeros.size != 0 else zeros
    if not access.positions:
        return shapes.reshape(_sliced(x, access.ranges), subscript.shape)
    if access.is_scalar:
        # One window, not a slice of a slice: its gradient then touches nothing else.
        starts, sizes = access.window()
        within = {axis: Span(0, sizes[axis], span.step) for axis, span in access.ranges.items()}
        values = _sliced(DynamicSlice(sizes)(x, *starts), within)
        inside = [holds.reshape(()) for holds in access.inside()]
        return bounds.filled(shapes.reshape(values, subscript.shape), inside, fill_value)
    indices = _index_arrays(access, [])
    values = Gather(tuple(indices))(_sliced(x, subscript.ranges), *indices.values())
    values = bounds.filled(values, access.inside(), fill_value)
    values = shapes.transpose(values, shapes.inverse(access.order(list(subscript.ranges))))
    return shapes.reshape(values, subscript.shape)


def _index_arrays(access: _Access, sliced: list[int]) -> dict[int, Array]:
    """By axis, arrays of one shape: the grid's, and then one more axis for each of `sliced`."""
    grid = access.subscript.grid
    shape = (*grid, *(access.ranges[axis].length for axis in sliced))
    arrays = {}
    for axis in access.subscript.indices:
        is_known = axis in access.ranges
        index = bounds.position(access.ranges[axis].start) if is_known else access.positions[axis]
        arrays[axis] = shapes.broadcast(index, shape, range(len(grid) - index.ndim, len(grid)))
    for place, axis in enumerate(sliced, len(grid)):
        span = access.ranges[axis]
        arrays[axis] = lax.add(lax.mul(shapes.iota(shape, place), span.step), span.first)
    return arrays


def _fitted(values: Array, shape: tuple[int, ...]) -> Array:
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values.reshape(values.shape[1:])
    if broadcast_shapes(values.shape, shape) != shape:
        cause = f"an update of shape {values.shape} does not fit the shape {shape}."
        raise ShapeError(explain(cause, "give values that broadcast to what the index selects."))
    return shapes.broadcast_to(values, shape)


def _write(x: Array, access: _Access, values: Array, combine: Combine) -> Array:
    subscript, values = access.subscript, _fitted(values, access.subscript.shape)
    if values.size == 0 or x.size == 0:
        return x
    if x.dtype == BOOL:
        combine = _FOR_BOOLS.get(combine, combine)
    is_box = access.is_scalar and all(abs(span.step) == 1 for span in access.ranges.values())
    if is_box and not (access.may_miss and access.positions):
        if combine != "set":
            values = _PAIRWISE[combine](_read(x, access), values)
        starts, sizes = access.window()
        return DynamicUpdateSlice()(
            x, _flipped(shapes.reshape(values, sizes), access.ranges), *starts
        )

    whole = [axis for axis, span in subscript.ranges.items() if span == Span(0, x.shape[axis])]
    partial = [axis for axis in subscript.ranges if axis not in whole]
    indices, grid = _index_arrays(access, partial), iter(subscript.grid)
    laid_out = [
        next(grid) if axis is None else access.ranges[axis].length for axis in subscript.layout
    ]
    values = shapes.transpose(values.reshape(laid_out), access.order(partial + whole))
    return Scatter(tuple(indices), combine)(x, values, *indices.values())


def _access(
    x: Array,
    index: Any,
    unchecked: bounds.Mode,
    *,
    mode: Any = None,
    wrap_negative_indices: bool = True,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> _Access:
    chosen = bounds.read_mode(mode, unchecked)
    subscript = parse(x.shape, index)
    if settings.check_static_indices and mode is None:
        for axis, place in subscript.indices.items():
            if isinstance(place, int) and not -x.shape[axis] <= place < x.shape[axis]:
                raise IndexError(explain(bounds.out_of_bounds(place, axis, x.shape[axis])))
    return _Access(x, subscript, chosen, wrap_negative_indices)


def getitem(x: Array, index: Any, fill_value: Any = None, **options: Any) -> Array:
    return _read(x, _access(x, index, "trust", **options), fill_value)


def update(x: Array, index: Any, values: ArrayLike, combine: Combine, **options: Any) -> Array:
    if type(values) not in NUMBERS:
        values = asarray(values)
    # An integer is multiplied by 0.5 and then truncated, not multiplied by a truncated 0.5.
    needs_fractions = combine != "set" and x.dtype not in INEXACT and kind_of(values)[0] in INEXACT
    operand = promoted(x, values)[0] if needs_fractions else x
    values = lax.convert_element_type(values, operand.dtype)
    return like(_write(operand, _access(x, index, "drop", **options), values, combine), x)


_get: Callable[..., Array] = with_shortcuts(getitem)
_update: Callable[..., Array] = with_shortcuts(update)


def _refuse_misuse(*_: Any, **__: Any) -> NoReturn:
    cause = "`.at` takes an index in square brackets, and then a method, which gives a new array."
    raise TypeError(explain(cause, "write `x = x.at[index].set(value)`, or `.add(value)`."))


class Indexer:
    """`x.at`: index it, then read or update what the index selects."""

    __call__ = __setitem__ = set = add = get = _refuse_misuse

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Selection:
        return Selection(self.array, index)


@hiding_methods_frames
class Selection:
    """`x.at[index]`. An update gives a new array, and applies every repeat of an index in order.

    Every method takes these keywords:

    - `mode`, for an index out of range. By default it raises `IndexError`; "clip" moves it to the
      nearest end; "fill" and "drop" read a fill value and skip the update; "promise_in_bounds"
      omits the check.
    - `wrap_negative_indices`: whether they count from the end, or are out of range.
    - `indices_are_sorted` and `unique_indices`: promises that never change a result.
    """

    __call__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_misuse

    def __init__(self, array: Array, index: Any) -> None:
        self.array, self.index = array, index

    def get(self, *, fill_value: Any = None, **options: Any) -> Array:
        return _get(self.array, self.index, fill_value, **options)

    def _update(self, combine: Combine, values: ArrayLike, options: dict[str, Any]) -> Array:
        return _update(self.array, self.index, values, combine, **options)

    def set(self, values: ArrayLike, **options: Any) -> Array:
        return self._update("set", values, options)

    def add(self, values: ArrayLike, **options: Any) -> Array:
        return self._update("add", values, options)

    def subtract(self, values: ArrayLike, **options: Any) -> Array:
        return self._update("add", -promoted(self.array, values)[1], options)

    def multiply(self, values: ArrayLike, **options: Any) -> Array:
        return self._update("mul", values, options)

    mul = multiply

    def min(self, values: ArrayLike, **options: Any) -> Array:
        return self._update("min", values, options)

    def max(self, values: ArrayLike, **options: Any) -> Array:
        return self._update("max", values, options)

    def _products(self, values: ArrayLike, to: Widening, options: dict[str, Any]) -> Array:
        """For each element, the product of the values that land on it."""
        x, factors = promoted(self.array, values, to=to)
        return _write(
            lax.full_like(x, 1), _access(self.array, self.index, "drop", **options), factors, "mul"
        )

    def divide(self, values: ArrayLike, **options: Any) -> Array:
        return self.array / self._products(values, inexact, options)

    def power(self, values: ArrayLike, **options: Any) -> Array:
        return self.array ** self._products(values, numeric, options)

    def apply(self, func: Callable[[Array], Array], **options: Any) -> Array:
        """Apply an elementwise function once for each time that an element is selected."""
        x, access = self.array, _access(self.array, self.index, "drop", **options)
        if access.is_scalar or options.get("unique_indices"):
            return _write(x, access, like(func(_read(x, access)), x), "set")
        counts = _write(lax.full(x.shape, 0), access, asarray(1), "add")
        return applied(func, x, counts)
