"""Elementwise functions. Operands are matched by axis name, and repeated along axes they lack."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from lamina import lax, nn
from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.core.dtypes import canonical_dtype
from lamina.core.errors import explain
from lamina.graph.tensor import Computed, Tensor, TensorLike, aligned, as_tensor, require_agreement

__all__ = [
    "absolute", "add", "cast", "cos", "divide", "equal", "exp", "expm1", "floordivide", "greater",
    "greater_equal", "less", "less_equal", "log", "log1p", "maximum", "minimum", "mod", "multiply",
    "negative", "not_equal", "power", "reciprocal", "sigmoid", "sign", "sin", "sqrt", "square",
    "stop_gradient", "subtract", "tanh", "where",
]  # fmt: skip


def elementwise(function: Callable[..., Array], arity: int = 1) -> Callable[..., Tensor]:
    """The same function of tensors. Its result has all their axes, in order of appearance."""
    name = getattr(function, "__name__", "elementwise")

    def of_tensors(*values: TensorLike) -> Tensor:
        if len(values) != arity:
            raise TypeError(explain(f"`{name}` takes {arity} operands, not {len(values)}."))
        operands = list(map(as_tensor, values))
        require_agreement(*operands)
        axes = functools.reduce(operator.or_, (operand.axes for operand in operands))

        def of_arrays(*arrays: Array) -> Array:
            require_agreement(*operands)
            pairs = zip(arrays, operands, strict=True)
            return function(*(aligned(array, operand.axes, axes) for array, operand in pairs))

        return Computed(name, axes, operands, of_arrays)

    return of_tensors


def _comparison(test: Callable[[Array, Array], Array]) -> Callable[..., Tensor]:
    """It gives ones and zeros of its operands' dtype, which can be added and multiplied."""

    @functools.wraps(test)
    def indicator(x: Array, y: Array) -> Array:
        return test(x, y).astype(jnp.result_type(x, y))

    return elementwise(indicator, 2)


absolute, negative = elementwise(jnp.absolute), elementwise(jnp.negative)
sign = elementwise(jnp.sign)
reciprocal, sqrt, square = map(elementwise, (jnp.reciprocal, jnp.sqrt, jnp.square))
exp, expm1, log, log1p = map(elementwise, (jnp.exp, jnp.expm1, jnp.log, jnp.log1p))
sin, cos, tanh = map(elementwise, (jnp.sin, jnp.cos, jnp.tanh))
sigmoid, stop_gradient = elementwise(nn.sigmoid), elementwise(lax.stop_gradient)

add, subtract = elementwise(jnp.add, 2), elementwise(jnp.subtract, 2)
multiply, divide = elementwise(jnp.multiply, 2), elementwise(jnp.divide, 2)
floordivide, mod = elementwise(jnp.floor_divide, 2), elementwise(jnp.mod, 2)
maximum, minimum = elementwise(jnp.maximum, 2), elementwise(jnp.minimum, 2)
power, where = elementwise(jnp.power, 2), elementwise(jnp.where, 3)

equal, not_equal = map(_comparison, (jnp.equal, jnp.not_equal))
less, less_equal = map(_comparison, (jnp.less, jnp.less_equal))
greater, greater_equal = map(_comparison, (jnp.greater, jnp.greater_equal))


def cast(x: TensorLike, dtype: Any) -> Tensor:
    """The same values in another dtype. `cast_axes` gives other axes."""
    x, wanted = as_tensor(x), canonical_dtype(dtype)
    return Computed("cast", x.axes, [x], lambda array: array.astype(wanted))
