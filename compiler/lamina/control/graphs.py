"""Questions about graphs, and changes to them, that several control primitives need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from lamina.core.array import Array
from lamina.core.graph import Graph, Node, Variable, cached_on_graph, subgraphs, variables
from lamina.core.interpreter import Interpreter
from lamina.core.primitive import Mask, Operation
from lamina.core.staging import trace_closed
from lamina.transforms.call import Call


def union(*masks: Iterable[bool]) -> Mask:
    return tuple(map(any, zip(*masks, strict=True)))


def negated(mask: Iterable[bool]) -> Mask:
    return tuple(not flag for flag in mask)


def fixed_point(start: Sequence[bool], spread: Callable[[Mask], Sequence[bool]]) -> Mask:
    """The least mask that holds `start`, and to which `spread` adds nothing."""
    mask = tuple(start)
    while (wider := union(mask, spread(mask))) != mask:
        mask = wider
    return mask


def leaf_nodes(node: Node) -> Iterator[Node]:
    """The nodes, at any depth, that do the work of this one."""
    graphs = subgraphs(node.operation)
    if not graphs:
        yield node
    for graph in graphs:
        for inner in graph.nodes:
            yield from leaf_nodes(inner)


def reached(graph: Graph, sources: Iterable[Variable]) -> set[Variable]:
    """The sources, and the variables that may depend on them."""
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(variables(node.operands)):
            found.update(node.results)
    return found


class _Inliner(Interpreter):
    def apply(self, operation: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        if isinstance(operation, Call):
            return operation.graph(*operands)
        return self.parent.apply(operation, operands)


@cached_on_graph
def inlined(graph: Graph) -> Graph:
    """The graph with the nodes of its jitted calls in their place."""
    if not any(isinstance(node.operation, Call) for node in graph.nodes):
        return graph

    def flat(*arguments: Array) -> list[Array]:
        with _Inliner("calls are being inlined"):
            return graph(*arguments)

    return trace_closed(flat, graph.input_types)
