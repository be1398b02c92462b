"""The interpreter that records primitives in a graph instead of running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lamina.core import limits
from lamina.core.array import Array, ConcreteArray, RemoteArray
from lamina.core.graph import Atom, Graph, Node, Variable, variables
from lamina.core.interpreter import EVALUATOR, Interpreter, Tracer
from lamina.core.primitive import Operation
from lamina.core.source import quote, user_location
from lamina.core.types import ArrayType


class StagedTracer(Tracer):
    __slots__ = ("variable",)

    interpreter: Stager

    def __init__(self, interpreter: Stager, variable: Variable) -> None:
        self.interpreter = interpreter
        self.variable = variable
        self.type = variable.type

    def origin(self) -> str:
        return self.interpreter.origin(self.variable)


class Stager(Interpreter):
    """Records every primitive, even one on constants, so that `zeros(n)` stays a single op."""

    symbolic = True
    captures_remote = True

    def __init__(self, activity: str, input_names: Callable[[], Sequence[str]] = tuple) -> None:
        super().__init__(activity)
        self.input_names = input_names  # Called only to explain an error.
        self.inputs: list[Variable] = []
        self.nodes: list[Node] = []
        self.captures: dict[int, tuple[Array, Variable]] = {}

    def new_input(self, type: ArrayType) -> Array:
        self.inputs.append(Variable(type))
        return StagedTracer(self, self.inputs[-1])

    def capture(self, array: Array) -> Variable:
        """The extra input that stands for a tracer of another interpreter, or a remote array."""
        return self.captures.setdefault(id(array), (array, Variable(array.type)))[1]

    def atom(self, array: Array) -> Atom:
        if isinstance(array, StagedTracer) and array.interpreter is self:
            return array.variable
        if isinstance(array, RemoteArray) and self.captures_remote:
            return self.capture(array)  # As an input it is not copied, and it places the program.
        if isinstance(array, ConcreteArray):
            # Its own copy of the handle, in case the user later donates theirs.
            return ConcreteArray(array.buffer, array.type)
        assert isinstance(array, Tracer)
        if array.interpreter.finished and not self._was_given(array):
            raise array.escaped()
        return self.capture(array)

    def _was_given(self, tracer: Tracer) -> bool:
        level: Interpreter = self
        while level is not EVALUATOR:
            if isinstance(level, Stager) and id(tracer) in level.captures:
                return True
            level = level.parent
        return False

    def record(self, operation: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        if len(self.nodes) >= limits.MOST_OPS:
            raise limits.too_many_ops()
        types = [operand.type for operand in operands]  # First, as typed keys refuse here.
        atoms = list(map(self.atom, operands))
        results = list(map(Variable, operation.result_types(*types)))
        self.nodes.append(Node(operation, atoms, results, user_location()))
        return [StagedTracer(self, result) for result in results]

    def apply(self, operation: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        return self.record(operation, operands)

    def finish(self, results: Sequence[Array]) -> tuple[Graph, list[Array]]:
        """The graph, and the captured tracers, which it takes before its other inputs."""
        outputs = list(map(self.atom, results))
        captures = self.captures.values()
        inputs = [variable for _, variable in captures] + self.inputs
        return Graph(inputs, self.nodes, outputs), [array for array, _ in captures]

    def origin(self, variable: Variable) -> str:
        sources, made_at = {variable}, None
        for node in reversed(self.nodes):
            if not sources.isdisjoint(node.results):
                sources.update(variables(node.operands))
                made_at = made_at or node.location
        named = zip(self.inputs, self.input_names(), strict=False)
        arguments = ", ".join(f"`{name}`" for source, name in named if source in sources)
        reason = f"depends on the argument {arguments}, so has" if arguments else "has"
        place = (
            f" (it was made at {quote(made_at)})" if made_at and made_at != user_location() else ""
        )
        return f"{reason} no value while {self.activity}{place}"


def trace(
    function: Callable[..., Sequence[Array]],
    types: Sequence[ArrayType],
    activity: str = "a function is being traced",
    input_names: Callable[[], Sequence[str]] = tuple,
    captured: Sequence[Array] = (),
) -> tuple[Graph, list[Array]]:
    """The graph of a function from arrays to arrays, and the tracers that it closes over.

    The graph takes those tracers first, then one input for each of `types`. They start with
    `captured`, which the function may use even if their own transformation has ended.
    """
    with Stager(activity, input_names) as stager:
        for tracer in captured:
            stager.capture(tracer)
        return stager.finish(function(*map(stager.new_input, types)))


def trace_closed(function: Callable[..., Sequence[Array]], types: Sequence[ArrayType]) -> Graph:
    """The graph of a function that closes over no tracer, such as one that replays a graph."""
    with Stager("a function is being traced") as stager:
        stager.captures_remote = False
        graph, captured = stager.finish(function(*map(stager.new_input, types)))
    for tracer in captured:
        assert isinstance(tracer, Tracer)
        raise tracer.escaped()
    return graph
