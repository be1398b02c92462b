"""Real or complex elements in vectors, so that each routine is written once for both.

A complex element is two neighbouring lanes, as it is in memory. Sums, selections and products with
a real are then those of any `Reg`, and the rest is here. A single number is a scalar if it is real,
and otherwise a vector that repeats it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lamina.backend.emit.accumulators import fold_rows
from lamina.backend.emit.code import Carries, Code
from lamina.backend.emit.masks import lane_mask
from lamina.backend.emit.memory import advance, load, store
from lamina.backend.emit.register import Reg
from lamina.backend.emit.storage import Memory
from lamina.backend.emit.strided import interleave
from lamina_dialects.ir import Op, Value
from lamina_dialects.types import C64, COMPLEXES, I32, DType, real_dtype


def dtype_of(op: Op) -> DType:
    """Of the elements of its matrices."""
    dtype = op.operands[0].dtype
    return np.result_type(dtype, C64) if op.attributes.get("in_pairs") else dtype


@dataclass(frozen=True)
class Elements:
    dtype: DType
    width: int  # Elements in a vector.

    @property
    def is_complex(self) -> bool:
        return self.dtype in COMPLEXES

    @property
    def parts(self) -> int:
        return 2 if self.is_complex else 1

    @property
    def real(self) -> DType:
        return real_dtype(self.dtype)

    @property
    def bits(self) -> DType:
        """The integer type that is as large as a lane."""
        return np.dtype(f"i{self.real.itemsize}")

    @property
    def lanes(self) -> int:
        return self.parts * self.width

    @property
    def name(self) -> str:
        return f"{self.width}x{self.dtype}"

    def call(self, stem: str, body: Callable[..., None], *given: Reg | int) -> None:
        """Call a library routine. Its code may depend on what `name` says, but not on any size."""
        code = next(x.code for x in given if isinstance(x, Reg))
        arguments = list(map(code.index, given))
        routine = code.library_routine(f"{stem}_{self.name}", [x.dtype for x in arguments], body)
        code.call(routine, arguments)

    # Memory

    def shape_of(self, matrix: Value) -> tuple[int, int]:
        return matrix.shape[0], matrix.shape[1] // self.parts

    def matrix(self, memory: Memory) -> Memory:
        """The same array, counted in elements."""
        return Memory(memory.pointer, self.dtype, (memory.strides[0] // self.parts, 1))

    def load(self, pointer: Reg, mask: Reg | None = None) -> Reg:
        return load(pointer, self.real, self.lanes, mask)

    def load_number(self, pointer: Reg) -> Reg:
        places = (advance(pointer, part, self.real) for part in range(self.parts))
        return self.from_parts(*(load(place, self.real) for place in places))

    def store_number(self, number: Reg, pointer: Reg) -> None:
        store(number.shuffle([0, 1]) if self.is_complex else number, pointer)

    # Lanes

    def zeros(self, code: Code) -> Reg:
        return code.constant(0, self.real, self.lanes)

    def positions(self, code: Code, dtype: DType = I32, first: int = 0) -> Reg:
        """For each lane, the number of its element."""
        numbers = [first + lane // self.parts for lane in range(self.lanes)]
        return code.constant_vector(numbers, dtype)

    def before(self, position: Reg) -> Reg | None:
        """A mask of the elements before that one, or None if that is all of them."""
        return lane_mask(position * self.parts, self.lanes)

    def since(self, position: Reg) -> Reg:
        """A mask of that element and those after it."""
        return self.positions(position.code) >= position.resize(I32)

    def repeated(self, vector: Reg, position: int) -> Reg:
        """One of its elements, in the place of each."""
        lanes = range(position * self.parts, (position + 1) * self.parts)
        return self.from_parts(*(vector.shuffle([lane] * self.lanes) for lane in lanes))

    def transpose(self, rows: list[Reg]) -> list[Reg]:
        return interleave(rows, self.parts) if self.width > 1 else rows

    # Arithmetic

    def from_real(self, real: Reg) -> Reg:
        return self.from_parts(real, real.like(0)) if self.is_complex else real

    def parts_of(self, x: Reg) -> list[Reg]:
        """The real part and any imaginary one, each in both lanes of its element, or a scalar."""
        if not self.is_complex:
            return [x]
        return [
            x.shuffle([lane & -2 | part for lane in range(self.lanes)])
            if (known := x.code.recall(("part", x, part))) is None
            else known
            for part in range(2)
        ]

    def from_parts(self, *parts: Reg) -> Reg:
        """The parts are remembered, since a product needs only them and can load each directly."""
        if not self.is_complex:
            return parts[0]
        real, imag = (part.splat(self.lanes) for part in parts)
        x = real.shuffle([lane + lane % 2 * self.lanes for lane in range(self.lanes)], imag)
        for number, part in enumerate(parts):
            x.code.remember(("part", x, number), part)
        return x

    def negated(self, number: Reg) -> Reg:
        return self.from_parts(*(-part for part in self.parts_of(number)))

    def conjugate(self, number: Reg) -> Reg:
        real, *imag = self.parts_of(number)
        return self.from_parts(real, *(-part for part in imag))

    def _swapped(self, x: Reg) -> Reg:
        return x.shuffle([lane ^ 1 for lane in range(self.lanes)])

    def _with_sign_changed(self, x: Reg, part: int) -> Reg:
        signs = [np.iinfo(self.bits).min * (lane % 2 == part) for lane in range(self.lanes)]
        return (x.bitcast(self.bits) ^ x.code.constant_vector(signs, self.bits)).bitcast(self.real)

    def times_i(self, x: Reg) -> Reg:
        return self._with_sign_changed(self._swapped(x), 0)

    def times(self, number: Reg, x: Reg) -> Reg:
        real, *imag = self.parts_of(number)
        return imag[0].fma(self.times_i(x), real * x) if imag else real * x

    def fma(self, number: Reg, x: Reg, addend: Reg) -> Reg:
        real, *imag = self.parts_of(number)
        total = real.fma(x, addend)
        return imag[0].fma(self.times_i(x), total) if imag else total

    def divide(self, x: Reg, divisor: Reg) -> Reg:
        """A number over itself is exactly 1.

        A power of two brings a complex divisor to about 1, so that its square stays in range.
        """
        if not self.is_complex:
            return x / divisor
        limits, parts = np.finfo(self.real), self.parts_of(divisor)
        least, infinite = 1 << limits.nmant, (2 * limits.maxexp - 1) << limits.nmant
        exponents = [part.bitcast(self.bits) & infinite for part in parts]
        inverse = infinite - 2 * least - exponents[0].max(exponents[1])
        x, *parts = (each * inverse.max(least).bitcast(self.real) for each in (x, *parts))
        square = parts[0] * parts[0] + parts[1] * parts[1]
        # Only the square stays infinite, so that the quotient is zero.
        real, imag = (part.apply("math.absf").eq(math.inf).select(0, part) for part in parts)
        return (x * real - self.times_i(x) * imag) / square

    def rough_magnitude(self, x: Reg) -> Reg:
        """`|real| + |imag|` in each lane of an element. LAPACK too chooses pivots by it."""
        sizes = x.apply("math.absf")
        return sizes + self._swapped(sizes) if self.is_complex else sizes

    def add_to_dots(self, rows: Sequence[Reg], x: Reg, dots: Carries) -> Carries:
        """A step of the dot product of each row with `x`. There are as many sums as lanes."""
        factors = [self._with_sign_changed(x, 1), self._swapped(x)] if self.is_complex else [x]
        pairs = ((row, factor) for row in rows for factor in factors)
        return [row.fma(factor, dot) for (row, factor), dot in zip(pairs, dots, strict=True)]

    def finished_dots(self, dots: Carries) -> Reg:
        """An element for each row."""
        return fold_rows([[dot] for dot in dots], lambda low, high: [low[0] + high[0]])[0]
