"""Initial values, as functions of a variable's axes. Of a weight, the first axis is the output."""

from __future__ import annotations

import math
from dataclasses import dataclass

from lamina.graph.axes import Axes
from lamina.graph.sources import fill, normal, uniform
from lamina.graph.tensor import Tensor

__all__ = ["ConstantInit", "GaussianInit", "GlorotInit", "KaimingInit", "UniformInit", "XavierInit"]


@dataclass(frozen=True)
class ConstantInit:
    value: float = 0.0

    def __call__(self, axes: Axes) -> Tensor:
        return fill(axes, self.value, float)


@dataclass(frozen=True)
class UniformInit:
    low: float = -0.01
    high: float = 0.01

    def __call__(self, axes: Axes) -> Tensor:
        return uniform(axes, self.low, self.high)


@dataclass(frozen=True)
class GaussianInit:
    mean: float = 0.0
    std: float = 0.01

    def __call__(self, axes: Axes) -> Tensor:
        return normal(axes, self.mean, self.std)


class XavierInit:
    """Uniform, with the variance 1 / inputs."""

    def __call__(self, axes: Axes) -> Tensor:
        return _centred_uniform(axes, 1 / _inputs(axes))


class GlorotInit:
    """Uniform, with the variance 2 / (inputs + outputs)."""

    def __call__(self, axes: Axes) -> Tensor:
        return _centred_uniform(axes, 2 / (_inputs(axes) + math.prod(axes.lengths[:1])))


class KaimingInit:
    """Normal, with the variance 2 / inputs."""

    def __call__(self, axes: Axes) -> Tensor:
        return normal(axes, 0.0, math.sqrt(2 / _inputs(axes)))


def _inputs(axes: Axes) -> int:
    return max(math.prod(axes.lengths[1:]), 1)


def _centred_uniform(axes: Axes, variance: float) -> Tensor:
    bound = math.sqrt(3 * variance)
    return uniform(axes, -bound, bound)
