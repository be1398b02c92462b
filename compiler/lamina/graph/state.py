"""Tensors that hold a value, assignments to them, and the order of those."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.core.dtypes import canonical_dtype
from lamina.core.errors import explain
from lamina.graph.axes import Axes, AxesLike, Axis
from lamina.graph.shapes import broadcast
from lamina.graph.tensor import Computed, Tensor, TensorLike, as_tensor

if TYPE_CHECKING:
    from lamina.graph.evaluation import Evaluation, Step

__all__ = ["assign", "persistent_tensor", "placeholder", "sequential", "value_of", "variable"]

DEFAULT_DTYPE = np.float32


class Storage(Tensor):
    """An op reads whatever it holds at the moment when that op runs."""

    def __init__(self, kind: str, axes: AxesLike, dtype: Any, initial_value: Any) -> None:
        super().__init__(kind, axes)
        self.dtype = canonical_dtype(DEFAULT_DTYPE if dtype is None else dtype)
        self.is_placeholder = kind == "placeholder"
        is_data = not (initial_value is None or isinstance(initial_value, Tensor))
        is_data = is_data and not callable(initial_value)
        self.initial_value = np.array(initial_value) if is_data else initial_value


KEY = Storage("random_key", [Axis(2)], np.uint32, None)


class Assignment(Tensor):
    def __init__(self, target: Storage, value: Tensor) -> None:
        super().__init__("assign", target.axes, [broadcast(value, target.axes, target)])
        self.target = target

    def evaluate(self, run: Evaluation, inputs: Sequence[Step]) -> Step:
        return run.write(self.target, stored_as(self.target, inputs[0].value))


class Sequential(Tensor):
    def evaluate(self, run: Evaluation, inputs: Sequence[Step]) -> Step:
        return run.apply(_same, inputs[-1:])


def _same(value: Array) -> Array:
    return value


def stored_as(storage: Storage, value: Any) -> Array:
    """A value in the storage's dtype, to which it may be rounded but not truncated."""
    array = jnp.asarray(value)
    require_kind(storage, array.dtype)
    return jnp.asarray(array, storage.dtype)


def require_kind(storage: Storage, dtype: np.dtype[Any]) -> None:
    if _kind(dtype) > _kind(storage.dtype):
        cause = f"{storage} holds {storage.dtype}, so cannot take a value of dtype {dtype}."
        raise TypeError(explain(cause, "convert the value, or make the tensor with that `dtype`."))


@functools.cache
def _kind(dtype: np.dtype[Any]) -> int:
    kinds = np.bool_, np.integer, np.floating, np.complexfloating, np.generic
    return next(rank for rank, kind in enumerate(kinds) if jnp.issubdtype(dtype, kind))


def placeholder(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Tensor:
    """An argument of executors. One that does not take it sees `initial_value`."""
    return Storage("placeholder", axes, dtype, initial_value)


def variable(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Tensor:
    """State, which all the executors of a factory share. It starts as zeros by default.

    `initial_value` is a number, an array, a tensor, or a function from axes to one of those.
    """
    return Storage("variable", axes, dtype, initial_value)


def persistent_tensor(axes: AxesLike, dtype: Any = None, initial_value: Any = None) -> Tensor:
    """A variable by another name, for state that is not trained."""
    return Storage("persistent_tensor", axes, dtype, initial_value)


def assign(target: Tensor, value: TensorLike) -> Tensor:
    """Writes to a variable when it is evaluated, and gives what it wrote."""
    if not isinstance(target, Storage) or target.is_placeholder:
        cause = f"cannot assign to {target!r}, which is not a variable."
        raise TypeError(explain(cause, "make it with `variable` or `persistent_tensor`."))
    return Assignment(target, as_tensor(value))


def sequential(items: Iterable[TensorLike]) -> Tensor:
    """Evaluates the items in turn, unless the call has done so already, and gives the last."""
    tensors = list(map(as_tensor, items))
    return Sequential("sequential", tensors[-1].axes if tensors else Axes(), tensors or [_NOTHING])


_NOTHING = as_tensor(0.0)


def value_of(x: Tensor) -> Tensor:
    """What a variable holds when this is evaluated. Later assignments do not change it."""
    x = as_tensor(x)
    return Computed("value_of", x.axes, [x], _same)
