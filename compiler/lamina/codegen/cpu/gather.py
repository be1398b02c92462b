"""Vector loads at places that are known only at run time.

A gather costs about a cycle for each lane. Sorted indices, and those that resample an array, lie
close together, so each vector first tests whether plain loads can serve it.
"""

from __future__ import annotations

from collections.abc import Callable

from lamina.codegen.code import Carries
from lamina.codegen.memory import advance, load
from lamina.codegen.register import Reg
from lamina_dialects.types import I32, I64, U32, DType

_PERMUTED_BYTES = 64
_PERMUTATIONS = {4: ("d", I32), 8: ("q", I64)}  # By the size of an element.


def gather(pointer: Reg, places: Reg, dtype: DType, mask: Reg | None, since: Reg) -> Reg:
    code, width = places.code, places.width
    first, last = places.lane(0), places.lane(width - 1)

    def at(place: Reg) -> Reg:
        return advance(pointer, place.resize(I64), dtype)

    def one_by_one() -> list[Reg]:
        return [load(advance(pointer, places, dtype), dtype, width, mask, since)]

    def unless_any(strays: Reg, read: Callable[[], Reg]) -> Carries:
        # The place in an idle lane may be anything.
        unfit = strays if mask is None else strays | ~mask
        return code.branch(unfit.any(), one_by_one, lambda: [read()])

    def from_ends() -> Reg:
        return places.eq(first).select(
            *(load(at(end), dtype, since=since) for end in (first, last))
        )

    def from_window() -> Carries:
        low = first.min(last)
        span, offsets = first.max(last) - low, places - low
        strays = offsets.bitcast(U32) > span.bitcast(U32)
        return unless_any(strays, lambda: _permuted(at(low), span, offsets, dtype, since))

    if not _can_permute(places, dtype):
        return unless_any(places.ne(first) & places.ne(last), from_ends)[0]
    # Random places fail this test on two scalars, and so pay almost nothing.
    reach = 2 * width - 1
    ends_are_close = (last - first + reach).bitcast(U32) <= 2 * reach
    return code.branch(ends_are_close, from_window, one_by_one)[0]


def _can_permute(places: Reg, dtype: DType) -> bool:
    fits = dtype.itemsize in _PERMUTATIONS and places.width * dtype.itemsize == _PERMUTED_BYTES
    return fits and places.dtype == I32 and places.code.target.has("avx512f")


def _permuted(start: Reg, span: Reg, offsets: Reg, dtype: DType, since: Reg) -> Reg:
    """Elements at `offsets` in two vectors, of which nothing past `span` is touched."""
    code, width = start.code, offsets.width
    letter, bits = _PERMUTATIONS[dtype.itemsize]
    low, high = (
        load(
            advance(start, at, bits),
            bits,
            width,
            code.constant_vector(range(at, at + width), I32) <= span,
            since,
        )
        for at in (0, width)
    )
    operands, vector = (low, offsets.resize(bits), high), low.type
    call = f'llvm.call_intrinsic "llvm.x86.avx512.vpermi2var.{letter}.512"'
    text = f"{call}({', '.join(map(str, operands))}) : ({vector}, {vector}, {vector}) -> {vector}"
    return code.pure(text, operands, bits, width).bitcast(dtype)
