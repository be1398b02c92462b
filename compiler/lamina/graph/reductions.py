"""Functions that work along axes. By default that is all of them but the batch axis."""

from __future__ import annotations

from collections.abc import Callable

from lamina import nn
from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.core.errors import explain
from lamina.graph.axes import Axes, AxesLike
from lamina.graph.shapes import axes_with_order
from lamina.graph.tensor import Computed, Tensor, as_tensor, require_agreement, require_axes

__all__ = [
    "dot", "log_softmax", "max", "mean", "min", "prod", "softmax", "squared_L2", "sum", "variance"
]  # fmt: skip


def _reduction(
    name: str, reduce: Callable[[Array, tuple[int, ...]], Array]
) -> Callable[..., Tensor]:
    def of_tensor(
        x: Tensor, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None
    ) -> Tensor:
        """Name the axes that go, or those that stay, in their new order."""
        x = as_tensor(x)
        if out_axes is None:
            kept = x.axes - _chosen(x, reduction_axes, name)
        elif reduction_axes is None:
            kept = require_axes(x, out_axes, name)
        else:
            cause = f"`{name}` of {x} was given both `reduction_axes` and `out_axes`."
            raise ValueError(explain(cause, "give one of them."))
        positions = x.axes.positions(x.axes - kept)
        result = Computed(name, x.axes & kept, [x], lambda array: reduce(array, positions))
        return result if result.axes == kept else axes_with_order(result, kept)

    return of_tensor


def _chosen(x: Tensor, axes: AxesLike | None, use: str) -> Axes:
    return x.axes.sample_axes() if axes is None else require_axes(x, axes, use)


sum, prod = _reduction("sum", jnp.sum), _reduction("prod", jnp.prod)
max, min = _reduction("max", jnp.max), _reduction("min", jnp.min)
mean, variance = _reduction("mean", jnp.mean), _reduction("variance", jnp.var)
squared_L2 = _reduction("squared_L2", lambda array, axes: jnp.sum(array * array, axes))


def _normalisation(normalise: Callable[..., Array]) -> Callable[..., Tensor]:
    def of_tensor(x: Tensor, normalization_axes: AxesLike | None = None) -> Tensor:
        x, name = as_tensor(x), normalise.__name__
        positions = x.axes.positions(_chosen(x, normalization_axes, name))
        return Computed(name, x.axes, [x], lambda array: normalise(array, positions))

    return of_tensor


softmax, log_softmax = map(_normalisation, (nn.softmax, nn.log_softmax))


def dot(x: Tensor, y: Tensor) -> Tensor:
    """The product, summed over the axes that both have. The rest of `x`'s axes come first."""
    x, y = as_tensor(x), as_tensor(y)
    shared = x.axes & y.axes
    require_agreement(x, y)

    def function(left: Array, right: Array) -> Array:
        require_agreement(x, y)
        return jnp.tensordot(left, right, (x.axes.positions(shared), y.axes.positions(shared)))

    return Computed("dot", (x.axes - shared) + (y.axes - shared), [x, y], function)
