"""Axes, which match by name and may get their lengths late."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Self, TypeAlias

from lamina.core.errors import explain
from lamina_dialects.types import Shape

__all__ = ["Axes", "Axis", "make_axes", "make_axis"]

BATCH_NAME = "N"

_numbers = itertools.count()


class Axis:
    """Two axes are equal if their names are. One that is given no name gets its own."""

    def __init__(self, length: int | None = None, name: str | None = None) -> None:
        self.name = f"#{next(_numbers)}" if name is None else name
        self._length: int | None = None
        if length is not None:
            self.length = length

    @property
    def length(self) -> int | None:
        return self._length

    @length.setter
    def length(self, length: int) -> None:
        if not hasattr(length, "__index__") or length < 0:
            cause = f"axis `{self.name}` cannot have the length {length!r}."
            raise ValueError(explain(cause, "give a whole number, as in `make_axis(4, 'H')`."))
        self._length = operator.index(length)

    @property
    def is_batch(self) -> bool:
        return self.name == BATCH_NAME

    def named(self, name: str) -> Self:
        self.name = name
        return self

    def required_length(self) -> int:
        if self.length is None:
            fix = "set `axis.length`, or call `axes.set_shape`, before making the executor."
            raise ValueError(explain(f"axis `{self.name}` has no length.", fix))
        return self.length

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{self.name}={'?' if self.length is None else self.length}"


class DerivedAxis(Axis):
    """One whose length is a function of the lengths of others."""

    def __init__(self, name: str, parts: Sequence[Axis], rule: Callable[[Shape], int]) -> None:
        super().__init__(None, name)
        self.parts, self._rule = parts, rule

    @property
    def length(self) -> int | None:
        if self._length is None and all(part.length is not None for part in self.parts):
            return self.required_length()
        return self._length

    @length.setter
    def length(self, length: int) -> None:
        cause = f"the length of axis `{self.name}` follows from those of {list(self.parts)}."
        raise ValueError(explain(cause, "set theirs."))

    def required_length(self) -> int:
        return self._rule(tuple(part.required_length() for part in self.parts))


class FlatAxis(DerivedAxis):
    """Several axes as one. It matches only another that is made of the same, in the same order."""

    def __init__(self, parts: Axes) -> None:
        super().__init__(f"({' '.join(parts.names)})", parts, math.prod)


class Axes(tuple[Axis, ...]):
    """Distinct axes in order. `|`, `&` and `-` keep that order, and `+` refuses a repeat."""

    def __new__(cls, axes: AxesLike = ()) -> Self:
        items = tuple(axes) if isinstance(axes, Iterable) else (axes,)
        for place, axis in enumerate(items):
            if not isinstance(axis, Axis):
                raise TypeError(explain(f"{axis!r} is not an axis.", "make one with `make_axis`."))
            if axis in items[:place]:
                cause = f"axis `{axis.name}` appears twice in {list(items)}."
                raise ValueError(explain(cause, "give each axis of a tensor its own name."))
        return super().__new__(cls, items)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self)

    @property
    def lengths(self) -> Shape:
        return tuple(axis.required_length() for axis in self)

    @property
    def size(self) -> int:
        return math.prod(self.lengths)

    def batch_axes(self) -> Axes:
        return Axes(axis for axis in self if axis.is_batch)

    def sample_axes(self) -> Axes:
        return self - self.batch_axes()

    def set_shape(self, shape: Sequence[int]) -> None:
        if len(shape) != len(self):
            raise ValueError(explain(f"the shape {tuple(shape)} does not fit the axes {self}."))
        for axis, length in zip(self, shape, strict=True):
            axis.length = length

    def positions(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        return tuple(map(self.index, axes))

    def __add__(self, other: AxesLike) -> Axes:  # type: ignore[override]
        return Axes((*self, *Axes(other)))

    def __or__(self, other: AxesLike) -> Axes:
        return self + (Axes(other) - self)

    def __and__(self, other: AxesLike) -> Axes:
        return self - (self - other)

    def __sub__(self, other: AxesLike) -> Axes:
        removed = Axes(other)
        return Axes(axis for axis in self if axis not in removed)

    def __repr__(self) -> str:
        return repr(list(self))


AxesLike: TypeAlias = Axis | Iterable[Axis]


def make_axis(length: int | None = None, name: str | None = None) -> Axis:
    """The axis named "N" is the batch axis, which reductions keep unless told otherwise."""
    return Axis(length, name)


def make_axes(axes: AxesLike = ()) -> Axes:
    return Axes(axes)
