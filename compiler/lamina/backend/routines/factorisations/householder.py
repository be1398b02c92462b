"""Householder's QR factorisation of one strip, whose rows are each a few vectors.

One sweep down the rows applies a reflector, and takes the next column's dot product with every
column. Its own gives its norm, the later ones their updates, and the earlier ones a row of `N`,
with which the strip's reflectors `V` act together as `I + V N Vᴴ`: Schreiber and Van Loan's compact
WY form. Columns must be scaled to about 1, so that their squares stay in range.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass

import numpy as np

from lamina.backend.emit.code import Carries
from lamina.backend.emit.memory import advance
from lamina.backend.emit.register import Reg
from lamina.backend.routines.factorisations.strip_kernel import StripKernel
from lamina_dialects.types import I32

PLAIN_ROWS = 64  # That a sum passes between additions to its compensated total.


def compensated_add(total: Reg, excess: Reg, term: Reg) -> tuple[Reg, Reg]:
    """A step of Kahan's summation, whose error does not grow with the number of terms.

    `Q` is only as orthogonal as the sums down the columns are accurate. A plain float32 sum of a
    million rows would leave it three digits.
    """
    term = term - excess
    rounded = total + term
    return rounded, (rounded - total) - term


def reflect_strip(micro: StripKernel, *arguments: Reg) -> None:
    """The arguments are the fields of `_Strip`."""
    micro.call("reflect_strip", lambda *given: _Strip(micro, *given).factor(), *arguments)


@dataclass(frozen=True)
class _Strip:
    micro: StripKernel
    data: Reg  # From the diagonal down. It becomes `V`, with its ones and zeros.
    rows: Reg
    count: Reg  # Of reflectors.
    corner: Reg  # Gets the top rows as LAPACK packs them.
    weights: Reg  # Gets `N`.

    def factor(self) -> None:
        code = self.data.code
        code.each(0, self.micro.columns, 1, lambda k: self.keep(self.zeros, self.weights, k))
        code.loop(0, self.count, 1, self.reflect, self.sweep(code.index(-1), self.zeros))

    @property
    def zeros(self) -> Carries:
        return [self.micro.zeros(self.data.code)] * self.micro.across

    def keep(self, vectors: Carries, array: Reg, row: Reg) -> None:
        self.micro.store_row(vectors, array, row)

    def element(self, array: Reg, row: Reg | int, column: Reg) -> Reg:
        at = column.max(0).min(self.micro.columns - 1) + row * self.micro.columns
        return self.micro.load_number(advance(array, at, self.micro.dtype))

    def around(self, column: Reg, before: Carries, at: Reg | int, after: Carries) -> Carries:
        """A row that has one thing before a column, one in it, and one after it."""
        micro, place, found = self.micro, column.resize(I32), []
        for number, (early, late) in enumerate(zip(before, after, strict=True)):
            lanes = micro.positions(column.code, first=number * micro.width)
            found.append((lanes < place).select(early, (lanes > place).select(late, at)))
        return found

    def spilled(self, vectors: Carries) -> Reg:
        pointer = self.data.code.stack(self.micro.row_bytes)
        self.keep(vectors, pointer, self.data.code.index(0))
        return pointer

    def sweep(self, k: Reg, factors: Carries) -> Carries:
        """Below row `k`, take its column out of each row and add that entry times `factors`."""
        micro, ones = self.micro, [zero + 1 for zero in self.zeros]
        kept = self.around(k, ones, 0, ones)

        def one_row(row: Reg, dots: Carries) -> Carries:
            entry, old = self.element(self.data, row, k), micro.load_row(self.data, row)
            rest = map(operator.mul, old, kept)
            new = [micro.fma(entry, *pair) for pair in zip(factors, rest, strict=True)]
            self.keep(new, self.data, row)
            parts = micro.parts_of(self.element(self.data, row, k + 1))
            parts = [(row > k + 1).select(part, 0) for part in parts]
            following = micro.conjugate(micro.from_parts(*parts))
            return [micro.fma(following, *pair) for pair in zip(new, dots, strict=True)]

        def one_block(first: Reg, sums: Carries) -> Carries:
            dots = code.loop(first, (first + PLAIN_ROWS).min(self.rows), 1, one_row, self.zeros)
            totals, excesses = zip(*map(compensated_add, sums, sums[across:], dots), strict=True)
            return [*totals, *excesses]

        code, across = k.code, self.micro.across
        return code.loop(k + 1, self.rows, PLAIN_ROWS, one_block, [*self.zeros] * 2)[:across]

    def reflect(self, k: Reg, dots: Carries) -> Carries:
        micro, limits = self.micro, np.finfo(self.micro.real)
        alpha, own_dot = self.element(self.data, k, k), self.element(self.spilled(dots), 0, k)
        (real, *imag), tail = micro.parts_of(alpha), micro.parts_of(own_dot)[0]
        square, is_done = real.fma(real, tail), tail.eq(0)
        for part in imag:  # Even with no tail, a reflector makes the diagonal real.
            square, is_done = part.fma(part, square), is_done & part.eq(0)
        # What has shrunk until its square loses digits is only rounding.
        is_done |= square < float(limits.smallest_normal / limits.eps)
        norm = square.apply("math.sqrt")
        beta = is_done.select(real, (real < 0).select(norm, -norm))
        gap, one = alpha - micro.from_real(beta), micro.from_real(beta.like(1))
        weight = is_done.select(0, micro.conjugate(gap / beta))  # The conjugate of `-tau`.
        scale = is_done.select(0, micro.divide(one, gap))

        row, conjugate = micro.load_row(self.data, k), micro.conjugate(scale)
        products = [micro.fma(conjugate, *pair) for pair in zip(dots, row, strict=True)]
        changes = [micro.times(weight, product) for product in products]
        reflected = [x + change for x, change in zip(row, changes, strict=True)]
        self.keep(self.around(k, row, micro.from_real(beta), reflected), self.corner, k)
        self.keep(self.around(k, row, one, self.zeros), self.data, k)
        self.add_weights(k, self.spilled(changes), weight)
        factors = [micro.times(scale, change) for change in changes]
        return self.sweep(k, self.around(k, self.zeros, scale, factors))

    def add_weights(self, k: Reg, changes: Reg, weight: Reg) -> None:
        change = functools.partial(self.element, changes, 0)
        sums = self.micro.add_rows(self.zeros, self.weights, 0, k, change)
        self.keep(self.around(k, sums, weight, self.zeros), self.weights, k)
