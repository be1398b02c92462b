"""Vector loads and stores whose lanes are a constant distance apart.

Gathers and scatters are slow. Where neighbouring elements are wanted too, such as the three
coordinates of a point, each lane's run is moved whole and shuffles do the transposing. A mask is
shuffled too, so that each element of memory has its own lane's.
"""

from __future__ import annotations

from collections.abc import Iterator

from lamina.backend.emit.masks import first_lanes, rearranged
from lamina.backend.emit.memory import BYTE, advance, load, store
from lamina.backend.emit.permutations import shuffle
from lamina.backend.emit.register import Reg
from lamina.backend.rounding import lanes_for
from lamina.backend.schedule.budgets import LONGEST_RUN
from lamina_dialects.lengths import is_static
from lamina_dialects.types import BOOL, I32, I64, DType

WIDEST_SPREAD = 4  # A stride up to which masked stores beat a scatter.


def load_strided(
    pointer: Reg, dtype: DType, width: int, stride: int, mask: Reg | None, since: Reg | None
) -> Reg:
    if stride == 1:
        return load(pointer, dtype, width, mask, since)
    if dtype == BOOL:
        return load_strided(pointer, BYTE, width, stride, mask, since).ne(0)
    if stride == -1:
        first, mask = advance(pointer, 1 - width, dtype), None if mask is None else _reversed(mask)
        return _reversed(load(first, dtype, width, mask, since))
    is_near = is_static(stride) and 1 < stride <= min(width, LONGEST_RUN)
    if mask is None and is_near:
        # The last vector overlaps the one before, so that nothing past the last lane is touched.
        last, overlap = (stride - 1) * width, stride - 1
        starts = [*range(0, last, width), last - overlap]
        positions = [at + overlap * (at >= last) for at in range(0, stride * width, stride)]
        vectors = [load(advance(pointer, at, dtype), dtype, width, None, since) for at in starts]
        return _pick(vectors, positions)
    if mask is not None and is_near and _has_cheap_masks(mask):
        vectors = [
            load(advance(pointer, at, dtype), dtype, width, _spread(mask, width, at, stride), since)
            for at in range(0, stride * width, width)
        ]
        return _pick(vectors, range(0, stride * width, stride))
    return load(_lane_pointers(pointer, dtype, width, stride), dtype, width, mask, since)


def store_strided(value: Reg, pointer: Reg, stride: int, mask: Reg | None) -> None:
    value, width = value.resize(BYTE) if value.dtype == BOOL else value, value.width
    if stride == 1:
        store(value, pointer, mask)
    elif is_static(stride) and 1 < stride <= min(width, WIDEST_SPREAD) and _has_cheap_masks(value):
        mask = value.code.constant(True, BOOL) if mask is None else mask
        for at in range(0, stride * width, width):
            spread = shuffle(value, [(at + lane) // stride for lane in range(width)], value)
            store(spread, advance(pointer, at, value.dtype), _spread(mask, width, at, stride))
    elif stride == -1:
        first = advance(pointer, 1 - width, value.dtype)
        store(_reversed(value), first, None if mask is None else _reversed(mask))
    else:
        store(value, _lane_pointers(pointer, value.dtype, width, stride), mask)


def load_runs(
    pointer: Reg,
    dtype: DType,
    width: int,
    stride: int,
    count: int,
    mask: Reg | None,
    since: Reg | None,
) -> list[Reg]:
    """`count` vectors, from the `count` consecutive elements that each lane has."""
    if count == 1:
        return [load_strided(pointer, dtype, width, stride, mask, since)]
    if stride != count or count > LONGEST_RUN:
        pointers = [advance(pointer, lane * stride, dtype) for lane in range(width)]
        return runs_at(pointers, dtype, count, mask, since)
    if dtype == BOOL:
        return [run.ne(0) for run in load_runs(pointer, BYTE, width, stride, count, mask, since)]
    vectors = [
        load(advance(pointer, start, dtype), dtype, width, _of_lanes(mask, lanes, width), since)
        for start, lanes in _dense_pieces(count, width)
    ]
    return _deinterleave(vectors)


def runs_at(
    pointers: list[Reg], dtype: DType, count: int, mask: Reg | None, since: Reg | None
) -> list[Reg]:
    """`count` vectors, from the consecutive elements at a pointer for each lane."""
    if dtype == BOOL:
        return [run.ne(0) for run in runs_at(pointers, BYTE, count, mask, since)]
    width, code = len(pointers), pointers[0].code
    run = lanes_for(count, min(width, LONGEST_RUN))
    if mask is None and count < run and code.target.has_cheap_masks:
        wanted = first_lanes(code.index(count), run)
        return transposed([load(at, dtype, run, wanted, since) for at in pointers])[:count]
    vectors: list[Reg] = []
    # A square is taken at once, since its rows may evict each other from the cache.
    for start, run in [(0, count)] if count == width else _chunks(count, width):
        rows = [
            load(advance(at, start, dtype), dtype, run, _of_lanes(mask, [lane] * run, width), since)
            for lane, at in enumerate(pointers)
        ]
        vectors[start:] = transposed(rows)
    return vectors


def transposed(rows: list[Reg]) -> list[Reg]:
    """Vectors with a lane from each of `rows`, which are no longer than they are many."""
    width = len(rows)
    while rows[0].width < width:
        rows = [_joined(*pair) for pair in zip(rows[::2], rows[1::2], strict=True)]
    return _deinterleave(rows)


def store_runs(vectors: list[Reg], pointer: Reg, stride: int, mask: Reg | None) -> None:
    """The counterpart of `load_runs`."""
    vectors = [vector.resize(BYTE) if vector.dtype == BOOL else vector for vector in vectors]
    dtype, width, count = vectors[0].dtype, vectors[0].width, len(vectors)

    def put(piece: Reg, start: int, lanes: list[int]) -> None:
        store(piece, advance(pointer, start, dtype), _of_lanes(mask, lanes, width))

    if count == 1:
        store_strided(vectors[0], pointer, stride, mask)
        return
    if stride == count and count <= LONGEST_RUN:
        for vector, each in zip(interleave(vectors), _dense_pieces(count, width), strict=True):
            put(vector, *each)
        return
    for start, run in _chunks(count, width):
        rows = interleave(vectors[start : start + run])
        for lane in range(width):
            row, first = divmod(lane * run, width)
            piece = rows[row].shuffle(list(range(first, first + run)))
            put(piece, start + lane * stride, [lane] * run)


def _dense_pieces(count: int, width: int) -> Iterator[tuple[int, list[int]]]:
    """Of runs that lie end to end: where each vector starts, and whose elements it holds."""
    for start in range(0, count * width, width):
        yield start, [(start + place) // count for place in range(width)]


def _of_lanes(mask: Reg | None, lanes: list[int], width: int) -> Reg | None:
    return None if mask is None else rearranged(mask, lanes, width)


def _spread(mask: Reg, width: int, start: int, stride: int) -> Reg:
    """The mask of the vector at `start`, in memory of which each lane has just one element."""
    places = range(start, start + width)
    lanes = [width if place % stride else place // stride for place in places]
    return rearranged(mask, lanes, width)


def _has_cheap_masks(anything: Reg) -> bool:
    return anything.code.target.has_cheap_masks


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


def interleave(vectors: list[Reg], group: int = 1) -> list[Reg]:
    """The inverse of `_deinterleave`. Each `group` of neighbouring lanes moves as one."""
    count, width = len(vectors), vectors[0].width
    if count % 2 == 0 and count > 2:
        pairs = zip(interleave(vectors[::2], group), interleave(vectors[1::2], group), strict=True)
        return [vector for pair in pairs for vector in interleave(list(pair), group)]
    starts = [source * width + at for at in range(0, width, group) for source in range(count)]
    order = [start + lane for start in starts for lane in range(group)]
    return [_pick(vectors, order[start : start + width]) for start in range(0, len(order), width)]


def _pick(vectors: list[Reg], positions: range | list[int]) -> Reg:
    """One vector of the given elements of several, taking in one more with each shuffle."""
    width = vectors[0].width
    picked, lanes = vectors[0], [position % width for position in positions]
    for number, vector in enumerate(vectors[1:], 1):
        for lane, position in enumerate(positions):
            if position // width == number:
                lanes[lane] = width + position % width
        picked, lanes = shuffle(picked, lanes, vector), list(range(width))
    return picked


def _joined(first: Reg, second: Reg) -> Reg:
    return first.shuffle(list(range(2 * first.width)), second)


def _reversed(vector: Reg) -> Reg:
    return vector if vector.width == 1 else vector.shuffle(list(range(vector.width))[::-1])


def _lane_pointers(pointer: Reg, dtype: DType, width: int, stride: int) -> Reg:
    if not is_static(stride):
        return advance(pointer, pointer.code.constant_vector(range(width), I64) * stride, dtype)
    offset_dtype = I32 if abs(stride) * width < 1 << 28 else I64
    offsets = pointer.code.constant_vector([lane * stride for lane in range(width)], offset_dtype)
    return advance(pointer, offsets, dtype)
