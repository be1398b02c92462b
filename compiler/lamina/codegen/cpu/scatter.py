"""Emits the updates of a scatter, which may collide and so must land one after another."""

from __future__ import annotations

import itertools

from lamina.codegen.conversions import convert
from lamina.codegen.cpu.accumulators import combine, combine_lanes, neutral
from lamina.codegen.cpu.point import Point
from lamina.codegen.cpu.storage import Memory
from lamina.codegen.kernels.kernel import Store
from lamina.codegen.kernels.terms import flatten
from lamina.codegen.memory import advance, load, store
from lamina.codegen.register import Reg
from lamina_dialects.types import BF16, F16, I32, I64

DROPPED = -1
UPDATES_A_STEP = 4


def scatter(how: str, update: Store, points: list[Point]) -> None:
    """`points` are the copies along short axes that lie inside the vector's."""
    point, memory = points[0], points[0].reader.memory(update.array)
    offsets = flatten(update.index, memory.strides)
    vector_axis = point.vector_axis.axes if point.vector_axis else 0
    is_indirect = any(
        term.axes & vector_axis for term, _ in offsets.parts if term is not point.vector_axis
    )
    values = [convert(each.value(update.term), memory.dtype).splat(each.width) for each in points]
    base, _, stride = point.address(memory, update.index)
    is_run = stride == 1 and len(points) == 1
    if not is_indirect and base.width == 1 and (is_run or point.width == 1):
        for each, value in zip(points, values, strict=True):
            _land_run(how, value, update, each)
        return
    places = [_places(update, each) for each in points]
    _land_each(how, list(zip(places, values, strict=True)), memory)


def _places(update: Store, point: Point) -> Reg:
    frame, memory = point.reader.frame, point.reader.memory(update.array)
    dtype = I32 if frame.width == 1 and update.array.type.size < 1 << 31 else I64
    places = point.number(flatten(update.index, memory.strides), dtype).splat(point.width)
    if stride := memory.lane_stride:
        places += frame.code.constant_vector([stride * i for i in range(point.width)], dtype)
    active = point.active(point.within(update.index, update.array.shape))
    return places if active is None else active.select(places, DROPPED)


def _land_run(how: str, value: Reg, update: Store, point: Point) -> None:
    memory = point.reader.memory(update.array)
    base, offset, _ = point.address(memory, update.index)
    pointer = advance(base, offset, memory.dtype)
    inside = point.within(update.index, update.array.shape)
    if inside is None or inside.width > 1:
        _land(how, value, pointer, point.active(inside))
    else:
        value.code.when(inside, lambda: _land(how, value, pointer, point.mask))


def _land(how: str, value: Reg, pointer: Reg, mask: Reg | None = None) -> None:
    if how != "set":
        value = combine(how, load(pointer, value.dtype, value.width, mask), value)
    store(value, pointer, mask)


def _land_each(how: str, updates: list[tuple[Reg, Reg]], memory: Memory) -> None:
    """Each update is a vector of places and one of values. All of a lane's land before the next."""
    places, values = updates[0]
    code, dtype, width = places.code, memory.dtype, places.width

    def land(place: Reg, value: Reg) -> None:
        pointer = advance(memory.pointer, place, dtype)
        code.when(place.ne(DROPPED), lambda: _land(how, value, pointer))

    def lane_by_lane() -> tuple[()]:
        spilled = {x: code.stack(x.dtype.itemsize * width) for pair in updates for x in pair}
        for vector, pointer in spilled.items():
            store(vector, pointer)
        together = min(width, UPDATES_A_STEP) if len(updates) == 1 else 1

        def of_lane(vector: Reg, first: Reg, lane: int) -> Reg:
            pointer = advance(spilled[vector], first, vector.dtype)
            return load(advance(pointer, lane, vector.dtype), vector.dtype)

        def some_lanes(first: Reg) -> None:
            for lane, pair in itertools.product(range(together), updates):
                land(*(of_lane(vector, first, lane) for vector in pair))

        code.each(0, width, together, some_lanes)
        return ()

    def as_two() -> tuple[()]:
        for place, lanes in ((first, is_first), (last, ~is_first)):
            land(place, combine_lanes(how, lanes.select(values, neutral(how, dtype))))
        return ()

    # The rounding of a half-precision float would show the change of order.
    if how == "set" or dtype in (F16, BF16) or len(updates) > 1:
        lane_by_lane()
        return
    # Sorted indices repeat, and each repeat would wait for the store before it.
    first, last = places.lane(0), places.lane(width - 1)
    is_first = places.eq(first)
    code.branch((~is_first & places.ne(last)).any(), lane_by_lane, as_two)
