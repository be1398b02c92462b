"""A matrix that is stored as strips of columns, each as wide as a micro-kernel.

A strip is then both the target of a matmul and its packed right factor, so a factorisation packs
nothing after its first copy. The left factor lies in other strips, and tables say where. Since the
micro-kernel only adds, whatever is to be subtracted is kept with its sign changed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.factorisations.strip_kernel import DEPTH, Left, StripKernel
from lamina.backend.routines.matmul.micro_kernels import ENTRY_BYTES
from lamina_dialects.ir import Op
from lamina_dialects.types import BOOL, I64

PANELS, NARROWEST_PANEL, WIDEST_PANEL = 24, 24, 128
WORTH_THREADS = 12  # Times the shortest task: the cube of the size, from which threads pay.


@dataclass(frozen=True)
class Strips:
    micro: StripKernel
    size: int  # Rows.
    breadth: int
    is_left_adjoint: bool  # Whether the left factor is the conjugate transpose, or the matrix.
    data: Reg
    row_table: Reg
    depth_table: Reg

    @staticmethod
    @contextlib.contextmanager
    def scratch(frame: Frame, op: Op, *, is_left_adjoint: bool) -> Iterator[Strips]:
        """Room for an op's matrix."""
        micro = StripKernel.of(op)
        size, breadth = micro.shape_of(op.operands[0])
        with (
            frame.scratch(blocks_in(breadth, micro.columns) * size * micro.row_bytes) as data,
            frame.scratch(size * ENTRY_BYTES) as row_table,
            frame.scratch(size * I64.itemsize) as depth_table,
        ):
            strips = Strips(micro, size, breadth, is_left_adjoint, data, row_table, depth_table)
            frame.code.each(0, size, 1, strips._tabulate)
            yield strips

    def _tabulate(self, number: Reg) -> None:
        columns, itemsize = self.columns, self.micro.dtype.itemsize
        as_row = number * (columns * itemsize)
        as_column = (number / columns * (self.size * columns) + number % columns) * itemsize
        entry = advance(self.row_table, number * ENTRY_BYTES)
        store(as_column if self.is_left_adjoint else as_row, entry)
        store(as_row, advance(entry, 1, I64))
        store(as_row if self.is_left_adjoint else as_column, self._depth(number))

    def _depth(self, number: Reg) -> Reg:
        return advance(self.depth_table, number, I64)

    @property
    def columns(self) -> int:
        return self.micro.columns

    @property
    def count(self) -> int:
        return blocks_in(self.breadth, self.columns)

    @property
    def rank(self) -> int:
        return min(self.size, self.breadth)

    def at(self, strip: Reg, row: Reg | int) -> Reg:
        return advance(self.data, (strip * self.size + row) * self.columns, self.micro.dtype)

    def end_of(self, strip: Reg) -> Reg:
        """The column after its last."""
        return ((strip + 1) * self.columns).min(self.breadth)

    @property
    def in_panel(self) -> int:
        """Strips. A wider panel means fewer passes over the matrix, but more work on one thread."""
        return blocks_in(min(max(self.rank // PANELS, NARROWEST_PANEL), WIDEST_PANEL), self.columns)

    def pack(self, matrix: Memory, strip: Reg) -> None:
        pack_strip(self.micro, matrix, strip, self.at(strip, 0), (self.size, self.breadth))

    def share(self, frame: Frame, count: int | Reg, task: Callable[[Frame, Reg], None]) -> None:
        share(frame, self.size * self.breadth * self.rank * self.micro.parts**2, count, task)

    def add_products(
        self, frame: Frame, strip: Reg, rows: tuple[Reg, Reg], first: Reg, end: Reg
    ) -> None:
        """To some rows of a strip, add the left factor times its rows from `first` to `end`."""
        code, micro, (top, bottom) = frame.code, self.micro, rows

        def one_matmul(start: Reg) -> None:
            tables = advance(self.row_table, top * ENTRY_BYTES), self._depth(start)
            left, depth = (
                Left(self.data, *tables, self.is_left_adjoint),
                (end - start).min(DEPTH),
            )
            arrays = self.at(strip, start), self.at(strip, 0)
            micro.multiply(frame, left, *arrays, bottom - top, depth, code.constant(True, BOOL))

        code.when(top < bottom, lambda: code.each(first, end, DEPTH, one_matmul))

    def substitute(
        self,
        frame: Frame,
        strip: Reg,
        first: Reg,
        end: Reg,
        stem: str,
        finish: Finish,
        *extras: Reg,
    ) -> None:
        """Forward substitution in some rows of a strip, which have had all above them added.

        A row takes in the rows of earlier groups by a matmul, and those of its own group one by
        one. `finish(row, vectors, *extras)` then gives what it becomes. `stem` is its name.
        """
        micro, group = self.micro, 2 * self.micro.kernel.height

        def rows(data: Reg, row_table: Reg, depth_table: Reg, own: Reg, *others: Reg) -> None:
            inner = replace(self, data=data, row_table=row_table, depth_table=depth_table)
            top, bottom, *extras = others

            def one_row(row: Reg) -> None:
                vectors = finish(row, inner._with_earlier(own, top, row), *extras)
                micro.store_row(vectors, own, row)

            data.code.each(top, bottom, 1, one_row)

        def one_group(top: Reg) -> None:
            bottom, tables = (top + group).min(end), (self.row_table, self.depth_table)
            self.add_products(frame, strip, (top, bottom), first, top)
            micro.call(stem, rows, self.data, *tables, self.at(strip, 0), top, bottom, *extras)

        strip.code.each(first, end, group, one_group)

    def _with_earlier(self, own: Reg, top: Reg, row: Reg) -> Carries:
        micro, offset = self.micro, load(advance(self.row_table, row * ENTRY_BYTES), I64)

        def factor(earlier: Reg) -> Reg:
            column = load(self._depth(earlier), I64)
            number = micro.load_number(advance(advance(self.data, offset), column))
            return micro.conjugate(number) if self.is_left_adjoint else number

        return micro.add_rows(micro.load_row(own, row), own, top, row, factor)


Finish = Callable[..., Carries]


def share(frame: Frame, work: int, count: int | Reg, task: Callable[[Frame, Reg], None]) -> None:
    """Among threads, if the `work` of the whole factorisation repays them."""
    if work < WORTH_THREADS * frame.code.target.model.task_work:
        frame.code.each(0, count, 1, lambda number: task(frame, number))
    else:
        frame.share(count, task)


def pack_strip(
    micro: StripKernel, matrix: Memory, strip: Reg, target: Reg, shape: tuple[int, int]
) -> None:
    """Spare columns are zeros."""

    def body(own: Reg, source: Reg, step: Reg, rows: Reg, columns: Reg) -> None:
        def one_row(row: Reg) -> None:
            for number, place in enumerate(micro.places(own, row)):
                left = number * micro.width
                at = advance(source, row * step + left, micro.dtype)
                store(micro.load(at, micro.before(columns - left)), place)

        own.code.each(0, rows, 1, one_row)

    (rows, columns), left = shape, strip * micro.columns
    source = advance(matrix.pointer, left, micro.dtype), matrix.strides[0]
    micro.call("pack_strip", body, target, *source, rows, columns - left)
