"""Differences, integrals, interpolation and polynomials of sampled values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.lax.arguments import (
    Axis,
    ShapeError,
    as_shape,
    normalize_axes,
    normalize_axis,
    refuse,
    require_choice,
    with_extent,
)
from lamina.numpy.arithmetic import clip
from lamina.numpy.creation import arange, asarray, zeros_like
from lamina.numpy.joining import concatenate
from lamina.numpy.promotion import inexact, named, promoted
from lamina.numpy.searching import searchsorted
from lamina.numpy.selection import where
from lamina.numpy.shapes import broadcast_to, moveaxis, ndim, ravel
from lamina_dialects.types import BOOL

__all__ = [
    "bartlett", "blackman", "diff", "ediff1d", "gradient", "hamming", "hanning", "interp", "kaiser",
    "polyadd", "polyder", "polyint", "polysub", "polyval", "trapezoid", "unwrap",
]  # fmt: skip


def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    x, (order,) = to_array(a), as_shape(n)
    axis = normalize_axis(axis, x.ndim)
    if not order:
        return x
    pieces = [piece for piece in (prepend, x, append) if piece is not None]
    face = with_extent(x.shape, axis, 1)
    x = concatenate([piece if ndim(piece) else broadcast_to(piece, face) for piece in pieces], axis)
    for _ in range(min(order, x.shape[axis])):
        later, earlier = lax.slice_in_dim(x, 1, None, 1, axis), lax.slice_in_dim(x, 0, -1, 1, axis)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    steps = diff(ravel(ary))
    pieces = [ravel(piece) for piece in (to_begin, steps, to_end) if piece is not None]
    return concatenate(pieces, dtype=steps.dtype)


def _slopes(samples: Array, spacing: Array) -> Array:
    """Along the last axis: central differences inside, and one-sided ones at the ends."""
    if samples.shape[-1] < 2 or spacing.shape not in ((), samples.shape[-1:]):
        cause = "a gradient needs two or more samples, and one spacing or a place for each."
        raise ShapeError(explain(cause))
    gaps = diff(spacing) if spacing.ndim else spacing
    chords = diff(samples) / gaps
    # The parabola through three samples weighs each chord by the other's length.
    before = gaps[:-1] / (gaps[:-1] + gaps[1:]) if spacing.ndim else 0.5
    inside = (1 - before) * chords[..., :-1] + before * chords[..., 1:]
    return concatenate([chords[..., :1], inside, chords[..., -1:]], -1)


def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axis = None, edge_order: int | None = None
) -> Any:
    refuse(edge_order=None if edge_order == 1 else edge_order)
    samples, *spacings = promoted(f, *(varargs or (1,)), to=inexact)
    axes = normalize_axes(axis, samples.ndim)
    if len(spacings) not in (1, len(axes)):
        raise TypeError(explain(f"{len(spacings)} spacings do not fit {len(axes)} axes."))
    slopes = [
        moveaxis(_slopes(moveaxis(samples, each, -1), spacings[number % len(spacings)]), -1, each)
        for number, each in enumerate(axes)
    ]
    return slopes[0] if len(slopes) == 1 else slopes


def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    heights, widths = promoted(y, dx if x is None else x, to=inexact)
    heights = moveaxis(heights, axis, -1)
    if x is not None:
        widths = diff(widths if widths.ndim == 1 else moveaxis(widths, axis, -1))
    return (widths * (heights[..., 1:] + heights[..., :-1])).sum(-1) / 2


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: None = None,
) -> Array:
    """Linear interpolation. Beyond an end is its value, the one given, or "extrapolate"."""
    refuse(period=period)
    places, knots = promoted(x, xp, to=inexact)
    (values,) = promoted(fp, to=inexact)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        cause = (
            f"`xp` and `fp` must be vectors of one length, not {knots.shape} and {values.shape}."
        )
        raise ShapeError(explain(cause))
    upper = clip(searchsorted(knots, places, "right"), 1, len(knots) - 1)
    width, offset = knots[upper] - knots[upper - 1], places - knots[upper - 1]
    fraction = where(width == 0, offset >= 0, offset / width)
    result: Array = values[upper - 1] + fraction * (values[upper] - values[upper - 1])
    for beyond, given, end in ((places < knots[0], left, 0), (places > knots[-1], right, -1)):
        if isinstance(given, str):
            require_choice("left and right", given, ["extrapolate"])
        else:
            result = where(beyond, values[end] if given is None else given, result)
    return result


def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    phases, period = promoted(p, period, to=inexact)
    steps, half = (
        diff(phases, axis=axis, prepend=lax.slice_in_dim(phases, 0, 1, 1, axis)),
        period / 2,
    )
    least = (steps + half) % period - half
    least = where((least == -half) & (steps > 0), half, least)
    is_jump = abs(steps) >= (half if discont is None else discont)
    corrections: Array = where(is_jump, least - steps, 0)
    return phases + corrections.cumsum(axis)


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """The polynomial with coefficients `p`, highest power first. It is always fully unrolled."""
    coefficients, x = promoted(p, x, to=inexact)
    value = zeros_like(x, shape=lax.broadcast_shapes(coefficients.shape[1:], x.shape))
    for number, coefficient in enumerate(coefficients):
        value = (value * x if number else value) + coefficient
    return value


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    terms = promoted(a1, a2)
    length = max(map(len, terms))
    first, second = (lax.pad(x, 0, [(length - len(x), 0, 0)]) for x in terms)
    return first + second


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    first, second = promoted(a1, a2)
    return polyadd(first, -second)


def polyder(p: ArrayLike, m: int = 1) -> Array:
    (coefficients,) = promoted(p, to=inexact)
    for _ in range(*as_shape(m)):
        coefficients = coefficients[:-1] * arange(len(coefficients) - 1, 0, -1)
    return coefficients


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    coefficients, constants = promoted(p, 0 if k is None else k, to=inexact)
    for constant in broadcast_to(constants, as_shape(m)):
        raised = coefficients / arange(len(coefficients), 0, -1)
        coefficients = concatenate([raised, constant[None]])
    return coefficients


def _window(name: str) -> Callable[..., Array]:
    """A window depends on static arguments alone, so NumPy computes it."""
    return named(lambda M, *shape: asarray(getattr(np, name)(*as_shape(M), *shape)), name)


bartlett, blackman, kaiser = _window("bartlett"), _window("blackman"), _window("kaiser")
hamming, hanning = _window("hamming"), _window("hanning")
