"""Fourier transforms along one axis, with no scaling. They take float32 or float64 precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.core.array import Array, Buffer
from lamina.core.conversion import to_array
from lamina.core.primitive import Mask, Tangent
from lamina.core.types import ArrayType
from lamina.primitives import shapes
from lamina.primitives.butterflies import times, transform, unit_roots
from lamina.primitives.composite import Composite
from lamina.primitives.elementwise import add, conj, eq, imag, make_complex, mul, real, select
from lamina.primitives.shapes import Linear, slice_axis
from lamina_dialects.types import DType, real_dtype


@dataclass(frozen=True)
class _AlongAxis(Composite, Linear):
    axis: int

    def _type(self, x: ArrayType, extent: int, dtype: DType) -> Sequence[ArrayType]:
        return [ArrayType((*x.shape[: self.axis], extent, *x.shape[self.axis + 1 :]), dtype)]

    def _mirrored(self, x: Array, start: int, limit: int) -> Array:
        return conj(shapes.Reverse((self.axis,))(slice_axis(x, self.axis, start, limit)))

    def batch(self, operands: Sequence[Array], batched: Mask, size: int) -> Array:
        return replace(self, axis=self.axis + 1)(*operands)


@dataclass(frozen=True)
class Fourier(_AlongAxis):
    """The sums of `x[j] exp(sign 2 pi i j k / n)`, for complex `x`."""

    name = "fourier"

    sign: int

    def result_types(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self._type(operands[0], operands[0].shape[self.axis], operands[0].dtype)

    def evaluate(self, x: Buffer) -> Any:
        if self.sign < 0:
            return np.fft.fft(x, axis=self.axis)
        return np.fft.ifft(x, axis=self.axis, norm="forward")

    def formula(self, x: Array) -> Array:
        return transform(x, self.axis, self.sign)

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        return [self(cotangent)]  # Its matrix is symmetric.


# A real signal of even length n is transformed as the n / 2 complex numbers z that its bytes
# spell. With Z their spectrum and w = exp(-2 pi i k / n), the signal's spectrum is
#     X[k] = Z[k] (1 - i w) / 2 + conj(Z[n / 2 - k]) (1 + i w) / 2.


@dataclass(frozen=True)
class RealFourier(_AlongAxis):
    """The frequencies from 0 to n / 2 of a real signal. The others are their conjugates."""

    name = "real_fourier"

    def result_types(self, *operands: ArrayType) -> Sequence[ArrayType]:
        (x,) = operands
        return self._type(x, x.shape[self.axis] // 2 + 1, np.result_type(x.dtype, np.complex64))

    def evaluate(self, x: Buffer) -> Any:
        return np.fft.rfft(x, axis=self.axis)

    def formula(self, x: Array) -> Array:
        axis, (half, odd) = self.axis, divmod(x.shape[self.axis], 2)
        if odd:
            return slice_axis(transform(make_complex(x, 0), axis, -1), axis, 0, half + 1)
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        pairs = shapes.reshape(x, (*before, half, 2, *after))
        packed = make_complex(*(slice_axis(pairs, axis + 1, part, part + 1) for part in (0, 1)))
        spectrum = transform(shapes.reshape(packed, (*before, half, *after)), axis, -1)
        cycle = shapes.Concatenate(axis)(spectrum, slice_axis(spectrum, axis, 0, 1))
        turn = 1j * unit_roots(np.arange(half + 1), 2 * half, -1)
        mirrored = self._mirrored(cycle, 0, half + 1)
        return add(times(cycle, (1 - turn) / 2, [axis]), times(mirrored, (1 + turn) / 2, [axis]))

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        length = x.shape[self.axis]
        shares = _weighted(conj(cotangent), self.axis, 1 / _multiplicities(length))
        return [RealSynthesis(self.axis, length)(shares)]


@dataclass(frozen=True)
class RealSynthesis(_AlongAxis):
    """`length` times the real signal that has these frequencies from 0 to `length` / 2."""

    name = "real_synthesis"

    length: int

    def result_types(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self._type(operands[0], self.length, real_dtype(operands[0].dtype))

    def evaluate(self, x: Buffer) -> Any:
        return np.fft.irfft(x, self.length, self.axis, norm="forward")

    def formula(self, x: Array) -> Array:
        axis, (half, odd) = self.axis, divmod(self.length, 2)
        if odd:
            whole = shapes.Concatenate(axis)(x, self._mirrored(x, 1, half + 1))
            return real(transform(whole, axis, 1))
        turn = 1j * unit_roots(np.arange(half), self.length, 1)
        # The first and last frequencies are their own mirror images, so only real parts count.
        is_first = eq(shapes.iota((*x.shape[:axis], half, *x.shape[axis + 1 :]), axis), 0)
        rising, falling = (
            make_complex(real(part), select(is_first, 0, imag(part)))
            for part in (slice_axis(x, axis, 0, half), self._mirrored(x, 1, half + 1))
        )
        spectrum = add(times(rising, 1 + turn, [axis]), times(falling, 1 - turn, [axis]))
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        packed = shapes.reshape(transform(spectrum, axis, 1), (*before, half, 1, *after))
        pairs = shapes.Concatenate(axis + 1)(real(packed), imag(packed))
        return shapes.reshape(pairs, (*before, self.length, *after))

    def transpose(self, cotangent: Array, x: ArrayType) -> Sequence[Tangent]:
        spectrum = conj(RealFourier(self.axis)(cotangent))
        return [_weighted(spectrum, self.axis, _multiplicities(self.length))]


def _multiplicities(length: int) -> Buffer:
    """How many frequencies of the whole spectrum each one up to `length` / 2 stands for."""
    return np.where(2 * np.arange(length // 2 + 1) % length, 2.0, 1.0)


def _weighted(x: Array, axis: int, weights: Buffer) -> Array:
    factors = shapes.broadcast(to_array(weights.astype(real_dtype(x.dtype))), x.shape, [axis])
    return make_complex(mul(real(x), factors), mul(imag(x), factors))
