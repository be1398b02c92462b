"""Vector loads and stores whose lanes are a constant distance apart.

Gathers and scatters are slow. Where neighbouring elements are wanted too, such as the three
coordinates of a point, each lane's run is moved whole and shuffles do the transposing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lamina.codegen.memory import advance, load, store
from lamina.codegen.register import Reg
from lamina.codegen.rounding import lanes_for
from lamina_dialects.types import I32, I64, DType

LONGEST_RUN = 8  # Elements that are transposed together. Longer runs take too many shuffles.


def load_strided(
    pointer: Reg, dtype: DType, width: int, stride: int, mask: Reg | None, since: Reg | None
) -> Reg:
    if stride == 1:
        return load(pointer, dtype, width, mask, since)
    if stride == -1:
        first, mask = advance(pointer, 1 - width, dtype), None if mask is None else _reversed(mask)
        return _reversed(load(first, dtype, width, mask, since))
    if mask is None and 1 < stride <= min(width, LONGEST_RUN):
        # The last vector overlaps the one before, so that nothing past the last lane is touched.
        last, overlap = (stride - 1) * width, stride - 1
        starts = [*range(0, last, width), last - overlap]
        positions = [at + overlap * (at >= last) for at in range(0, stride * width, stride)]
        return _pick(_load_each(pointer, starts, dtype, width, since), positions)
    return load(_lane_pointers(pointer, dtype, width, stride), dtype, width, mask, since)


def store_strided(value: Reg, pointer: Reg, stride: int, mask: Reg | None) -> None:
    if stride == 1:
        store(value, pointer, mask)
    elif stride == -1:
        first = advance(pointer, 1 - value.width, value.dtype)
        store(_reversed(value), first, None if mask is None else _reversed(mask))
    else:
        store(value, _lane_pointers(pointer, value.dtype, value.width, stride), mask)


def load_runs(
    pointer: Reg, dtype: DType, width: int, stride: int, count: int, since: Reg | None
) -> list[Reg]:
    """`count` vectors, from the `count` consecutive elements that each lane has."""
    if count == 1:
        return [load_strided(pointer, dtype, width, stride, None, since)]
    if stride == count and count <= LONGEST_RUN:
        starts = range(0, count * width, width)
        return _deinterleave(_load_each(pointer, starts, dtype, width, since))
    vectors: list[Reg] = []
    for start, run in _chunks(count, width):
        offsets = [start + lane * stride for lane in range(width)]
        vectors[start:] = transposed(_load_each(pointer, offsets, dtype, run, since))
    return vectors


def _load_each(
    pointer: Reg, starts: Iterable[int], dtype: DType, width: int, since: Reg | None
) -> list[Reg]:
    return [load(advance(pointer, start, dtype), dtype, width, None, since) for start in starts]


def transposed(rows: list[Reg]) -> list[Reg]:
    """Vectors with a lane from each of `rows`, which are no longer than they are many."""
    width = len(rows)
    while rows[0].width < width:
        rows = [_joined(*pair) for pair in zip(rows[::2], rows[1::2], strict=True)]
    return _deinterleave(rows)


def store_runs(vectors: list[Reg], pointer: Reg, stride: int) -> None:
    """The counterpart of `load_runs`."""
    dtype, width, count = vectors[0].dtype, vectors[0].width, len(vectors)
    if count == 1:
        store_strided(vectors[0], pointer, stride, None)
        return
    if stride == count and count <= LONGEST_RUN:
        for number, vector in enumerate(_interleave(vectors)):
            store(vector, advance(pointer, number * width, dtype))
        return
    for start, run in _chunks(count, width):
        rows = _interleave(vectors[start : start + run])
        for lane in range(width):
            row, first = divmod(lane * run, width)
            piece = rows[row].shuffle(list(range(first, first + run)))
            store(piece, advance(pointer, start + lane * stride, dtype))


def _chunks(count: int, width: int) -> Iterator[tuple[int, int]]:
    """Cover a run with starts and lengths, each a power of two. The last may overlap."""
    start, longest = 0, min(1 << count.bit_length() - 1, width, LONGEST_RUN)
    while start < count:
        run = lanes_for(max(count - start, 2), longest)
        yield min(start, count - run), run
        start += run


def _deinterleave(vectors: list[Reg]) -> list[Reg]:
    """Of `n` vectors laid end to end, result `i` holds elements `i`, `i + n`, `i + 2n`, ..."""
    count, width = len(vectors), vectors[0].width
    if count % 2:
        return [_pick(vectors, range(first, count * width, count)) for first in range(count)]
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    evens, odds = (
        _deinterleave([_pick(list(pair), range(parity, 2 * width, 2)) for pair in pairs])
        for parity in (0, 1)
    )
    return [vector for pair in zip(evens, odds, strict=True) for vector in pair]


def _interleave(vectors: list[Reg]) -> list[Reg]:
    """The inverse of `_deinterleave`."""
    count, width = len(vectors), vectors[0].width
    if count % 2 == 0 and count > 2:
        pairs = zip(_interleave(vectors[::2]), _interleave(vectors[1::2]), strict=True)
        return [vector for pair in pairs for vector in _interleave(list(pair))]
    order = [source * width + lane for lane in range(width) for source in range(count)]
    return [_pick(vectors, order[start : start + width]) for start in range(0, len(order), width)]


def _pick(vectors: list[Reg], positions: range | list[int]) -> Reg:
    """One vector of the given elements of several, taking in one more with each shuffle."""
    width = vectors[0].width
    picked, lanes = vectors[0], [position % width for position in positions]
    for number, vector in enumerate(vectors[1:], 1):
        for lane, position in enumerate(positions):
            if position // width == number:
                lanes[lane] = width + position % width
        picked, lanes = picked.shuffle(lanes, vector), list(range(width))
    return picked


def _joined(first: Reg, second: Reg) -> Reg:
    return first.shuffle(list(range(2 * first.width)), second)


def _reversed(vector: Reg) -> Reg:
    return vector if vector.width == 1 else vector.shuffle(list(range(vector.width))[::-1])


def _lane_pointers(pointer: Reg, dtype: DType, width: int, stride: int) -> Reg:
    offset_dtype = I32 if abs(stride) * width < 1 << 28 else I64
    offsets = pointer.code.constant_vector([lane * stride for lane in range(width)], offset_dtype)
    return advance(pointer, offsets, dtype)
