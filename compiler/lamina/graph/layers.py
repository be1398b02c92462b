"""Layers. Each makes its variables when it is first applied, and shares them after that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from lamina.core.errors import explain
from lamina.graph.axes import Axes, Axis
from lamina.graph.reductions import dot
from lamina.graph.sources import uniform
from lamina.graph.state import assign, persistent_tensor, variable
from lamina.graph.tensor import Tensor, as_tensor, require_axes

__all__ = ["Bias", "Dropout", "Layer", "Linear"]

_is_inference = ContextVar("is_inference", default=False)


class Layer:
    @staticmethod
    @contextlib.contextmanager
    def inference_mode_on() -> Iterator[None]:
        """Layers that are applied in this block build their graph for inference."""
        token = _is_inference.set(True)
        try:
            yield
        finally:
            _is_inference.reset(token)


def _features(x: Tensor, earlier: Axes | None, layer: Layer) -> Axes:
    """All but the batch axis, which must be those that the layer saw before."""
    features, name = as_tensor(x).axes.sample_axes(), type(layer).__name__
    if earlier is not None and (extra := features - require_axes(x, earlier, name)):
        cause = f"this `{name}` was made for the axes {earlier}, but {x} also has {extra}."
        raise ValueError(explain(cause, "make another layer."))
    return features if earlier is None else earlier


class Linear(Layer):
    """`dot(W, x)`, from all of a sample's axes to one: `nout`, or a new one of that length."""

    W: Tensor

    def __init__(self, init: Any, nout: int | Axis) -> None:
        self.init, self.axis = init, nout if isinstance(nout, Axis) else Axis(nout)
        self._inputs: Axes | None = None

    def __call__(self, x: Tensor) -> Tensor:
        self._inputs = _features(x, self._inputs, self)
        if not hasattr(self, "W"):
            self.W = variable([self.axis, *self._inputs], initial_value=self.init)
        return dot(self.W, x)


class Bias(Layer):
    """Adds `W`, which has a value for each feature."""

    W: Tensor

    def __init__(self, init: Any = 0.0) -> None:
        self.init = init
        self._inputs: Axes | None = None

    def __call__(self, x: Tensor) -> Tensor:
        self._inputs = _features(x, self._inputs, self)
        if not hasattr(self, "W"):
            self.W = variable(self._inputs, initial_value=self.init)
        return x + self.W


class Dropout(Layer):
    """Each call keeps a feature with probability `keep`. Inference scales by `keep` instead."""

    mask: Tensor  # Ones and zeros, as last drawn.

    def __init__(self, keep: float = 0.5) -> None:
        if not 0 <= keep <= 1:
            raise ValueError(explain(f"`keep` is a probability, so cannot be {keep}."))
        self.keep = keep
        self._inputs: Axes | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if _is_inference.get():
            return self.keep * x
        self._inputs = _features(x, self._inputs, self)
        if not hasattr(self, "mask"):
            self.mask = persistent_tensor(self._inputs)
        return x * assign(self.mask, uniform(self._inputs) < self.keep)
