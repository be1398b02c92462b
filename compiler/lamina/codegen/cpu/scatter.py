"""Emits the updates of a scatter, which may collide and so must land one after another."""

from __future__ import annotations

from lamina.codegen.code import Carries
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


def scatter(how: str, update: Store, point: Point) -> None:
    code, memory = point.reader.frame.code, point.reader.memory(update.array)
    value = convert(point.value(update.term), memory.dtype).splat(point.width)
    inside = point.within(update.index, update.array.shape)
    offsets = flatten(update.index, memory.strides)
    vector_axis = point.vector_axis.axes if point.vector_axis else 0
    is_indirect = any(
        term.axes & vector_axis for term, _ in offsets.parts if term is not point.vector_axis
    )
    base, offset, stride = point.address(memory, update.index)
    if not is_indirect and base.width == 1 and (stride == 1 or point.width == 1):
        pointer = advance(base, offset, memory.dtype)
        if inside is None or inside.width > 1:
            _land(how, value, pointer, point.active(inside))
        else:
            code.when(inside, lambda: _land(how, value, pointer, point.mask))
        return
    dtype = I32 if point.reader.frame.width == 1 and update.array.type.size < 1 << 31 else I64
    lanes = code.constant_vector([memory.lane_stride * lane for lane in range(point.width)], dtype)
    places, active = point.number(offsets, dtype), point.active(inside)
    places = places + lanes if memory.lane_stride else places.splat(point.width)
    _land_each(how, value, memory, places if active is None else active.select(places, DROPPED))


def _land(how: str, value: Reg, pointer: Reg, mask: Reg | None = None) -> None:
    if how != "set":
        value = combine(how, load(pointer, value.dtype, value.width, mask), value)
    store(value, pointer, mask)


def _land_each(how: str, values: Reg, memory: Memory, places: Reg) -> None:
    code, dtype, width = values.code, values.dtype, values.width

    def land(place: Reg, value: Reg) -> None:
        code.when(
            place.ne(DROPPED), lambda: _land(how, value, advance(memory.pointer, place, dtype))
        )

    def lane_by_lane() -> tuple[()]:
        spilled_places, spilled_values = code.stack(8 * width), code.stack(dtype.itemsize * width)
        store(places, spilled_places)
        store(values, spilled_values)

        def one(lane: Reg) -> None:
            place = load(advance(spilled_places, lane, places.dtype), places.dtype)
            land(place, load(advance(spilled_values, lane, dtype), dtype))

        code.each(0, width, 1, one)
        return ()

    def as_one() -> tuple[()]:
        land(first, combine_lanes(how, values))
        return ()

    def as_two() -> tuple[()]:
        for place, lanes in ((first, is_first), (last, ~is_first)):
            land(place, combine_lanes(how, lanes.select(values, neutral(how, dtype))))
        return ()

    def as_several() -> Carries:
        return code.branch((~is_first & places.ne(last)).any(), lane_by_lane, as_two)

    first, last = places.lane(0), places.lane(width - 1)
    is_first = places.eq(first)
    if how == "set" or dtype in (F16, BF16):  # Their rounding would show the change of order.
        lane_by_lane()
    else:  # Sorted indices repeat, and each repeat would wait for the store before it.
        code.branch((~is_first).any(), as_several, as_one)
