"""Sorting. Every sort here is stable, and puts NaN last."""

from __future__ import annotations

from collections.abc import Sequence

from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.conversion import to_array
from lamina.core.dtypes import default_dtype, promote_types
from lamina.core.errors import explain
from lamina.lax.arguments import DTypeLike, ShapeError, normalize_axis, refuse
from lamina.lax.sorting import lexicographic_order
from lamina.numpy.promotion import inexact
from lamina.numpy.shapes import flip, moveaxis, with_axis
from lamina_dialects.types import C64

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex"]


def _order(keys: Sequence[Array], axis: int) -> Array:
    order = lexicographic_order([moveaxis(key, axis, -1) for key in keys])
    return moveaxis(order, -1, axis).astype(default_dtype(int))


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    refuse(kind=kind, order=order)
    x, axis = with_axis(a, axis)
    result: Array = lax.sort(x, axis)
    return flip(result, axis) if descending else result


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike = None,
) -> Array:
    """The indices that sort `a`. Equal elements keep their order, even if `descending`."""
    refuse(kind=kind, order=order)
    x, axis = with_axis(a, axis)
    if descending:
        indices = x.shape[axis] - 1 - flip(_order([flip(x, axis)], axis), axis)
    else:
        indices = _order([x], axis)
    return indices if dtype is None else indices.astype(dtype)


def lexsort(keys: Array | Sequence[ArrayLike], axis: int = -1) -> Array:
    """The indices that sort by the last key, its ties by the one before, and so on."""
    arrays = [to_array(key) for key in keys]
    if len({x.shape for x in arrays}) != 1:
        listed = [x.shape for x in arrays]
        raise ShapeError(explain(f"lexsort needs one or more keys of one shape, not {listed}."))
    if not arrays[0].ndim:
        return lax.full((), 0, default_dtype(int))
    return _order(arrays[::-1], normalize_axis(axis, arrays[0].ndim))


def sort_complex(a: ArrayLike) -> Array:
    x = sort(a)
    return x.astype(promote_types(inexact(x.dtype), C64))


def _require_place(a: ArrayLike, kth: int, axis: int) -> None:
    x, axis = with_axis(a, axis)
    if not -x.shape[axis] <= kth < x.shape[axis]:
        raise ValueError(explain(f"kth={kth} is out of bounds for a length of {x.shape[axis]}."))


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """`a` with its `kth` least element in place, and the lesser ones before. It is a full sort."""
    _require_place(a, kth, axis)
    return sort(a, axis)


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    _require_place(a, kth, axis)
    return argsort(a, axis)
