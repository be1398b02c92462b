"""Tensors that need no operands: constants and random numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamina import numpy as jnp
from lamina import random
from lamina.core.array import Array
from lamina.core.errors import explain
from lamina.graph.axes import Axes, AxesLike, Axis
from lamina.graph.evaluation import Evaluation, Step
from lamina.graph.state import DEFAULT_DTYPE, KEY
from lamina.graph.tensor import Computed, Tensor

__all__ = ["constant", "fill", "normal", "uniform"]


def constant(value: Any, axes: AxesLike | None = None, dtype: Any = None) -> Tensor:
    """A number is repeated over the axes. With no axes, an array gets new ones."""
    array = jnp.asarray(np.array(value, DEFAULT_DTYPE if dtype is None else dtype))
    own = Axes(map(Axis, array.shape) if axes is None else axes)

    def function() -> Array:
        require_shape(result, array.shape or own.lengths)
        return jnp.broadcast_to(array, own.lengths)

    result = Computed("constant", own, (), function)
    if array.shape and all(axis.length is not None for axis in own):
        require_shape(result, array.shape)
    return result


def fill(axes: AxesLike, number: float, dtype: Any = None) -> Tensor:
    return constant(number, axes, dtype)


def require_shape(tensor: Tensor, shape: tuple[int, ...]) -> None:
    if shape != tensor.axes.lengths:
        cause = f"{tensor} was given a value of shape {shape}."
        raise ValueError(explain(cause, f"give it one of shape {tensor.axes.lengths}."))


class Draw(Tensor):
    def __init__(self, kind: str, axes: AxesLike, sampler: Callable[..., Array]) -> None:
        super().__init__(kind, axes, [KEY])
        self.sampler = sampler

    def evaluate(self, run: Evaluation, inputs: Sequence[Step]) -> Step:
        values = self.sampler(run.draw_key(), self.axes.lengths, DEFAULT_DTYPE)
        return run.apply(lambda: values, ())


def uniform(axes: AxesLike, low: float = 0.0, high: float = 1.0) -> Tensor:
    """Drawn anew in each call."""
    return low + (high - low) * Draw("uniform", axes, random.uniform)


def normal(axes: AxesLike, loc: float = 0.0, scale: float = 1.0) -> Tensor:
    """Drawn anew in each call."""
    return loc + scale * Draw("normal", axes, random.normal)
