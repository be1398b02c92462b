"""One call of a graph: the order in which its tensors are evaluated, and what they leave behind.

Nothing here recurses, so a graph may be of any depth.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lamina import random
from lamina.core.array import Array
from lamina.graph.state import KEY, Sequential, Storage
from lamina.graph.tensor import Tensor, reachable


@dataclass(frozen=True, eq=False)
class Step:
    """A value, and how to make it again. One that was read from a `storage` has no inputs."""

    value: Any
    number: int
    inputs: Sequence[Step] = ()
    function: Callable[..., Any] | None = None
    storage: Storage | None = None


class Evaluation:
    """Applies array functions in the order of a call. Under `jit`, that traces the call."""

    def __init__(self, stored: Mapping[Storage, Array]) -> None:
        self.count = 0
        self.steps: dict[Hashable, Step] = {}  # By tensor. For a storage, its latest value.
        for storage, value in stored.items():
            self.write(storage, value)

    def apply(self, function: Callable[..., Any], inputs: Sequence[Step]) -> Step:
        self.count += 1
        return Step(function(*(step.value for step in inputs)), self.count, inputs, function)

    def write(self, storage: Storage, value: Array) -> Step:
        self.count += 1
        step = self.steps[storage] = Step(value, self.count, storage=storage)
        return step

    def draw_key(self) -> Array:
        following, key = random.split(self.steps[KEY].value)
        self.write(KEY, following)
        return key  # type: ignore[no-any-return]

    def results(self, outputs: Sequence[Tensor]) -> list[Array]:
        """Evaluate the outputs in order, but leave to a `sequential` those that it needs."""
        sequences = (tensor for tensor in reachable(outputs) if isinstance(tensor, Sequential))
        placed = set(reachable(item for sequence in sequences for item in sequence.operands))
        for output in outputs:
            if output not in placed:
                self._evaluate(output)
        return [self.steps[output].value for output in outputs]

    def _evaluate(self, root: Tensor) -> None:
        steps, pending = self.steps, [(root, iter(root.operands))]
        while pending:
            tensor, operands = pending[-1]
            if (operand := next((x for x in operands if x not in steps), None)) is not None:
                pending.append((operand, iter(operand.operands)))
                continue
            pending.pop()
            if tensor not in steps:
                steps[tensor] = tensor.evaluate(self, [steps[x] for x in tensor.operands])
