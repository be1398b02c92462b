"""The discrete Fourier transform of any length, written in ordinary ops.

A length is split into digits. Each stage transforms the leading digit that is left, turns the
results by twiddle factors, and makes that digit the leading one of the frequency (Stockham's
order, which needs no final permutation). Digits stay separate axes, so stages fuse into tiles.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lamina.core.array import Array, Buffer
from lamina.core.conversion import to_array
from lamina.primitives import shapes
from lamina.primitives.contraction import contract
from lamina.primitives.elementwise import add, imag, make_complex, mul, neg, real, sub
from lamina.primitives.windows import pad_axis
from lamina_dialects.types import DType, real_dtype

LARGEST_DIGIT = 127  # A larger prime is cheaper as a convolution than as a matrix.
CACHED_BYTES = 256 << 10  # Of a signal whose stages run one after another in cache.
VECTOR = 16  # Elements. A stage wants this many in a row that it treats alike.


def unit_roots(turns: Any, length: int, sign: int) -> Buffer:
    """exp(sign 2 pi i turns / length), from an angle reduced exactly to an eighth of a circle."""
    quarters = (8 * (turns % length) + length) // (2 * length)
    angle = (math.pi / 2) * ((4 * (turns % length) - quarters * length) / length)
    roots: Buffer = (
        np.exp(sign * 1j * angle) * np.array([1, sign * 1j, -1, -sign * 1j])[quarters % 4]
    )
    return roots


def table(values: Buffer, dtype: DType) -> Array:
    """A complex constant whose parts are stored apart, so that each is read densely."""
    return make_complex(
        *(to_array(x.astype(real_dtype(dtype))) for x in (values.real, values.imag))
    )


def times(x: Array, factors: Buffer, axes: list[int]) -> Array:
    return mul(x, shapes.broadcast(table(factors, x.dtype), x.shape, axes))


def quarter_turn(x: Array, sign: int) -> Array:
    """`x` times `sign` i, exactly."""
    return make_complex(neg(imag(x)), real(x)) if sign > 0 else make_complex(imag(x), neg(real(x)))


def _digits(length: int) -> list[int]:
    digits = []
    for radix in (4, *range(2, LARGEST_DIGIT + 1)):
        while length % radix == 0:
            digits.append(radix)
            length //= radix
    digits.sort(key=lambda radix: radix != 2)  # A last digit of 2 would leave vectors half empty.
    return digits + [length] * (length > 1)


def transform(x: Array, axis: int, sign: int) -> Array:
    """The sums of `x[j] exp(sign 2 pi i j k / n)` along an axis of length n."""
    if not x.size or x.shape[axis] == 1:
        return x
    digits, shape = _digits(x.shape[axis]), x.shape
    if max(digits) > LARGEST_DIGIT:
        return _by_chirps(x, axis, sign)
    if x.shape[axis] * x.itemsize > CACHED_BYTES:
        return _by_rows_and_columns(x, axis, sign, digits)
    x = shapes.reshape(x, (*shape[:axis], *digits, *shape[axis + 1 :]))
    is_narrow = math.prod(shape[axis + 1 :]) < VECTOR
    end, done_first = axis + len(digits), True
    for done in range(len(digits)):
        rest = digits[done + 1 :]
        if done_first and is_narrow and math.prod(rest) < min(VECTOR, math.prod(digits[:done])):
            # What is left is too short to fill vectors, so the finished digits move behind it.
            order = (*range(axis), *range(axis + done, end), *range(axis, axis + done))
            x = shapes.Stored()(shapes.transpose(x, (*order, *range(end, x.ndim))))
            done_first = False
        place = axis + done if done_first else axis
        x = _stage(x, place, axis if done_first else axis + len(rest), sign, rest)
        x = shapes.Stored()(x) if rest else x
    return shapes.reshape(x, shape)


def _stage(x: Array, source: int, target: int, sign: int, rest: list[int]) -> Array:
    """Transform the digit at `source`, which the digits `rest` follow, and move it to `target`."""
    radix = x.shape[source]
    x = _small_transform(shapes.move_axis(x, source, target), target, sign)
    if not rest:
        return x
    turns = np.multiply.outer(np.arange(radix), np.arange(math.prod(rest)).reshape(rest))
    twiddles = unit_roots(turns, turns.size, sign)
    if target <= source:
        return times(x, twiddles, [target, *range(source + 1, source + 1 + len(rest))])
    return times(x, np.moveaxis(twiddles, 0, -1), list(range(source, target + 1)))


def _small_transform(x: Array, axis: int, sign: int) -> Array:
    radix = x.shape[axis]
    if radix not in (2, 4):
        matrix = unit_roots(np.outer(np.arange(radix), np.arange(radix)), radix, sign)
        labels = list(range(x.ndim))
        result = [-1 if label == axis else label for label in labels]
        return contract(table(matrix, x.dtype), [-1, axis], x, labels, result, False)
    points = [shapes.slice_axis(x, axis, j, j + 1) for j in range(radix)]
    if radix == 2:
        return shapes.Concatenate(axis)(add(*points), sub(*points))
    a, b, c, d = points
    evens, odds = (add(a, c), sub(a, c)), (add(b, d), quarter_turn(sub(b, d), sign))
    return shapes.Concatenate(axis)(*map(add, evens, odds), *map(sub, evens, odds))


def _by_rows_and_columns(x: Array, axis: int, sign: int, digits: list[int]) -> Array:
    """One stage whose radix is near the root of the length, so that both halves work in cache."""
    shape, length = x.shape, x.shape[axis]
    rows = math.prod(digits[::2])
    x = shapes.reshape(x, (*shape[:axis], rows, length // rows, *shape[axis + 1 :]))
    x = shapes.move_axis(transform(x, axis, sign), axis, axis + 1)
    twiddles = unit_roots(np.outer(np.arange(length // rows), np.arange(rows)), length, sign)
    x = shapes.Stored()(times(x, twiddles, [axis, axis + 1]))
    return shapes.reshape(transform(x, axis, sign), shape)


def _by_chirps(x: Array, axis: int, sign: int) -> Array:
    """Bluestein's way: j k = (j² + k² - (k - j)²) / 2 makes the transform a convolution."""
    length = x.shape[axis]
    padded = min(radix << (-(-(2 * length - 1) // radix) - 1).bit_length() for radix in (2, 3, 5))
    chirp = unit_roots(np.arange(length) ** 2, 2 * length, sign)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = transform(pad_axis(times(x, chirp, [axis]), axis, 0, padded - length), axis, -1)
    convolved = transform(times(spectrum, np.fft.fft(kernel) / padded, [axis]), axis, 1)
    return times(shapes.slice_axis(convolved, axis, 0, length), chirp, [axis])
