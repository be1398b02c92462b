"""Where the values of variables stay between calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lamina import numpy as jnp
from lamina import random
from lamina.core.array import Array
from lamina.core.devices import Device
from lamina.core.errors import explain
from lamina.core.forking import fork_safe_lock
from lamina.graph.evaluation import Evaluation
from lamina.graph.shapes import broadcast
from lamina.graph.sources import require_shape
from lamina.graph.state import KEY, Assignment, Storage, stored_as
from lamina.graph.tensor import Tensor, reachable
from lamina.transforms.placement import placed


@dataclass(eq=False)
class Loan:
    """The state that one executor uses, in the lists that its function takes and gives.

    It keeps them until another needs the store, so its calls do no work for each variable.
    """

    written: Sequence[Storage]
    only_read: Sequence[Storage]
    changing: list[Array] = field(default_factory=list)
    fixed: list[Array] = field(default_factory=list)


class Store:
    """Whoever uses it holds its lock."""

    def __init__(self, seed: int, device: Device | None) -> None:
        self.device, self.lock = device, fork_safe_lock()
        self.loan: Loan | None = None
        self._values: dict[Storage, Array] = {KEY: placed(random.PRNGKey(seed), device)}

    def lend(self, loan: Loan) -> None:
        loan.changing, loan.fixed = self.read(loan.written), self.read(loan.only_read)
        self.loan = loan
        for storage in loan.written:  # Its first call frees these.
            del self._values[storage]

    def read(self, storages: Iterable[Storage]) -> list[Array]:
        """What they hold. Each gets its initial value when it is first asked for."""
        if (loan := self.loan) is not None:
            self._values.update(zip(loan.written, loan.changing, strict=True))
            self.loan, loan.changing, loan.fixed = None, [], []
        return [self._values[x] if x in self._values else self._start(x) for x in storages]

    def _start(self, storage: Storage) -> Array:
        value, shape = storage.initial_value, storage.axes.lengths
        if value is None and storage.is_placeholder:
            cause = f"the placeholder {storage} is needed, but is not a parameter of the executor."
            raise ValueError(explain(cause, "list it after the outputs."))
        if callable(value):
            value = value(storage.axes)
        if isinstance(value, Tensor):
            # One with no axis in common, such as a bare constant, is matched by position.
            is_named = bool(value.axes & storage.axes)
            value = self._evaluate(broadcast(value, storage.axes, storage) if is_named else value)
        array = stored_as(storage, False if value is None else value)
        require_shape(storage, array.shape or shape)
        self._values[storage] = placed(jnp.broadcast_to(array, shape), self.device)
        return self._values[storage]

    def _evaluate(self, tensor: Tensor) -> Array:
        loan = needs_of([tensor], ())
        storages = [*loan.written, *loan.only_read]
        run = Evaluation(dict(zip(storages, self.read(storages), strict=True)))
        (value,) = run.results([tensor])
        self._values.update((storage, run.steps[storage].value) for storage in loan.written)
        return value


def needs_of(outputs: Sequence[Tensor], parameters: Sequence[Storage]) -> Loan:
    tensors = list(reachable(outputs))
    targets = [tensor.target for tensor in tensors if isinstance(tensor, Assignment)]
    variables = [storage for storage in parameters if not storage.is_placeholder]
    written = dict.fromkeys(targets + variables + [KEY] * (KEY in tensors))
    read = [x for x in tensors if isinstance(x, Storage) and x not in parameters]
    return Loan(list(written), [storage for storage in read if storage not in written])
