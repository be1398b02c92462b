"""Random vectors and matrices that need a factorisation."""

from __future__ import annotations

from lamina import numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.lax.arguments import DTypeLike, ShapeError, ShapeLike, as_shape, require_choice
from lamina.numpy import linalg
from lamina.numpy.promotion import inexact, promoted, widened
from lamina.random.continuous import normal
from lamina.random.keys import Key
from lamina.random.sampling import sample_dtype, sample_shape, working
from lamina_dialects.types import FLOATS, INEXACT

__all__ = ["multivariate_normal", "orthogonal"]


def _square_root(cov: Array, method: str) -> Array:
    """A matrix whose product with its transpose is `cov`."""
    if method == "cholesky":
        return linalg.cholesky(cov)
    if method == "svd":
        axes, variances, _ = linalg.svd(cov)
    else:
        variances, axes = linalg.eigh(cov)
        # Rounding can take a variance of zero just below it.
        noise = 4 * cov.shape[-1] * float(jnp.finfo(cov.dtype).eps) * variances[..., -1:]
        variances = jnp.where((-noise < variances) & (variances < 0), 0, variances)
    root: Array = axes * jnp.sqrt(variances)[..., None, :]
    return root


def multivariate_normal(
    key: Key,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = None,
    method: str = "cholesky",
) -> Array:
    """Normal vectors along a last axis, which `shape` leaves out.

    `cov` is a matrix or a batch of them, or a diagonal, or one variance for all coordinates.
    A singular one needs the method "eigh" or "svd".
    """
    require_choice("method", method, ("cholesky", "eigh", "svd"))
    centre, spread = promoted(mean, cov, to=inexact)
    dtype = sample_dtype("multivariate_normal", dtype, centre.dtype, FLOATS)
    lengths = {*centre.shape[-1:], *spread.shape[-2:]}
    if len(lengths) > 1:
        cause = f"a covariance of shape {spread.shape} does not fit a mean of shape {centre.shape}."
        raise ShapeError(explain(cause))
    shape = sample_shape("multivariate_normal", shape, centre.shape[:-1], spread.shape[:-2])
    z, spread = normal(key, (*shape, *lengths), working(dtype)), widened(spread)
    if spread.ndim < 2:
        return (centre + jnp.sqrt(spread) * z).astype(dtype)
    return (centre + jnp.einsum("...ij,...j->...i", _square_root(spread, method), z)).astype(dtype)


def orthogonal(
    key: Key, n: int, shape: ShapeLike = (), dtype: DTypeLike = None, m: int | None = None
) -> Array:
    """Uniform over the `n` by `m` matrices with orthonormal rows, or columns if those are fewer."""
    n, m = as_shape((n, n if m is None else m))
    dtype = sample_dtype("orthogonal", dtype, float, INEXACT)
    q, r = linalg.qr(normal(key, (*as_shape(shape), max(n, m), min(n, m)), working(dtype)))
    # The factorisation's own choice of signs would bias the result.
    basis: Array = (q * jnp.sign(r.diagonal(0, -2, -1))[..., None, :]).astype(dtype)
    return basis.mT if n < m else basis
