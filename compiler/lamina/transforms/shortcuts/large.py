"""One primitive on large arrays, outside `jit`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from lamina.core.array import Array, Buffer, ConcreteArray
from lamina.core.conversion import without_repeats
from lamina.core.graph import subgraphs
from lamina.core.primitive import Operation
from lamina.core.staging import trace_closed
from lamina.core.trees import flatten
from lamina.core.types import ArrayType
from lamina.primitives import shapes
from lamina.transforms.call import jit_is_disabled
from lamina.transforms.shortcuts.calls import is_due, known, learn
from lamina.transforms.shortcuts.forms import chosen_form
from lamina.transforms.shortcuts.routine import Routine
from lamina_dialects.table import Effect

CALLS_BEFORE_RECORDING = 3

_HOMES = "lamina.primitives", "lamina.transforms.shortcuts"


def evaluate(
    operation: Operation, types: Sequence[ArrayType], *buffers: Buffer
) -> Sequence[Buffer]:
    """As `operation.evaluate_all`."""
    if operation.is_view or operation.effect is not Effect.PURE or jit_is_disabled():
        return operation.evaluate_all(*buffers)
    operation = chosen_form(operation, types)
    if not _is_self_contained(operation):
        return operation.evaluate_all(*buffers)
    key = operation, *types, *[buffer.strides for buffer in buffers]
    if routine := known.get(key):
        with contextlib.suppress(ValueError):  # A rare case, which compiled code leaves to NumPy.
            return [result.buffer for result in routine.run(*map(_distinct, buffers))]
    results = operation.evaluate_all(*buffers)
    if not routine and is_due(key, CALLS_BEFORE_RECORDING):
        learn(key, _routine(operation, list(map(_distinct, buffers)), types))
    return results


def _is_self_contained(operation: Operation) -> bool:
    """Whether it can be a key: it holds no graph or function of the user's."""
    return type(operation).__module__.startswith(_HOMES) and not subgraphs(operation)


def _distinct(buffer: Buffer) -> ConcreteArray:
    """A broadcast is compiled with the op, and so is never written out."""
    buffer = without_repeats(buffer) if 0 in buffer.strides else buffer
    return ConcreteArray(buffer, ArrayType(buffer.shape, buffer.dtype))


def _routine(operation: Operation, given: Sequence[Array], types: Sequence[ArrayType]) -> Routine:
    def apply(*arrays: Array) -> Sequence[Array]:
        pairs = zip(arrays, types, strict=True)
        return operation.bind([shapes.broadcast_to(x, type.shape) for x, type in pairs])

    graph = trace_closed(apply, [array.type for array in given])
    return Routine(graph, flatten([0] * len(graph.outputs))[1], operation.name, is_part=True)
