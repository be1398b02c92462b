"""Vector loads at places that are known only at run time.

A gather costs over a cycle for each lane. A small table is better held in registers and permuted.
In a larger one, sorted indices and those that resample it lie close together, so each vector
first tests whether plain loads can serve it. Places that are far apart are loaded one by one where
the instruction is slow, and with least work if they are `Listed`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from lamina.backend.analysis.ranges import Range
from lamina.backend.emit.listed import Listed
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.permutations import can_permute, permute
from lamina.backend.emit.register import Reg, pack
from lamina.backend.emit.strided import runs_at
from lamina.backend.rounding import power_below
from lamina_dialects.types import BOOL, I32, I64, U32, U64, DType


def gather(
    pointer: Reg,
    places: Reg,
    table: Range | None,
    dtype: DType,
    mask: Reg | None,
    since: Reg,
    listed: Listed | None,
) -> Reg:
    """`table` has the least and greatest place, if everything between them may be read."""
    code, width = places.code, places.width
    any_places = functools.partial(_gathered, pointer, places, table, dtype, mask, since)
    if not listed or code.target.has_quick_gather or is_permuted(table, places, dtype):
        return any_places(by_instruction=code.target.has_quick_gather)

    def are_apart() -> list[Reg]:
        first, *others = (listed.lane(lane).resize(I64) for lane in (0, width // 2, width - 1))
        middle, last = (other - first + 2 * width for other in others)
        return [(middle | last).bitcast(U64) >= 4 * width]

    def one_by_one() -> list[Reg]:
        starts = (advance(pointer, listed.lane(lane).resize(I64), dtype) for lane in range(width))
        return [pack([load(start, dtype) for start in starts])]

    def are_unchanged() -> list[Reg]:
        return [~listed.changed.any()]

    # An idle lane's index may not exist. Otherwise the cheaper test comes first.
    first, second = (are_apart, are_unchanged) if mask is None else (are_unchanged, are_apart)
    (is_plain,) = code.branch(first()[0], second, lambda: [code.constant(False, BOOL)])
    return code.branch(is_plain, one_by_one, lambda: [any_places(by_instruction=True)])[0]


def _gathered(
    pointer: Reg,
    places: Reg,
    table: Range | None,
    dtype: DType,
    mask: Reg | None,
    since: Reg,
    *,
    by_instruction: bool,
) -> Reg:
    code, width = places.code, places.width

    def at(place: Reg) -> Reg:
        return advance(pointer, place.resize(I64), dtype)

    def one_by_one() -> list[Reg]:
        if by_instruction or (mask is not None and table is None):
            return [load(advance(pointer, places, dtype), dtype, width, mask, since)]
        safe = places if mask is None else mask.select(places, table[0] if table else 0)
        return [pack([load(at(safe.lane(lane)), dtype, since=since) for lane in range(width)])]

    def unless_any(strays: Reg, read: Callable[[], Reg]) -> Reg:
        return code.branch(strays.any(), one_by_one, lambda: [read()])[0]

    first, last = places.lane(0), places.lane(width - 1)
    if table is None or not _can_permute(places, dtype):
        ends = (first, last)
        strays = places.ne(first) & places.ne(last)
        return unless_any(
            strays if mask is None else strays | ~mask,  # An idle lane's place may be anything.
            lambda: places.eq(first).select(*(load(at(end), dtype, since=since) for end in ends)),
        )
    low, high = table
    if is_permuted(table, places, dtype):
        return _permuted(advance(pointer, low, dtype), high - low + 1, places - low, dtype, since)
    start = first.min(last).min(high + 1 - 2 * width).max(low)
    strays = (places - start).bitcast(U32) >= 2 * width
    return unless_any(
        strays if mask is None else strays & mask,
        lambda: _permuted(at(start), 2 * width, places - start, dtype, since),
    )


def gather_runs(
    pointer: Reg, places: Reg, dtype: DType, count: int, mask: Reg | None, since: Reg
) -> list[Reg]:
    """`count` vectors, from the consecutive elements at each place. `mask` holds the first lane."""
    code, width = places.code, places.width
    spilled = code.stack(places.dtype.itemsize * width)
    store(places if mask is None else mask.select(places, places.lane(0)), spilled)
    starts = [load(advance(spilled, lane, places.dtype), places.dtype) for lane in range(width)]
    pointers = [advance(pointer, start, dtype) for start in starts]
    return runs_at(pointers, dtype, count, None, since)


def is_permuted(table: Range | None, places: Reg, dtype: DType) -> bool:
    """Whether a table is small enough to be held in registers, and counted in one element."""
    longest = min(places.code.target.vector_registers // 2 * places.width, 1 << 8 * dtype.itemsize)
    return table is not None and table[1] - table[0] < longest and _can_permute(places, dtype)


def _can_permute(places: Reg, dtype: DType) -> bool:
    return places.dtype == I32 and can_permute(places.code, dtype, places.width)


def _permuted(start: Reg, length: int, offsets: Reg, dtype: DType, since: Reg) -> Reg:
    """The elements at `offsets` among the `length` from `start`. Nothing past those is touched."""
    code, width = start.code, offsets.width

    def vector(at: int) -> Reg:
        inside = [place < length for place in range(at, at + width)]
        mask = None if all(inside) else code.constant_vector(inside, BOOL)
        return load(advance(start, at, dtype), dtype, width, mask, since)

    def among_two(at: int) -> Reg:
        second = at + width if at + width < length else at
        return permute(vector(at), vector(second), offsets)

    def among(at: int, count: int) -> Reg:
        """A tree of selects, each level of which tests one bit."""
        if count <= 2 * width:
            return among_two(at)
        half = power_below(count - 1)
        is_high = (offsets & half).ne(0)
        return is_high.select(among(at + half, count - half), among(at, half))

    offsets = offsets.resize(np.dtype(f"u{dtype.itemsize}"))
    return among(0, length)
