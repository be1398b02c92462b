"""Chains and powers of matrices, and the array API's spellings of `numpy`'s products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lamina.numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.lax.arguments import DTypeLike, ShapeError, static_int
from lamina.numpy.linalg.systems import inv
from lamina.numpy.products import matmul, tensordot, vecdot
from lamina.numpy.shapes import matrix_transpose

__all__ = [
    "cross", "diagonal", "matmul", "matrix_power", "matrix_transpose", "multi_dot", "outer",
    "tensordot", "trace", "vecdot",
]  # fmt: skip


def matrix_power(a: ArrayLike, n: int) -> Array:
    x, exponent = jnp.asarray(a), static_int(n, "the power of a matrix")
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(explain(f"`matrix_power` needs square matrices, not {x.shape}."))
    if exponent == 0:
        return jnp.broadcast_to(jnp.eye(x.shape[-1], dtype=x.dtype), x.shape)
    result = base = inv(x) if exponent < 0 else x
    for bit in f"{abs(exponent):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def multi_dot(arrays: Sequence[ArrayLike], **options: Any) -> Array:
    """The product of a chain of matrices, in the cheapest order. Its ends may be vectors."""
    chain = [jnp.asarray(array) for array in arrays]
    ranks = [x.ndim for x in chain]
    if len(chain) < 2 or not {ranks[0], ranks[-1]} <= {1, 2} or not set(ranks[1:-1]) <= {2}:
        cause = f"`multi_dot` needs two or more matrices, not arrays of the ranks {ranks}."
        raise ShapeError(explain(cause))
    labels = [[place, place + 1] for place in range(len(chain))]
    labels[0], labels[-1] = labels[0][-ranks[0] :], labels[-1][: ranks[-1]]
    ends = [0] * (ranks[0] - 1) + [len(chain)] * (ranks[-1] - 1)
    operands = [item for pair in zip(chain, labels, strict=True) for item in pair]
    return jnp.einsum(*operands, ends, **options)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    if any(jnp.shape(x)[axis] != 3 for x in (x1, x2)):
        raise ShapeError(explain("`linalg.cross` needs vectors of length 3."))
    return jnp.cross(x1, x2, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    if any(jnp.ndim(x) != 1 for x in (x1, x2)):
        raise ShapeError(explain("`linalg.outer` needs two vectors."))
    return jnp.outer(x1, x2)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    return jnp.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    return jnp.trace(x, offset, -2, -1, dtype)
