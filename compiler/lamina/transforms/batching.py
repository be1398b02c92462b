"""Batching: run a function once for many lanes.

A batch axis is always the first. That keeps every rule short, and costs nothing in compiled code,
where a transpose is only index arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

from lamina.core.array import Array
from lamina.core.graph import Graph, cached_on_graph
from lamina.core.interpreter import Interpreter, Tracer
from lamina.core.primitive import Mask, Operation
from lamina.core.staging import trace_closed
from lamina.primitives.shapes import with_batch_axis


class Lanes(Tracer):
    """A value that differs from lane to lane. One that does not is left as it is."""

    __slots__ = ("stacked",)

    def __init__(self, interpreter: Batcher, stacked: Array) -> None:
        self.interpreter = interpreter
        self.stacked = stacked
        self.type = stacked.type.with_shape(stacked.shape[1:])

    def origin(self) -> str:
        return f"differs from lane to lane while {self.interpreter.activity}"


class Batcher(Interpreter):
    symbolic = True

    def __init__(self, size: int, activity: str = "vmap is mapping a function") -> None:
        super().__init__(activity)
        self.size = size

    def wrap(self, arrays: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
        return [Lanes(self, x) if flag else x for x, flag in zip(arrays, batched, strict=True)]

    def unwrap(self, arrays: Sequence[Array]) -> tuple[list[Array], Mask]:
        values, batched = list(arrays), [False] * len(arrays)
        for index, array in enumerate(arrays):
            if isinstance(array, Lanes) and array.interpreter is self:
                values[index], batched[index] = array.stacked, True
        return values, tuple(batched)

    def stack(self, array: Array) -> Array:
        """The array for every lane, whether or not it differs between them."""
        (value,), (batched,) = self.unwrap([array])
        return with_batch_axis(value, batched, self.size)

    def apply(self, operation: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        values, batched = self.unwrap(operands)
        if True not in batched:
            return self.parent.apply(operation, operands)
        # Checked for one lane first, so that an error shows the shapes that the user sees.
        operation.result_types(*[operand.type for operand in operands])
        return self.wrap(*self.in_parent(operation.batch_all, values, batched, self.size))


@cached_on_graph
def batch_graph(
    graph: Graph, batched: Mask, size: int, force: Mask | None = None
) -> tuple[Graph, Mask]:
    """The graph for `size` lanes of the inputs marked in `batched`, and its batched outputs.

    Outputs marked in `force` are batched even if all lanes agree.
    """
    forced = force or (False,) * len(graph.outputs)
    outputs: Mask = ()

    def for_all_lanes(*arguments: Array) -> list[Array]:
        nonlocal outputs
        with Batcher(size) as batcher:
            results = graph(*batcher.wrap(arguments, batched))
        values, differ = batcher.unwrap(results)
        outputs = tuple(map(max, differ, forced))
        return [
            batcher.stack(result) if flag else value
            for result, value, flag in zip(results, values, outputs, strict=True)
        ]

    pairs = zip(graph.input_types, batched, strict=True)
    types = [type.with_shape((size, *type.shape)) if flag else type for type, flag in pairs]
    return trace_closed(for_all_lanes, types), outputs
