"""Executors: jitted functions that take and give the state, and the factory that keeps it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from lamina.core.array import Array, Buffer, ConcreteArray
from lamina.core.devices import Device
from lamina.core.errors import explain
from lamina.core.types import ArrayType, ShapeDtypeStruct
from lamina.graph.derivatives import jacobian
from lamina.graph.evaluation import Evaluation
from lamina.graph.sources import require_shape
from lamina.graph.state import Storage, require_kind
from lamina.graph.store import Store, needs_of
from lamina.graph.tensor import Tensor, as_tensor
from lamina.transforms.jit import jit
from lamina.transforms.placement import chosen_device

__all__ = ["Executor", "ExecutorFactory"]


class ExecutorFactory:
    """Keeps the state that its executors share, on `device` or the first one of `backend`."""

    def __init__(
        self, *, seed: int = 0, device: Device | None = None, backend: str | None = None
    ) -> None:
        self.store = Store(seed, chosen_device(device, backend))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close: the state lasts as long as the factory or an executor does."""

    def executor(self, outputs: Tensor | Iterable[Tensor], *parameters: Tensor) -> Executor:
        """A function from a value for each parameter to a NumPy array for each output."""
        return Executor(self.store, outputs, parameters)

    def derivative(self, f: Tensor, x: Tensor, *parameters: Tensor) -> Executor:
        """A function from `x` and the parameters to the Jacobian, which has `f`'s axes first."""
        return self.executor(jacobian(f, x), x, *parameters)

    def numeric_derivative(
        self, f: Tensor, x: Tensor, delta: float, *parameters: Tensor
    ) -> Callable[..., Buffer]:
        """Like `derivative`, by central differences. It leaves the state as it is."""
        if not delta:
            raise ValueError(explain("the step of `numeric_derivative` cannot be zero."))
        executor = self.executor(f, x, *parameters)

        def differences(*values: Any) -> Buffer:
            centre, *others = executor.converted(values)
            slopes = np.empty(f.axes.lengths + centre.shape)
            for index in np.ndindex(centre.shape):
                above, below = np.array(centre), np.array(centre)
                above[index] += delta
                below[index] -= delta
                high, low = (executor.preview([point, *others])[0] for point in (above, below))
                rise = np.asarray(high, float) - np.asarray(low, float)
                slopes[(..., *index)] = rise / float(above[index] - below[index])
            return slopes

        return differences


class Executor:
    """It is traced when it is made, and compiled by its first call."""

    def __init__(
        self,
        store: Store,
        outputs: Tensor | Iterable[Tensor],
        parameters: Sequence[Tensor],
    ) -> None:
        self._is_single = not isinstance(outputs, Iterable)
        wanted = list(map(as_tensor, outputs if isinstance(outputs, Iterable) else [outputs]))
        self._parameters = given = _as_parameters(parameters)
        self._types = [ArrayType(storage.axes.lengths, storage.dtype) for storage in given]
        self._store = store
        self._loan = loan = needs_of(wanted, given)
        storages = [*loan.written, *loan.only_read]

        def executor(arguments: list[Array], changing: list[Array], fixed: list[Array]) -> Any:
            pairs = zip(storages + given, changing + fixed + arguments, strict=True)
            run = Evaluation(dict(pairs))
            return run.results(wanted), [run.steps[storage].value for storage in loan.written]

        with store.lock:
            state = store.read(loan.written), store.read(loan.only_read)
        for storage, array in zip(storages, state[0] + state[1], strict=True):
            require_shape(storage, array.shape)
        self._function = jit(executor, device=store.device)
        self._function.lower([ShapeDtypeStruct(t.shape, t.dtype) for t in self._types], *state)

    def __call__(self, *values: Any) -> Any:
        arrays = self._run(self.converted(values), True)
        return arrays[0] if self._is_single else tuple(arrays)

    def preview(self, values: Sequence[Any]) -> list[Buffer]:
        """The outputs of a call, with the state left as it is."""
        return self._run(self.converted(values), False)

    def _run(self, arguments: list[Any], writes: bool) -> list[Buffer]:
        store, loan = self._store, self._loan
        with store.lock:
            if store.loan is not loan:
                store.lend(loan)
            results, changed = self._function(arguments, loan.changing, loan.fixed)
            arrays = [result.buffer for result in results]
            if writes:  # Last, so that a call that fails changes nothing.
                loan.changing = changed
        return arrays

    def converted(self, values: Sequence[Any]) -> list[Any]:
        """The values with their parameters' types, so that every call runs the same code."""
        if len(values) != len(self._types):
            cause = f"this executor takes {self._parameters}, but was given {len(values)} values."
            raise TypeError(explain(cause, "pass one value for each parameter, in order."))
        arguments = list(values)
        for place, type in enumerate(self._types):
            value = arguments[place]
            if value.__class__ is np.ndarray:
                if value.dtype is type.dtype and value.shape == type.shape:
                    continue
            elif isinstance(value, Array) and value.type is type:
                continue
            arguments[place] = _converted(value, self._parameters[place], type)
        return arguments


def _converted(value: Any, parameter: Storage, type: ArrayType) -> Any:
    # NumPy converts an array on the host several times faster than an eager op does.
    value = value.buffer if value.__class__ is ConcreteArray else value
    array = value if isinstance(value, Array) else np.asarray(value)
    require_kind(parameter, array.dtype)
    if array.shape != type.shape:
        require_shape(parameter, array.shape)
    return array.astype(type.dtype)


def _as_parameters(tensors: Sequence[Tensor]) -> list[Storage]:
    parameters: list[Storage] = []
    for tensor in tensors:
        if not isinstance(tensor, Storage):
            cause = f"{tensor!r} cannot be a parameter: it is neither placeholder nor variable."
            raise TypeError(explain(cause))
        if tensor in parameters:
            raise ValueError(explain(f"{tensor} is listed twice as a parameter."))
        parameters.append(tensor)
    return parameters
