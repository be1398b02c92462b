"""Fourier transforms over the last axes."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.lax.arguments import ShapeError, as_shape, require_choice
from lamina.primitives.elementwise import convert, make_complex
from lamina.primitives.fourier import Fourier, RealFourier, RealSynthesis
from lamina_dialects.types import COMPLEXES, F32, F64

__all__ = ["FftType", "fft"]


class FftType(enum.IntEnum):
    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def along_axes(x: Array, kind: FftType, lengths: dict[int, int], scale: float) -> Array:
    """`scale` times the plain sums over axes of these lengths. The last one listed may be real."""
    *axes, last = lengths
    if kind == FftType.RFFT:
        x, scale = RealFourier(last, scale)(x), 1.0
    elif x.dtype not in COMPLEXES:
        x = make_complex(x if x.dtype == F64 else convert(x, F32), 0)
    for axis in [last, *axes] if kind in (FftType.FFT, FftType.IFFT) else axes:
        x, scale = Fourier(axis, scale, -1 if kind in (FftType.FFT, FftType.RFFT) else 1)(x), 1.0
    return RealSynthesis(last, scale, lengths[last])(x) if kind == FftType.IRFFT else x


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """Transform the last axes, whose lengths as a signal are `fft_lengths`."""
    if isinstance(fft_type, str):
        require_choice("fft_type", fft_type.upper(), FftType.__members__)
        fft_type = FftType[fft_type.upper()]
    x, lengths = to_array(x), as_shape(fft_lengths)
    if fft_type == FftType.RFFT and x.dtype not in (F32, F64):
        raise ValueError(explain(f"a real transform takes float32 or float64, not {x.dtype}."))
    if not lengths:
        return x
    wanted = (*lengths[:-1], lengths[-1] // 2 + 1) if fft_type == FftType.IRFFT else lengths
    if x.shape[-len(lengths) :] != wanted or 0 in lengths:
        cause = f"a transform of lengths {lengths} needs last axes of {wanted}, not {x.shape}."
        raise ShapeError(explain(cause, "use `jnp.fft`, which pads and trims."))
    scale = 1 / math.prod(lengths) if fft_type in (FftType.IFFT, FftType.IRFFT) else 1.0
    return along_axes(x, fft_type, dict(enumerate(lengths, x.ndim - len(lengths))), scale)
