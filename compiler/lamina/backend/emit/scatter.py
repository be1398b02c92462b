"""Emits the updates of a scatter, which may collide and so are committed one after another."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from lamina.backend.analysis.affine import bounds_tests, flatten
from lamina.backend.analysis.extents import most
from lamina.backend.analysis.ranges import limits
from lamina.backend.emit.accumulators import combine, combine_lanes, neutral
from lamina.backend.emit.code import Carries
from lamina.backend.emit.conversions import convert
from lamina.backend.emit.listed import Listed
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.point import Point
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.kernels.kernel import Store
from lamina_dialects.types import BF16, BOOL, F16, I32, I64, U32, U64

DROPPED = -1
FEWEST_LISTED = 8  # Lanes. Five are sampled to show that a vector has more than two places.
MOST_WRITTEN_OUT = 16  # Updates. Taking lanes from registers spares two loads for each.


class Window(Protocol):
    def read(self) -> tuple[Reg, Reg]:
        """The first element that may be updated, and the end of those."""

    def cover(self, least: Reg, greatest: Reg) -> None:
        """Grow to hold these elements, and all between them."""


@dataclass(frozen=True, slots=True)
class Windowed(Memory):
    """An array of which only a window is ready for updates."""

    window: Window = field(kw_only=True)


def scatter(how: str, update: Store, points: list[Point]) -> None:
    """`points` are the copies along short axes that lie inside the vector's."""
    _Scatter(how, update, points).run()


class _Scatter:
    def __init__(self, how: str, update: Store, points: list[Point]) -> None:
        self.how, self.update, self.points = how, update, points
        self.frame, self.width = points[0].reader.frame, points[0].width
        self.code, self.memory = self.frame.code, points[0].reader.memory(update.array)
        self.offsets = flatten(update.index, self.memory.strides)
        tests = bounds_tests(update.index, update.array.shape)
        self.drops = bool(tests) or any(point.mask is not None for point in points)

    def run(self) -> None:
        point, *others = self.points
        along = point.vector_axis.axes if point.vector_axis else 0
        is_indirect = any(
            term.axes & along for term, _ in self.offsets.parts if term is not point.vector_axis
        )
        base, _, stride = point.address(self.memory, self.update.index)
        if (
            not is_indirect
            and base.width == 1
            and (self.width == 1 or (stride == 1 and not others))
        ):
            for each in self.points:
                self.commit_run(each)
        # The rounding of a half-precision float would show a change of order.
        elif others or self.how == "set" or self.memory.dtype in (F16, BF16):
            self.lane_by_lane([self.places(each) for each in self.points])
        elif listed := self.listed(point):
            self.as_listed_if_plain(point, listed)
        else:
            self.in_totals_if_sorted(point)

    def value(self, point: Point) -> Reg:
        return convert(point.value(self.update.term), self.memory.dtype).splat(point.width)

    def places(self, point: Point) -> Reg:
        """In the array, once any window holds them."""
        array = self.update.array
        dtype = I32 if self.frame.width == 1 and most(array.type.size) < 1 << 31 else I64
        places = point.number(self.offsets, dtype).splat(self.width)
        if (stride := self.memory.lane_stride) != 0:
            places += self.code.ramp(0, stride, self.width, dtype)
        active = point.active(point.within(self.update.index, array.shape))
        if isinstance(self.memory, Windowed):
            _admit(self.memory.window, places, active)
        return places if active is None else active.select(places, DROPPED)

    def commit(self, value: Reg, pointer: Reg, mask: Reg | None = None) -> None:
        if self.how != "set":
            value = combine(self.how, load(pointer, value.dtype, value.width, mask), value)
        store(value, pointer, mask)

    def commit_at(self, place: Reg, value: Reg, *, drops: bool) -> None:
        pointer = advance(self.memory.pointer, place, value.dtype)
        is_kept = place.ne(DROPPED) if drops else self.code.constant(True, BOOL)
        if self.how == "set":  # These pack what a mask picks, and no branch could predict that.
            self.commit(value, is_kept.select(pointer, self.code.stack(value.dtype.itemsize)))
        else:
            self.code.when(is_kept, lambda: self.commit(value, pointer))

    def commit_run(self, point: Point) -> None:
        base, offset, _ = point.address(self.memory, self.update.index)
        value, pointer = self.value(point), advance(base, offset, self.memory.dtype)
        inside = point.within(self.update.index, self.update.array.shape)

        def commit_inside() -> None:
            if isinstance(self.memory, Windowed):
                first = replace(point, vector_axis=None, width=1).number(self.offsets, I64)
                last = (first + (self.width - 1)).min(self.update.array.type.size - 1)
                _admit_run(self.memory.window, first, last)
            self.commit(value, pointer, point.mask)

        if inside is None:
            commit_inside()
        elif inside.width == 1:
            self.code.when(inside, commit_inside)
        else:
            if isinstance(self.memory, Windowed):
                self.places(point)
            self.commit(value, pointer, point.active(inside))

    def listed(self, point: Point) -> Listed | None:
        is_flat = len(self.update.index) == 1 and self.frame.width == 1
        is_whole = point.mask is None and FEWEST_LISTED <= self.width <= MOST_WRITTEN_OUT
        return point.listed(self.offsets) if is_flat and is_whole else None

    def as_listed_if_plain(self, point: Point, listed: Listed) -> None:
        """That is, if the indices are the places, lie in the window, and are not just two."""
        code, width, values, indices = self.code, self.width, self.value(point), listed.indices
        low, high = code.index(0), code.index(self.update.array.shape[0])
        if isinstance(self.memory, Windowed):
            low, high = self.memory.window.read()
        greatest = limits(indices.dtype)[1]
        low, high = (end.min(greatest).resize(indices.dtype) for end in (low, high))
        unsigned = U64 if indices.dtype == I64 else U32
        is_outside = (indices - low).bitcast(unsigned) >= (high - low).bitcast(unsigned)
        first, middle, last = map(listed.lane, (0, width // 2, width - 1))

        # LLVM would make a branch of each comparison, and none could be predicted.
        def is_not_plain() -> Carries:
            samples = listed.lane(1), middle, listed.lane(width - 3)
            strays = functools.reduce(operator.or_, ((x - first) * (x - last) for x in samples))
            return [(listed.changed | is_outside).any() | strays.eq(0)]

        def one_by_one() -> tuple[()]:
            for lane in range(width):
                self.commit_at(listed.lane(lane), values.lane(lane), drops=False)
            return ()

        may_be_one = ((first ^ middle) | (first ^ last)).eq(0)  # The least work for sorted ones.
        (is_special,) = code.branch(may_be_one, lambda: [code.constant(True, BOOL)], is_not_plain)
        code.branch(is_special, lambda: self.in_totals_if_sorted(point, is_rare=True), one_by_one)

    def in_totals_if_sorted(self, point: Point, *, is_rare: bool = False) -> tuple[()]:
        """Sorted indices repeat, and each repeat would wait for the store before it."""
        places, values = self.places(point), self.value(point)
        first, last = places.lane(0), places.lane(self.width - 1)
        is_first = places.eq(first)

        def in_totals(*groups: tuple[Reg, Reg | None]) -> tuple[()]:
            nothing = neutral(self.how, self.memory.dtype)
            for place, lanes in groups:
                chosen = values if lanes is None else lanes.select(values, nothing)
                self.commit_at(place, combine_lanes(self.how, chosen), drops=self.drops)
            return ()

        def as_several() -> Carries:
            as_two = functools.partial(in_totals, (first, is_first), (last, ~is_first))
            as_many = functools.partial(self.lane_by_lane, [places], is_rare=is_rare)
            return self.code.branch((~is_first & places.ne(last)).any(), as_many, as_two)

        self.code.branch((~is_first).any(), as_several, lambda: in_totals((first, None)))
        return ()

    def lane_by_lane(self, places: Sequence[Reg], *, is_rare: bool = False) -> tuple[()]:
        code, width = self.code, self.width
        pairs = list(zip(places, map(self.value, self.points), strict=True))

        def written_out(*, drops: bool) -> tuple[()]:
            for lane, (place, value) in itertools.product(range(width), pairs):
                self.commit_at(place.lane(lane), value.lane(lane), drops=drops)
            return ()

        def in_a_loop() -> tuple[()]:
            spilled = {x: code.stack(x.dtype.itemsize * width) for pair in pairs for x in pair}
            for vector, pointer in spilled.items():
                store(vector, pointer)

            def one_lane(lane: Reg) -> None:
                for pair in pairs:
                    scalars = (load(advance(spilled[x], lane, x.dtype), x.dtype) for x in pair)
                    self.commit_at(*scalars, drops=self.drops)

            code.each(0, width, 1, one_lane)
            return ()

        if is_rare or width * len(pairs) > MOST_WRITTEN_OUT:
            return in_a_loop()
        if not self.drops or self.how == "set" or width == 1:
            return written_out(drops=self.drops)
        # Updates are seldom dropped, so one test of the vector spares one for each lane.
        is_dropped = functools.reduce(operator.or_, (x.eq(DROPPED) for x in places))
        code.branch(is_dropped.any(), in_a_loop, functools.partial(written_out, drops=False))
        return ()


def _admit_run(window: Window, first: Reg, last: Reg) -> None:
    low, high = window.read()
    first.code.when((first < low) | (last >= high), lambda: window.cover(first, last))


def _admit(window: Window, places: Reg, active: Reg | None) -> None:
    low, high = (end.resize(places.dtype) for end in window.read())
    is_outside = (places < low) | (places >= high)
    is_outside = is_outside if active is None else is_outside & active

    def cover() -> None:
        ends = (
            combine_lanes(how, is_outside.select(places, neutral(how, places.dtype)))
            for how in ("min", "max")
        )
        window.cover(*(end.resize(I64) for end in ends))

    places.code.when(is_outside.any(), cover)
