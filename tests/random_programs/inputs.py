"""The arrays that random programs are given."""

import math

import numpy as np

import lamina.numpy as jnp

LAYOUTS = ["dense", "transposed", "strided", "reversed"]


def make_input(shape, dtype, seed, layout="dense", extremes=False):
    """Floats are quarters from -2 to 2, so that ties and exact zeros are common."""
    rng, dtype = np.random.default_rng(seed), jnp.dtype(dtype)
    values = rng.integers(-8, 9, shape)
    rare = rng.random(shape) < 0.1
    if dtype.kind == "b":
        values = values > 0
    elif jnp.issubdtype(dtype, jnp.complexfloating):
        values = (values + 1j * rng.integers(-8, 9, shape)) / 4
    elif jnp.issubdtype(dtype, jnp.floating):
        values = values / 4
        if extremes:
            values = np.where(rare, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), values)
    elif extremes:
        limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        values = np.where(rare, rng.choice(limits, shape), np.asarray(values).astype(dtype))
    elif dtype.kind == "u":
        values = abs(values)
    return with_layout(np.asarray(values).astype(dtype), layout)


def with_layout(values, layout):
    if layout == "dense" or not values.ndim:
        return values
    if layout == "transposed":
        return values.T.copy().T
    if layout == "strided":
        return np.repeat(values, 2, axis=-1)[..., ::2]
    return values[::-1].copy()[::-1]


def view_of(values, shape, start):
    """Shares memory with `values`, if that is dense."""
    return values.ravel()[start : start + math.prod(shape)].reshape(shape)


def lanes(values, count, axis):
    """A batch whose lanes hold the same elements in different places, or else different counts."""
    if values.dtype == np.int32 and not values.ndim:
        return values + np.arange(count, dtype=np.int32)
    return np.stack([np.roll(values, lane) for lane in range(count)], axis)
