"""The micro-kernels of matmuls, as in BLIS: a block of sums stays in registers as the factors pass.

They work on bare pointers, so that a module's matmuls share them, and each is written last,
with only the features that some caller needs. Rows and depth are found through tables of byte
offsets, so either may stand for several loops, such as the taps and channels of a convolution.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

from lamina.backend.emit import spelling
from lamina.backend.emit.accumulators import fold_rows, multiply_add
from lamina.backend.emit.code import Carries
from lamina.backend.emit.conversions import convert
from lamina.backend.emit.masks import lane_mask
from lamina.backend.emit.memory import advance, load, prefetch, store
from lamina.backend.emit.register import POINTER, Reg
from lamina.backend.routines.matmul.narrow import FLIPPED_ZEROS, WORD, dot_step, widened_step
from lamina.backend.schedule.legality import require
from lamina.backend.schedule.nests import MOST_BODIES, WIDEST_VECTOR
from lamina.backend.targets.dot_products import DotProduct
from lamina_dialects.schedules import MicroKernel
from lamina_dialects.types import BF16, BOOL, I64, DType

ENTRY_BYTES = 16  # Of the table of rows.


class Feature(enum.Enum):
    ADDS = enum.auto()  # To what the target holds.
    WIDE = enum.auto()  # There are more columns than one block has.
    MASKS_LOADS = enum.auto()  # Else the right factor must reach to the end of the last block.
    MASKS_STORES = enum.auto()  # Else so must the target.
    KEEPS_ZEROS = enum.auto()  # A zero factor gives zero, whatever the other is.
    PREFETCHES = enum.auto()  # Another block, a little at a time.
    LOOKS_AHEAD = enum.auto()  # Each line of the right factor prefetches one, a `stride` on.
    PREFETCHES_TARGET = enum.auto()  # Of each block that is deep enough to hide that.


class Ahead(NamedTuple):
    """Memory to prefetch: runs of bytes, a `stride` apart.

    Each `period` of the depth asks for the next `piece` of so many `runs`.
    """

    start: Reg
    run: Reg
    stride: Reg
    period: Reg
    piece: Reg
    runs: Reg

    @staticmethod
    def of_each_load(given: Arguments, stride: Reg) -> Ahead:
        """No runs at all."""
        zero = stride.like(0)
        return Ahead(given.right, zero, stride, given.depth.max(1), zero, zero)


class Arguments(NamedTuple):
    left: Reg
    right: Reg
    target: Reg
    row_table: Reg  # Pairs of offsets: in `left`, and in `target`.
    rows: Reg
    columns: Reg
    depth: Reg
    depth_table: Reg  # Offsets in `left`.
    right_step: Reg  # Bytes, along the axis that is not dense.
    adds: Reg
    keeps_zeros: Reg


_PARAMETERS = [*[POINTER] * 4, *[I64] * 3, POINTER, I64, BOOL, BOOL]
_AHEAD = [POINTER, *[I64] * 5]


class TypedMicroKernel(MicroKernel):
    """With a `group`, the depth counts words, and a left factor that `flips` has changed sign.

    With a `panel`, the right factor lies in panels of so many columns, a `right_step` apart.
    """

    _: KW_ONLY
    left_dtype: DType
    right_dtype: DType
    dtype: DType
    instruction: DotProduct | None = None
    flips: bool = False
    panel: int = 0

    @staticmethod
    def of(step: MicroKernel, left_dtype: DType, dtype: DType) -> TypedMicroKernel:
        fits = 1 < step.width <= WIDEST_VECTOR and step.height * step.across <= MOST_BODIES
        require(fits, f"it needs vectors of 2 to {WIDEST_VECTOR} lanes, and fewer sums", step)
        can_fold = step.across.bit_count() == 1 and 1 < step.across <= step.width
        require(can_fold or not step.dots, "dots come in a power of two that a vector holds", step)
        return TypedMicroKernel(**vars(step), left_dtype=left_dtype, right_dtype=dtype, dtype=dtype)

    @property
    def name(self) -> str:
        kind = "dots" if self.dots else "multiply_groups" if self.instruction else "multiply"
        shape = f"{self.height}x{self.across}x{self.width}x{self.group}"
        left = f"{'flipped_' * self.flips}{self.left_dtype}"
        right = f"{'panels_' * bool(self.panel)}{self.right_dtype}"
        return f"{kind}_{shape}_{left}_{right}_{self.dtype}"

    @property
    def lanes(self) -> tuple[DType, DType]:
        """What is loaded of each factor, for one lane."""
        return (WORD, WORD) if self.group > 1 else (self.left_dtype, self.right_dtype)

    @property
    def flushes(self) -> bool:
        """Whether subnormals would become zero."""
        return self.instruction is not None and self.left_dtype == BF16

    def __call__(self, features: Collection[Feature], *parameters: Reg) -> None:
        """Write the routine's body."""
        given, ahead = parameters[: len(_PARAMETERS)], parameters[len(_PARAMETERS) :]
        _Routine(self, features, Arguments(*given), Ahead(*ahead)).write()

    def multiply(
        self,
        arguments: Arguments,
        features: Collection[Feature],
        ahead: Ahead | None = None,
        may_underflow: Reg | None = None,
    ) -> None:
        """Store `left @ right` in `target`, or add it."""
        code = arguments.left.code
        routine = code.late_routine(self.name, _PARAMETERS + _AHEAD, self, features)
        if may_underflow is not None:  # Two FMAs for each word need half the sums, and less code.
            exact = replace(self, instruction=None, height=max(self.height // 3, 1))
            other = code.late_routine(exact.name, _PARAMETERS + _AHEAD, exact, features)
            routine = may_underflow.select(other, routine)
        code.call(routine, [*arguments, *(ahead or Ahead.of_each_load(arguments, code.index(0)))])


def _pair(table: Reg, entry: Reg, which: int) -> Reg:
    """Entries are counted in bytes, which spares each use a multiplication."""
    return load(advance(advance(table, entry), which, I64), I64)


@dataclass(frozen=True)
class _Routine:
    micro: TypedMicroKernel
    features: Collection[Feature]
    given: Arguments
    ahead: Ahead | None = None
    is_careful: bool = False

    def write(self) -> None:
        micro, given, code = self.micro, self.given, self.given.left.code
        end = given.rows * ENTRY_BYTES
        if self.ahead and Feature.PREFETCHES in self.features:
            store(self.ahead.start, self.cursor)
            store(code.index(0), advance(self.cursor, 1, POINTER))
        self.first_sums  # noqa: B018  Found once, outside the loops.

        def row_of_blocks(top: Reg) -> None:
            # Rows past the edge repeat the last one, and so store what it stores.
            later = [top + row * ENTRY_BYTES for row in range(1, micro.height)]
            rows = [top, *(row.min(end - ENTRY_BYTES) for row in later)]
            starts = [advance(given.left, _pair(given.row_table, row, 0)) for row in rows]
            stop = given.columns if Feature.WIDE in self.features else 1
            code.each(0, stop, micro.columns, lambda first: self.one_block(rows, starts, first))

        code.each(0, end, micro.height * ENTRY_BYTES, row_of_blocks)

    def one_block(self, rows: list[Reg], starts: list[Reg], first: Reg) -> None:
        given, code = self.given, first.code
        if Feature.PREFETCHES_TARGET in self.features:
            is_deep = given.depth >= code.target.model.reuse
            code.when(is_deep, lambda: self.prefetch_target(rows, first))
        totals = (self.dots if self.micro.dots else self.outer_products)(starts, first)
        if Feature.KEEPS_ZEROS not in self.features:
            self.store(totals, rows, first)
            return

        # Only where the plain sum is NaN can the careful one differ.
        probe = functools.reduce(operator.add, totals)
        code.branch(
            given.keeps_zeros & probe.ne(probe).any(),
            lambda: self.again_with_care(rows[0], first),
            lambda: self.store(totals, rows, first),
        )

    def prefetch_target(self, rows: list[Reg], first: Reg) -> None:
        """Its rows are too short and far apart for the hardware to foresee."""
        micro, given, line = self.micro, self.given, first.code.target.model.line_bytes
        corner, nbytes = (
            advance(given.target, first, micro.dtype),
            micro.columns * micro.dtype.itemsize,
        )

        def one_row(row: Reg) -> None:
            start = advance(corner, _pair(given.row_table, row, 1))
            for at in (*range(0, nbytes, line), nbytes - 1):
                prefetch(advance(start, at))

        first.code.each(rows[0], rows[-1] + 1, ENTRY_BYTES, one_row)

    def masks(self, first: Reg, feature: Feature, width: int) -> list[Reg | None]:
        starts = range(0, self.micro.columns, width)
        if feature not in self.features:
            return [None] * len(starts)
        return [lane_mask(self.given.columns - first - start, width) for start in starts]

    def step(self, left: Reg, right: Reg, total: Reg) -> Reg:
        micro = self.micro
        if micro.instruction:
            return dot_step(micro.instruction, left, right, total)
        if micro.group > 1:
            return widened_step(left, right, total, keeps_zeros=self.is_careful)
        left, right = convert(left, micro.dtype), convert(right, micro.dtype)
        return multiply_add(left, right, total, keeps_zeros=self.is_careful)

    @functools.cached_property
    def first_sums(self) -> Carries:
        micro, given, code = self.micro, self.given, self.given.left.code
        sums: Carries = [code.constant(0, micro.dtype, micro.width)] * micro.across
        if micro.flips:
            added, tops = code.constant(FLIPPED_ZEROS, WORD), self.tops(code.index(0))

            def step(number: Reg, sums: Carries) -> Carries:
                vectors = self.vectors([advance(x, number * self.row_step) for x in tops])
                return [self.step(added, *pair) for pair in zip(vectors, sums, strict=True)]

            sums = [-total for total in code.loop(0, given.depth, 1, step, sums)]
        return [*sums] * micro.height

    @functools.cached_property
    def cursor(self) -> Reg:
        """The run that is being prefetched, and how far. Registers are too few to hold them."""
        return self.given.left.code.stack(2 * POINTER.itemsize)

    def over_depth(
        self, stride: int, step: Callable[[Reg, Carries], Carries], carries: Carries
    ) -> Carries:
        """Prefetches are spread over the steps, since a burst of them would wait for memory."""
        code, depth, ahead = self.given.left.code, self.given.depth, self.ahead
        if not ahead or Feature.PREFETCHES not in self.features:
            return code.loop(0, depth, stride, step, carries)
        line, place = code.target.model.line_bytes, advance(self.cursor, 1, POINTER)

        def period(first: Reg, carries: Carries) -> Carries:
            start, offset = load(self.cursor, POINTER), load(place, I64)
            end = (offset + ahead.piece).min(ahead.run)

            def one_run(_: Reg, run: Carries) -> Carries:
                code.each(offset, end, line, lambda at: prefetch(advance(run[0], at)))
                return [advance(run[0], ahead.stride)]

            (following,) = code.loop(0, ahead.runs, 1, one_run, [start])
            store(end.eq(ahead.run).select(following, start), self.cursor)
            store(end.eq(ahead.run).select(0, end), place)
            return code.loop(first, (first + ahead.period).min(depth), stride, step, carries)

        return code.loop(0, depth, ahead.period, period, carries)

    @property
    def row_step(self) -> Reg:
        """In bytes, down the right factor."""
        micro, step = self.micro, self.given.right_step
        return step.like(micro.panel * micro.lanes[1].itemsize) if micro.panel else step

    def tops(self, first: Reg) -> list[Reg]:
        """Where a block's columns start in the right factor: once, or else for each panel."""
        micro, given, (_, lane) = self.micro, self.given, self.micro.lanes
        if not micro.panel:
            return [advance(given.right, first, lane)]
        # Panels past the edge repeat the last one.
        starts = range(0, micro.columns, micro.panel)
        panels = [(first + start).min(given.columns - 1) / micro.panel for start in starts]
        within = first % micro.panel if micro.columns < micro.panel else 0
        return [advance(advance(given.right, n * given.right_step), within, lane) for n in panels]

    def vectors(self, rows: list[Reg], masks: Iterable[Reg | None] | None = None) -> list[Reg]:
        """A row of the right factor, from each of its panels."""
        micro, (_, lane) = self.micro, self.micro.lanes
        places = [
            advance(row, column, lane)
            for row in rows
            for column in range(0, micro.columns // len(rows), micro.width)
        ]
        pairs = zip(places, masks or [None] * micro.across, strict=True)
        return [load(place, lane, micro.width, mask) for place, mask in pairs]

    def outer_products(self, starts: list[Reg], first: Reg) -> Carries:
        micro, given, (left_lane, right_lane) = self.micro, self.given, self.micro.lanes
        masks = self.masks(first, Feature.MASKS_LOADS, micro.width)

        def step(number: Reg, carries: Carries) -> Carries:
            down, *totals = carries
            rows = [advance(top, down) for top in tops] if micro.panel else [down]
            offset = load(advance(given.depth_table, number, I64), I64)
            vectors = self.vectors(rows, masks)
            results: list[Reg] = []
            if self.ahead and Feature.LOOKS_AHEAD in self.features:
                line = first.code.target.model.line_bytes
                for row in rows:
                    for at in range(0, micro.columns // len(rows) * right_lane.itemsize, line):
                        prefetch(advance(advance(row, self.ahead.stride), at))
            for start in starts:
                offset = _not_before(offset, results[-micro.across :])
                factor = load(advance(start, offset), left_lane)
                results += [self.step(factor, vector, totals.pop(0)) for vector in vectors]
            return [down + self.row_step if micro.panel else advance(down, self.row_step), *results]

        tops = self.tops(first)
        start = first.like(0) if micro.panel else tops[0]
        return self.over_depth(1, step, [start, *self.first_sums])[1:]

    def dots(self, starts: list[Reg], first: Reg) -> Carries:
        micro, given, (left_lane, right_lane) = self.micro, self.given, self.micro.lanes
        numbers = [(first + column).min(given.columns - 1) for column in range(micro.across)]
        columns = [advance(given.right, number * given.right_step) for number in numbers]

        def step(offset: Reg, carries: Carries) -> Carries:
            totals, results = list(carries), []
            mask = lane_mask(given.depth - offset, micro.width)

            def vector(start: Reg, lane: DType) -> Reg:
                return load(advance(start, offset, lane), lane, micro.width, mask)

            vectors = [vector(column, right_lane) for column in columns]
            for start in starts:
                factor = vector(start, left_lane)
                results += [self.step(factor, other, totals.pop(0)) for other in vectors]
            return results

        totals = self.over_depth(micro.width, step, self.first_sums)
        tops = range(0, len(totals), micro.across)
        return [_summed_lanes(totals[top : top + micro.across]) for top in tops]

    def store(self, totals: Carries, rows: list[Reg], first: Reg) -> tuple[()]:
        given, dtype, width = self.given, self.micro.dtype, totals[0].width
        corner = advance(given.target, first, dtype)
        slots = [
            (advance(start, count * width, dtype), mask)
            for start in [advance(corner, _pair(given.row_table, row, 1)) for row in rows]
            for count, mask in enumerate(self.masks(first, Feature.MASKS_STORES, width))
        ]

        def added() -> Carries:
            return list(map(operator.add, totals, (load(at, dtype, width, m) for at, m in slots)))

        if Feature.ADDS in self.features:
            totals = first.code.branch(given.adds, added, lambda: totals)
        for total, (at, mask) in zip(totals, slots, strict=True):
            store(total, at, mask)
        return ()

    def again_with_care(self, top: Reg, first: Reg) -> tuple[()]:
        """The same sums in the same order, so no other result changes a bit."""
        micro, given, code = self.micro, self.given, top.code
        small = replace(micro, height=1, across=micro.across if micro.dots else 1, instruction=None)

        def body(*parameters: Reg) -> None:
            features = set(Feature) - {Feature.KEEPS_ZEROS, Feature.PREFETCHES_TARGET}
            _Routine(small, features, Arguments(*parameters), is_careful=True).write()

        right = (
            advance(given.right, first * given.right_step) if micro.dots else self.tops(first)[0]
        )
        part = given._replace(
            right=right,
            target=advance(given.target, first, micro.dtype),
            row_table=advance(given.row_table, top),
            rows=(given.rows - top / ENTRY_BYTES).min(micro.height),
            columns=(given.columns - first).min(micro.columns),
        )
        code.call(code.routine(f"careful_{small.name}", _PARAMETERS, body, cold=True), part)
        return ()


def _not_before(offset: Reg, sums: Carries) -> Reg:
    """The same number, which LLVM takes to depend on some sums. It costs no instruction.

    On x86, LLVM is short of scalar registers here. To free the offset's, it would load every row's
    factor before the first product, and then spill the sums.
    """
    target = offset.code.target
    fill_registers = sums and sums[0].width * sums[0].dtype.itemsize == target.vector_bytes
    if not fill_registers or not target.has("avx2"):
        return offset
    operands, constraints = [offset, *sums], "=r,0" + ",v" * len(sums)
    call = f'llvm.inline_asm "", "{constraints}" {spelling.names(operands)}'
    return offset.code.here(f"{call} : ({spelling.types(operands)}) -> i64", operands, I64)


def _summed_lanes(vectors: Carries) -> Reg:
    """A vector with the sum of each of `vectors`, whose count is a power of two."""
    return fold_rows([[x] for x in vectors], lambda low, high: [low[0] + high[0]])[0]
