"""Activations, as layers with no state."""

from __future__ import annotations

from dataclasses import dataclass

from lamina import nn
from lamina.graph.arithmetic import elementwise, minimum, sigmoid, tanh
from lamina.graph.reductions import softmax
from lamina.graph.tensor import Tensor

__all__ = ["Explin", "Identity", "Logistic", "Rectlin", "Rectlinclip", "Softmax", "Tanh"]


class Identity:
    def __call__(self, x: Tensor) -> Tensor:
        return x


@dataclass(frozen=True)
class Rectlin:
    """`x` where it is positive, and `slope * x` elsewhere."""

    slope: float = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        return elementwise(nn.leaky_relu, 2)(x, self.slope) if self.slope else _relu(x)


_relu = elementwise(nn.relu)


@dataclass(frozen=True)
class Rectlinclip(Rectlin):
    cutoff: float = 20.0

    def __call__(self, x: Tensor) -> Tensor:
        return minimum(super().__call__(x), self.cutoff)


@dataclass(frozen=True)
class Explin:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        return elementwise(nn.elu, 2)(x, self.alpha)


class Tanh:
    def __call__(self, x: Tensor) -> Tensor:
        return tanh(x)


class Logistic:
    def __call__(self, x: Tensor) -> Tensor:
        return sigmoid(x)


class Softmax:
    """Over each sample."""

    def __call__(self, x: Tensor) -> Tensor:
        return softmax(x)
