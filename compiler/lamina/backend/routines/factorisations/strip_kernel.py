"""A matmul's micro-kernel, on strips of real or complex elements.

A complex product is made of real ones, with no more multiplications than complex arithmetic has.
The left factor is read where it lies, a part at a time, and `(x + iy) B` is found in one of two
ways. With many rows it is `x B + y (i B)`: each row of `B` is copied and followed by itself times
`i`, which makes one product of twice the depth, as in Van Zee's 1m method. With few rows it is
`x B + i (y B)`, which copies nothing but passes over the result again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.register import Reg
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.factorisations.elements import Elements, dtype_of
from lamina.backend.routines.matmul.micro_kernels import Arguments, Feature, TypedMicroKernel
from lamina.backend.schedule.legality import all_of, allow, require
from lamina_dialects.ir import Op
from lamina_dialects.schedules import MicroKernel
from lamina_dialects.types import BOOL, I64

DEPTH = 192  # Of one matmul.


class Left(NamedTuple):
    """A left factor, with the micro-kernel's tables. Its rows go to neighbouring rows."""

    pointer: Reg
    row_table: Reg
    depth_table: Reg
    is_conjugated: bool = False


class _Product(NamedTuple):
    """The micro-kernel's `Arguments` that differ between calls."""

    left: Reg
    row_table: Reg
    depth_table: Reg
    right: Reg
    target: Reg
    rows: Reg
    depth: Reg
    adds: Reg


@dataclass(frozen=True)
class StripKernel(Elements):
    kernel: TypedMicroKernel
    deepest: int  # Of any of its matmuls.
    blocks: int = 1  # Of the micro-kernel, side by side in a strip.

    @staticmethod
    def of(op: Op) -> StripKernel:
        steps, real = op.annotations.schedule, op.operands[0].dtype
        allow(steps, MicroKernel, "a solve or factorisation")
        given, dtype = all_of(steps, MicroKernel), dtype_of(op)
        require(given and not given[0].dots, "it needs a micro-kernel without dots")
        kernel = TypedMicroKernel.of(given[0], real, real)
        deepest = max(min(op.operands[0].shape[0], DEPTH), kernel.columns)
        return StripKernel(dtype, kernel.width * real.itemsize // dtype.itemsize, kernel, deepest)

    def widened(self, columns: int) -> StripKernel:
        """For strips that have at least so many."""
        blocks = blocks_in(columns, self.columns)
        return replace(self, blocks=blocks, deepest=max(self.deepest, blocks * self.columns))

    @property
    def across(self) -> int:
        """Vectors in a row."""
        return self.blocks * self.kernel.across

    @property
    def columns(self) -> int:
        return self.across * self.width

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    @property
    def name(self) -> str:
        return f"{self.across}x{super().name}"

    @property
    def elements(self) -> Elements:
        """For a routine that is the same for strips of any number of vectors."""
        return Elements(self.dtype, self.width)

    def places(self, strip: Reg, row: Reg | int) -> list[Reg]:
        """Of the vectors of a row."""
        start = advance(strip, row * self.columns, self.dtype)
        return [advance(start, at, self.dtype) for at in range(0, self.columns, self.width)]

    def load_row(self, strip: Reg, row: Reg) -> list[Reg]:
        return [self.load(place) for place in self.places(strip, row)]

    def store_row(self, vectors: Carries, strip: Reg, row: Reg | int) -> None:
        for vector, place in zip(vectors, self.places(strip, row), strict=True):
            store(vector, place)

    def add_rows(
        self, sums: Carries, strip: Reg, first: Reg | int, end: Reg, factor: Callable[[Reg], Reg]
    ) -> Carries:
        """Add some rows of a strip, each times its `factor`.

        Each part of the factors has its own sums, so that neither waits for the other.
        """

        def add(row: Reg, sums: Carries) -> Carries:
            pairs = itertools.product(self.parts_of(factor(row)), self.load_row(strip, row))
            return [part.fma(x, total) for (part, x), total in zip(pairs, sums, strict=True)]

        zeros = [self.zeros(end.code)] * (self.across * self.is_complex)
        sums = end.code.loop(first, end, 1, add, [*sums, *zeros])
        if not self.is_complex:
            return sums
        pairs = zip(sums[: self.across], sums[self.across :], strict=True)
        return [by_real + self.times_i(by_imag) for by_real, by_imag in pairs]

    def multiply(
        self, frame: Frame, left: Left, right: Reg, target: Reg, rows: Reg, depth: Reg, adds: Reg
    ) -> None:
        """Store `left @ right` in rows of the strip `target`, or add it."""
        code, given = frame.code, _Product(*left[:3], right, target, rows, depth, adds)
        if not self.is_complex:
            self._multiply_reals(given)
            return
        with (
            frame.scratch(2 * self.deepest * self.row_bytes) as spare,
            frame.scratch(2 * self.deepest * I64.itemsize) as table,
        ):
            sign = code.constant(-1 if left.is_conjugated else 1, self.real)
            arguments = [spare, table, sign, *given]
            name, types = f"complex_{self.blocks}x_{self.kernel.name}", [x.dtype for x in arguments]
            code.call(code.routine(name, types, self._multiply_complex), arguments)

    def _multiply_reals(self, given: _Product) -> None:
        code = given.rows.code
        arguments = Arguments(
            **given._asdict(),
            columns=code.index(self.across * self.lanes),
            right_step=code.index(self.row_bytes),
            keeps_zeros=code.constant(False, BOOL),
        )
        self.kernel.multiply(arguments, [Feature.ADDS, *[Feature.WIDE] * (self.blocks > 1)])

    def _multiply_complex(self, spare: Reg, table: Reg, sign: Reg, *others: Reg) -> None:
        code, given = sign.code, _Product(*others)
        first = load(advance(given.row_table, 1, I64), I64)  # Where the rows start in the target.

        def by_doubling() -> Carries:
            arrays, depth = (given.right, given.depth_table, spare, table), given.depth
            self.call("double_rows", self._double_rows, *arrays, depth, sign)
            self._multiply_reals(given._replace(right=spare, depth_table=table, depth=2 * depth))
            return ()

        def by_parts() -> Carries:
            imag, no = advance(given.left, 1, self.real), code.constant(False, BOOL)
            self._multiply_reals(given)
            self._multiply_reals(given._replace(left=imag, target=advance(spare, -first), adds=no))
            target = advance(given.target, first)
            self.call("add_times_i", self._add_times_i, spare, target, given.rows, sign)
            return ()

        code.branch(given.depth <= given.rows, by_doubling, by_parts)

    def _double_rows(
        self, strip: Reg, table: Reg, doubled: Reg, doubled_table: Reg, rows: Reg, sign: Reg
    ) -> None:
        def one_row(row: Reg) -> None:
            vectors, offset = self.load_row(strip, row), load(advance(table, row, I64), I64)
            for part, each in enumerate([vectors, [self.times_i(x) * sign for x in vectors]]):
                self.store_row(each, doubled, 2 * row + part)
                entry = advance(doubled_table, 2 * row + part, I64)
                store(offset + part * self.real.itemsize, entry)

        strip.code.each(0, rows, 1, one_row)

    def _add_times_i(self, strip: Reg, target: Reg, rows: Reg, sign: Reg) -> None:
        def one_row(row: Reg) -> None:
            pairs = zip(self.load_row(strip, row), self.load_row(target, row), strict=True)
            self.store_row([sign.fma(self.times_i(y), x) for y, x in pairs], target, row)

        strip.code.each(0, rows, 1, one_row)
