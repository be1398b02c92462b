"""The right-looking blocked QR factorisation, looking one panel ahead.

    for each panel, which is a few strips:
        on one thread:  reflect it by the panel before, and factor it
        for each later strip, on any thread:  reflect it by the panel before
    for each strip of Q, on any thread:  reflect the identity's by each strip, from the last

One strip's reflectors act on another strip by three matmuls: `C += V (N (Vᴴ C))`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, store, zero
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.rounding import blocks_in
from lamina.backend.routines.factorisations.householder import compensated_add, reflect_strip
from lamina.backend.routines.factorisations.strip_kernel import DEPTH, Left, StripKernel
from lamina.backend.routines.factorisations.strips import NARROWEST_PANEL, pack_strip, share
from lamina_dialects.ir import Op
from lamina_dialects.types import BOOL

PLAIN_DEPTH = 8 * DEPTH  # Rows. The products of a taller strip are summed with compensation.
# A strip's width is the depth of its matmuls, which short vectors alone would leave too shallow.
FEWEST_REFLECTORS, LARGE = 12, 100  # In a strip, of a matrix with so many rows and columns.


def emit_qr(frame: Frame, op: Op, results: list[Memory]) -> None:
    """For `qr` and `packed_qr`."""
    micro = StripKernel.of(op)
    rows, columns = micro.shape_of(op.operands[0])
    micro = micro.widened(FEWEST_REFLECTORS) if min(rows, columns) >= LARGE else micro
    count, row_bytes = blocks_in(columns, micro.columns), micro.row_bytes
    matrix, *results = map(micro.matrix, (frame.memory(op.operands[0]), *results))
    with (
        frame.scratch(count * rows * row_bytes) as data,
        frame.scratch(count * micro.columns * row_bytes) as corners,
        frame.scratch(count * micro.columns * row_bytes) as weights,
    ):
        qr = _Qr(micro, rows, columns, data, corners, weights)
        qr.factor(frame, matrix)
        if op.name == "packed_qr":
            qr.share(frame, count, lambda _, strip: qr.unpack(results[0], rows, True, strip))
            frame.code.each(0, qr.rank, 1, functools.partial(qr.store_tau, results[1]))
            return
        (basis, triangle), inner = results, op.results[1].shape[0]
        qr.share(frame, count, lambda _, strip: qr.unpack(triangle, inner, False, strip))
        longest = blocks_in(inner, micro.columns) - 1
        qr.share(frame, longest + 1, lambda own, i: qr.expand(own, basis, inner, longest - i))


@dataclass(frozen=True)
class _Qr:
    micro: StripKernel
    rows: int
    columns: int
    data: Reg
    corners: Reg  # These two have a square for each strip.
    weights: Reg

    @property
    def rank(self) -> int:
        return min(self.rows, self.columns)

    @property
    def reflecting(self) -> int:
        """The strips that hold reflectors."""
        return blocks_in(self.rank, self.micro.columns)

    @property
    def square_bytes(self) -> int:
        return self.micro.columns**2 * self.micro.dtype.itemsize

    def row(self, array: Reg, number: Reg | int) -> Reg:
        return advance(array, number * self.micro.columns, self.micro.dtype)

    def strip(self, number: Reg) -> Reg:
        return self.row(self.data, number * self.rows)

    def share(self, frame: Frame, count: int | Reg, task: Callable[[Frame, Reg], None]) -> None:
        share(frame, 2 * self.rows * self.columns * self.rank * self.micro.parts**2, count, task)

    def factor(self, frame: Frame, matrix: Memory) -> None:
        code, side = frame.code, self.micro.columns
        count, panel = blocks_in(self.columns, side), blocks_in(NARROWEST_PANEL, side)

        def step(first: Reg) -> None:
            end = (first + panel).min(count)

            def task(frame: Frame, number: Reg) -> None:
                def one_strip(strip: Reg) -> None:
                    last = number.eq(0).select(strip, first).min(self.reflecting)
                    reflect = functools.partial(self.reflect, frame, self.strip(strip), False)
                    code.each((first - panel).max(0), last, 1, reflect)
                    code.when(strip < end.min(self.reflecting), lambda: self.find_reflectors(strip))

                code.each(number.eq(0).select(first, end + number - 1), end + number, 1, one_strip)

            self.share(frame, first.eq(0).select(1, count - end + 1), task)

        def pack(_: Frame, strip: Reg) -> None:
            pack_strip(self.micro, matrix, strip, self.strip(strip), (self.rows, self.columns))

        self.share(frame, count, pack)
        code.each(0, min(self.reflecting + panel, count), panel, step)

    def find_reflectors(self, strip: Reg) -> None:
        top = strip * self.micro.columns
        sizes = self.rows - top, (self.rank - top).min(self.micro.columns)
        squares = self.row(self.corners, top), self.row(self.weights, top)
        reflect_strip(self.micro, self.row(self.strip(strip), top), *sizes, *squares)

    def reflect(self, frame: Frame, target: Reg, is_undone: bool, source: Reg) -> None:
        """Apply the reflectors of the strip `source` to a strip in memory, or their inverse."""
        code, side = frame.code, self.micro.columns
        top, reflectors, width = source * side, self.strip(source), code.index(side)
        with (
            frame.scratch(self.square_bytes) as products,
            frame.scratch(self.square_bytes) as weighted,
        ):

            def update(first: Reg) -> None:
                arrays = self.row(reflectors, first), weighted, self.row(target, first)
                self.multiply(frame, *arrays, (self.rows - first).min(DEPTH), width, adds=yes)

            yes, weights = code.constant(True, BOOL), self.row(self.weights, top)
            self.project(frame, reflectors, target, top, products)
            self.multiply(
                frame, weights, products, weighted, width, width, is_adjoint=is_undone, adds=~yes
            )
            code.each(top, self.rows, DEPTH, update)

    def project(self, frame: Frame, reflectors: Reg, target: Reg, top: Reg, products: Reg) -> None:
        """`Vᴴ C`, for two strips from the row `top` down."""
        code, micro, dtype = frame.code, self.micro, self.micro.dtype

        def plain_sum(start: Reg, sums: Reg) -> None:
            def one_matmul(first: Reg) -> None:
                factors = self.row(reflectors, first), self.row(target, first)
                sizes = code.index(micro.columns), (self.rows - first).min(DEPTH)
                self.multiply(frame, *factors, sums, *sizes, is_adjoint=True, adds=first > start)

            code.each(start, (start + PLAIN_DEPTH).min(self.rows), DEPTH, one_matmul)

        if self.rows <= PLAIN_DEPTH:
            plain_sum(top, products)
            return
        with (
            frame.scratch(self.square_bytes) as excesses,
            frame.scratch(self.square_bytes) as terms,
        ):

            def add_vector(at: Reg) -> None:
                places = [advance(array, at, dtype) for array in (products, excesses, terms)]
                total, excess = compensated_add(*map(micro.load, places))
                store(total, places[0])
                store(excess, places[1])

            def one_block(start: Reg) -> None:
                plain_sum(start, terms)
                code.each(0, micro.columns**2, micro.width, add_vector)

            zero(products, self.square_bytes)
            zero(excesses, self.square_bytes)
            code.each(top, self.rows, PLAIN_DEPTH, one_block)

    def multiply(
        self,
        frame: Frame,
        left: Reg,
        right: Reg,
        target: Reg,
        rows: Reg,
        depth: Reg,
        *,
        adds: Reg,
        is_adjoint: bool = False,
    ) -> None:
        """All three arrays have rows as wide as a strip."""
        code, micro = frame.code, self.micro
        as_column = np.arange(max(DEPTH, micro.columns)) * micro.dtype.itemsize
        as_row = as_column * micro.columns
        down, along = (as_column, as_row) if is_adjoint else (as_row, as_column)
        tables = code.table(np.stack([down, as_row], 1)), code.table(along)
        micro.multiply(frame, Left(left, *tables, is_adjoint), right, target, rows, depth, adds)

    def expand(self, frame: Frame, basis: Memory, columns: int, strip: Reg) -> None:
        """One strip of `Q`. The reflectors of later strips leave it as it is."""
        code, side, dtype = frame.code, self.micro.columns, self.micro.dtype
        left, last, nbytes = strip * side, strip.min(self.reflecting - 1), side * dtype.itemsize
        with frame.scratch(self.rows * nbytes) as own:

            def set_one(k: Reg) -> None:
                store(code.constant(1, self.micro.real), advance(self.row(own, k), k - left, dtype))

            zero(own, self.rows * nbytes)
            code.each(left, (left + side).min(columns), 1, set_one)
            code.each(0, last + 1, 1, lambda back: self.reflect(frame, own, True, last - back))
            self.copy_out(own, basis, (code.index(0), code.index(self.rows)), left, columns, True)

    def unpack(self, matrix: Memory, rows: int, has_lower: bool, strip: Reg) -> None:
        left = strip * self.micro.columns
        top, bottom = left.min(self.rank), (left + self.micro.columns).min(self.rank)
        parts = (self.strip(strip), strip.like(0), top), (self.corners, top, bottom)
        for source, *span in (*parts, (self.strip(strip), bottom, strip.like(rows))):
            self.copy_out(source, matrix, span, left, self.columns, has_lower)

    def copy_out(
        self,
        source: Reg,
        matrix: Memory,
        span: Sequence[Reg],
        left: Reg,
        columns: int,
        has_lower: bool,
    ) -> None:
        """Some rows of a strip. Unless it `has_lower`, zeros go below the diagonal."""
        micro = self.micro

        def body(source: Reg, target: Reg, step: Reg, *others: Reg) -> None:
            top, bottom, left, columns, below = others

            def one_row(row: Reg) -> None:
                for number, vector in enumerate(micro.load_row(source, row)):
                    column = left + number * micro.width
                    vector = micro.since(row * below - column).select(vector, 0)
                    place = advance(target, row * step + column, micro.dtype)
                    store(vector, place, micro.before(columns - column))

            source.code.each(top, bottom, 1, one_row)

        target = matrix.pointer, matrix.strides[0]
        micro.call("unpack_qr", body, source, *target, *span, left, columns, int(not has_lower))

    def store_tau(self, taus: Memory, k: Reg) -> None:
        micro, dtype = self.micro, self.micro.dtype
        weight = micro.load_number(advance(self.row(self.weights, k), k % micro.columns, dtype))
        micro.store_number(0 - micro.conjugate(weight), advance(taus.pointer, k, dtype))
