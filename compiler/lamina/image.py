"""Resizing images, of any rank."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

import lamina.numpy as jnp
from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.core.tracebacks import hide_frames_of
from lamina.lax.arguments import ShapeError, as_shape, require_choice
from lamina.numpy.promotion import inexact, promoted

__all__ = ["ResizeMethod", "resize"]

Filter = Callable[[Array], Array]  # A pixel's weight, from its distance.


class ResizeMethod(enum.StrEnum):
    """Each is the same as its name in lower case."""

    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"


def _triangle(distance: Array) -> Array:
    return jnp.maximum(1 - distance, 0)


def _catmull_rom(distance: Array) -> Array:
    near = 1 + distance**2 * (1.5 * distance - 2.5)
    far = -0.5 * (distance - 1) * (distance - 2) ** 2
    return jnp.select([distance < 1, distance < 2], [near, far])


def _lanczos(lobes: int) -> Filter:
    return lambda distance: (distance < lobes) * jnp.sinc(distance) * jnp.sinc(distance / lobes)


_FILTERS: dict[str, Filter] = {
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), _triangle),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _catmull_rom),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str,
    antialias: bool = True,
    precision: lax.PrecisionLike = None,
) -> Array:
    """Resample each axis whose length changes, by "nearest", "linear", "cubic" or "lanczos3"."""
    require_choice("method", method, ("nearest", *_FILTERS))
    x = to_array(image) if method == "nearest" else promoted(image, to=inexact)[0]
    if len(lengths := as_shape(shape)) != x.ndim:
        cause = f"an image of shape {x.shape} cannot be resized to {lengths}."
        raise ShapeError(explain(cause, "give every length, those of the batch and channels too."))
    if 0 in x.shape and 0 not in lengths:
        cause = f"an image of shape {x.shape} has no pixels to fill the shape {lengths} with."
        raise ShapeError(explain(cause, "keep the empty axis empty."))
    for axis, (old, new) in enumerate(zip(x.shape, lengths, strict=True)):
        if old == new:
            continue
        centres = 2 * jnp.arange(new) + 1  # In halves of a new pixel.
        if method == "nearest":
            x = jnp.take(x, centres * old // max(2 * new, 1), axis)
            continue
        step = old / max(new, 1)
        distances = abs(centres.astype(float) / 2 * step - 0.5 - jnp.arange(old)[:, None])
        weights = _FILTERS[method](distances / (max(step, 1) if antialias else 1))
        weights = (weights / weights.sum(0)).astype(x.dtype)
        x = jnp.moveaxis(jnp.tensordot(x, weights, (axis, 0)), -1, axis)
    return x


hide_frames_of(__name__)
