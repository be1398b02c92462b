"""Where gradient descent takes a network that is linear in its parameters."""

from __future__ import annotations

import math
from typing import Any

from lamina import numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.dtypes import default_dtype
from lamina.core.errors import explain
from lamina.transforms.functions import Function
from lamina_dialects.types import Shape


def gradient_descent_mse(
    k_train: ArrayLike, y: ArrayLike, k_test: ArrayLike | None = None, diag_reg: float = 0.0
) -> Function:
    """`predict(t, f_train, f_test)`: the outputs after descending `mean((f - y) ** 2) / 2`.

    `t` is the learning rate times the steps; it may be infinite, or an array of times. With no
    `k_test` there are only training outputs. A kernel is `[n, train, out, out]`, or `[n, train]`
    if all outputs share it. `diag_reg` times its mean eigenvalue is added to the diagonal.
    """
    # With Θ = k_train and r = f_train - y, the flow is r' = -Θ r / N and f_test' = -k_test r / N.
    # So along an eigenvector r changes by expm1(-λ t / N) r, and f_test by k_test times that / λ.
    k_train, targets = jnp.asarray(k_train), jnp.asarray(y)
    dtype, wide = jnp.result_type(k_train, float), default_dtype(float)
    matrix = _as_matrix(k_train, targets.shape, "k_train", targets.shape[:1]).astype(wide)
    size = len(matrix)
    values, vectors = jnp.linalg.eigh(matrix)
    values += diag_reg * values.mean()
    # An eigenvalue within rounding of zero is zero. Dividing by it would magnify its error by t.
    noise = max(float(jnp.finfo(dtype).eps), size * float(jnp.finfo(wide).eps))
    values = jnp.where(values > noise * values.max(initial=0), values, 0)
    divisors = jnp.where(values > 0, values, jnp.inf)
    if k_test is not None:
        k_test = jnp.asarray(k_test)
        if k_test.ndim != k_train.ndim:
            cause = f"k_test has the shape {k_test.shape}, and k_train {k_train.shape}."
            raise ValueError(explain(cause, "compute both with the same kernel function."))
        test_shape = k_test.shape[:1] + targets.shape[1:]
        to_test = _as_matrix(k_test, targets.shape, "k_test", test_shape[:1]) @ vectors / divisors

    def predict(t: ArrayLike, f_train: ArrayLike = 0.0, f_test: ArrayLike | None = None) -> Any:
        times, start = jnp.asarray(t, wide), _outputs(f_train, targets.shape, "f_train")
        residuals = vectors.T @ (start - targets).reshape(size, targets.size // max(size, 1))
        exponents = jnp.where(values > 0, times[..., None] * values / -targets.size, 0)
        changes = jnp.expm1(exponents)[..., None] * residuals

        def moved(start: Array, basis: Array) -> Array:
            return (start + (basis @ changes).reshape(*times.shape, *start.shape)).astype(dtype)

        if k_test is not None:
            test_start = _outputs(0.0 if f_test is None else f_test, test_shape, "f_test")
            return moved(start, vectors), moved(test_start, to_test)
        if f_test is not None:
            cause = "`f_test` cannot be predicted with no `k_test`."
            raise ValueError(explain(cause, "pass `kernel(x_test, x_train, params)` as `k_test`."))
        return moved(start, vectors)

    return predict


def _as_matrix(kernel: Array, targets: Shape, name: str, samples: Shape) -> Array:
    shared, out = samples + targets[:1], targets[1:]
    if not targets or kernel.shape not in (shared, shared + out + out):
        cause = f"{name} has the shape {kernel.shape}, but y has {targets}."
        raise ValueError(explain(cause, f"give it the shape {shared + out + out}, or {shared}."))
    (rows, columns), width = shared, 1 if kernel.ndim == 2 else math.prod(out)
    blocks = kernel.reshape(rows, columns, width, width).transpose(0, 2, 1, 3)
    return blocks.reshape(rows * width, columns * width)


def _outputs(values: ArrayLike, shape: Shape, name: str) -> Array:
    array = jnp.asarray(values)
    if array.shape not in ((), shape):
        cause = f"{name} has the shape {array.shape}, but its kernel is for {shape}."
        raise ValueError(explain(cause, "pass the network's outputs before training."))
    return jnp.broadcast_to(array, shape)
