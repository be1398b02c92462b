"""The table of factors that a `fourier` op takes, which also says how its length is split.

It depends on the length alone, so it serves every shape and target. The factors are those of the
sign -1, and their conjugates serve the other. A transform that is made of another begins with the
other's table.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from lamina_dialects.types import DType, Shape

Factors: TypeAlias = np.ndarray[Any, Any]

LARGEST_DIGIT = 127  # A larger prime is cheaper as a convolution than as a matrix.
LONGEST_COLUMN = 4096  # Elements. A block of longer columns would not stay in cache.
STRIP = 16  # Columns of a long signal that are transformed together.
_FOLDED = 256  # Elements.
_RUN = 16  # Powers that are computed from one.
_VECTOR = 8  # Complex numbers in the widest vector.


def unit_roots(turns: Any, length: int) -> Factors:
    """exp(-2 pi i turns / length), from an angle reduced exactly to an eighth of a circle."""
    quarters = (8 * turns + length) // (2 * length)
    angle = (math.pi / 2) * ((4 * turns - quarters * length) / length)
    roots: Factors = np.exp(-1j * angle) * np.array([1, -1j, -1, 1j])[quarters % 4]
    return roots


def _powers(rows: range, count: int, length: int) -> Factors:
    """The first `count` powers of each of some unit roots."""
    turns = np.arange(rows.start, rows.stop, rows.step)[:, None]
    if count < _RUN**2:
        return unit_roots(turns * np.arange(count), length)
    # Most are then a small step from one that is computed in full, which adds one rounding.
    anchors = unit_roots(turns * np.arange(0, count, _RUN), length)[:, :, None]
    steps = np.expm1(-2j * math.pi / length * (turns * np.arange(_RUN)))[:, None]
    powers: Factors = anchors * steps
    powers += anchors
    return powers.reshape(len(rows), -1)[:, :count]


def digits_of(length: int) -> list[int]:
    digits = []
    for radix in (4, *range(2, LARGEST_DIGIT + 1)):
        while length % radix == 0:
            digits.append(radix)
            length //= radix
        if length == 1:
            break
    digits.sort(key=lambda radix: radix != 2)  # A last digit of 2 would leave vectors half empty.
    return digits + [length] * (length > 1)


class Section(NamedTuple):
    """An array that lies in the table."""

    start: int
    shape: Shape
    compute: Callable[[], Factors]

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape)


class Stage(NamedTuple):
    """Transforms the leading digit that is left, and turns the results by `twiddles[digit, rest]`.

    That digit then leads the frequency. This is Stockham's order, which needs no final permutation.
    """

    radix: int
    rest: int
    twiddles: Section
    matrix: Section  # The transform of one digit.


class Grid(NamedTuple):
    """A signal as a matrix. Its columns are transformed, turned, transposed and transformed again.

    Element (k, j) is turned by `fine[j - s * strip, k] * coarse[s, k]`, where it lies in strip s.
    The last strip takes the columns that are left over. A lone strip has no `coarse`.
    """

    rows: int
    columns: int
    first: Sequence[Stage]
    second: Sequence[Stage]
    strip: int
    fine: Section
    coarse: Section | None


class Chirps(NamedTuple):
    """Bluestein's way: j k = (j² + k² - (k - j)²) / 2 makes the transform a convolution."""

    chirp: Section
    spectrum: Section  # Of the convolution's kernel, divided by its length.


@dataclass
class Twiddles:
    """A real signal of even length has `turns`, and is otherwise a complex one half as long."""

    sections: list[Section]
    stages: Sequence[Stage] = ()
    grid: Grid | None = None
    chirps: Chirps | None = None
    turns: Section | None = None

    @property
    def size(self) -> int:
        return self.sections[-1].end if self.sections else 0

    @property
    def folds_well(self) -> bool:
        """Whether one row fills vectors as its grid, and has work enough to go through alone."""
        grid = self.grid
        return grid is not None and grid.rows >= _VECTOR and grid.rows * grid.columns >= _FOLDED

    def _add(self, shape: Shape, compute: Callable[[], Factors]) -> Section:
        self.sections.append(Section(self.size, shape, compute))
        return self.sections[-1]

    def _roots(self, rows: range, count: int, length: int) -> Section:
        return self._add((len(rows), count), functools.partial(_powers, rows, count, length))

    def _stages(self, length: int) -> list[Stage]:
        stages, digits = [], digits_of(length)
        matrices = {n: self._roots(range(n), n, n) for n in dict.fromkeys(digits)}
        for radix in digits:
            twiddles = self._roots(range(radix), length // radix, length)
            length //= radix
            stages.append(Stage(radix, length, twiddles, matrices[radix]))
        return stages

    def _grid(self, length: int, rows: int) -> Grid:
        columns, coarse = length // rows, None
        strip = columns if length <= LONGEST_COLUMN else min(STRIP, columns)
        first = self._stages(rows)
        second = first if columns == rows else self._stages(columns)
        fine = self._roots(range(strip + columns % strip), rows, length)
        if length > LONGEST_COLUMN:
            coarse = self._roots(range(0, columns - strip + 1, strip), rows, length)
        return Grid(rows, columns, first, second, strip, fine, coarse)


def is_packed(length: int, is_real: bool) -> bool:
    """Whether a signal is transformed as the complex numbers that its bytes spell."""
    return is_real and length % 2 == 0


@functools.lru_cache(maxsize=256)
def twiddles_of(length: int, is_real: bool) -> Twiddles:
    if is_packed(length, is_real):
        half = twiddles_of(length // 2, False)
        table = Twiddles([*half.sections], half.stages, half.grid, half.chirps)
        turns = functools.partial(_powers, range(1, 2), length // 2, length)
        table.turns = table._add((length // 2 + 1,), lambda: np.append(turns(), -1))
        return table
    if max(digits_of(length), default=1) > LARGEST_DIGIT:
        return _with_chirps(length)
    table = Twiddles([])
    if length <= LONGEST_COLUMN:
        table.stages = table._stages(length)
    if (rows := _best_rows(length)) > 1:
        table.grid = table._grid(length, rows)
    return table


def _best_rows(length: int) -> int:
    """At most the root of the length. Few stages and full vectors are best, and then a square."""

    def cost(rows: int) -> tuple[float, int]:
        columns = length // rows
        sides = (rows, columns), (columns, rows)
        return sum(_vectors(across) * along * _passes(along) for along, across in sides), -rows

    divisors = [rows for rows in range(1, math.isqrt(length) + 1) if length % rows == 0]
    fewest = divisors[-1] // 2 if length > LONGEST_COLUMN else 1
    return min((rows for rows in divisors if rows >= fewest), key=cost)


def _vectors(count: int) -> int:
    return -(-count // min(_VECTOR, 1 << count.bit_length() - 1))


def _passes(length: int) -> float:
    return 0.5 + sum(1 + radix / 4 for radix in digits_of(length))  # The half is the transposing.


def _with_chirps(length: int) -> Twiddles:
    padded = min(radix << (-(-(2 * length - 1) // radix) - 1).bit_length() for radix in (2, 3, 5))

    def chirp() -> Factors:
        return unit_roots(np.arange(length) ** 2, 2 * length)

    def spectrum() -> Factors:
        half = chirp().conj()
        kernel = np.concatenate([half, np.zeros(padded - 2 * length + 1), half[:0:-1]])
        return np.fft.fft(kernel) / padded

    table = Twiddles([*twiddles_of(padded, False).sections])
    table.chirps = Chirps(table._add((length,), chirp), table._add((padded,), spectrum))
    return table


# A table can be as large as its signal, so it is shared only while some program holds it.
_tables: WeakValueDictionary[tuple[int, bool, DType], Factors] = WeakValueDictionary()


def twiddle_table(length: int, is_real: bool, dtype: DType) -> Factors:
    if (table := _tables.get((length, is_real, dtype))) is None:
        twiddles = twiddles_of(length, is_real)
        table = np.empty(twiddles.size, dtype)
        for section in twiddles.sections:
            table[section.start : section.end].reshape(section.shape)[...] = section.compute()
        _tables[length, is_real, dtype] = table
    return table
