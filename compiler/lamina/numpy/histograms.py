"""Counting values in bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina import numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.errors import explain
from lamina.lax.arguments import ShapeError, as_shape
from lamina.numpy.promotion import inexact, like, promoted

__all__ = ["histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> Array:
    if isinstance(bins, str):
        cause = f"the rule {bins!r} makes the number of bins depend on the data."
        raise NotImplementedError(explain(cause, "give the number, or the edges."))
    (x,) = promoted(a, to=inexact)
    if jnp.ndim(bins):
        return promoted(jnp.asarray(bins), x)[0]
    if range is None:
        range = (x.min(), x.max()) if x.size else (0, 1)
    low, high = (like(to_array(end), x) for end in range)
    margin = 0.5 * (low == high)
    edges: Array = jnp.linspace(low - margin, high + margin, as_shape(bins)[0] + 1, dtype=x.dtype)
    return edges


def _counted(
    columns: Sequence[Array], edges: list[Array], weights: ArrayLike | None, density: bool | None
) -> Array:
    if weights is not None and jnp.shape(weights) != columns[0].shape:
        cause = f"weights of shape {jnp.shape(weights)} do not fit values of {columns[0].shape}."
        raise ShapeError(explain(cause))
    # The last bin includes its upper edge.
    slots = tuple(
        jnp.where(x == ends[-1], len(ends) - 1, jnp.searchsorted(ends, x, "right")) - 1
        for x, ends in zip(columns, edges, strict=True)
    )
    model, amounts = promoted(columns[0], 1 if weights is None else weights, to=inexact)
    # Whole numbers go on counting where a float32 would stop.
    counts: Array = jnp.zeros(
        [len(ends) - 1 for ends in edges], int if weights is None else model.dtype
    )
    counts = counts.at[slots].add(
        1 if weights is None else amounts, mode="drop", wrap_negative_indices=False
    )
    counts = jnp.astype(counts, model.dtype)
    if density:
        counts = counts / counts.sum()
        for widths in jnp.ix_(*map(jnp.diff, edges)):
            counts = jnp.divide(counts, widths)
    return counts


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    x, _ = promoted(a, 1 if weights is None else weights, to=inexact)
    edges = histogram_bin_edges(x, bins, range)
    return _counted([x], [edges], weights, density), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """Each row of `sample` is a point."""
    (points,) = promoted(sample, to=inexact)
    rank = points.shape[-1] if points.ndim == 2 else -1
    bins = list(bins) if np.iterable(bins) else [bins] * rank
    limits = [None] * rank if range is None else range
    if not rank == len(bins) == len(limits):
        cause = f"points of shape {points.shape} need rows, and bins and a range for each column."
        raise ShapeError(explain(cause))
    columns = list(points.T)
    edges = list(map(histogram_bin_edges, columns, bins, limits))
    return _counted(columns, edges, weights, density), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    bins = [bins, bins] if np.iterable(bins) and len(list(bins)) != 2 else bins
    counts, (across, down) = histogramdd(jnp.stack([x, y], -1), bins, range, weights, density)
    return counts, across, down
