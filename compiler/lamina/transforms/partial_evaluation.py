"""Partial evaluation: run what is known now, and record the rest for later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from lamina.core.array import Array
from lamina.core.graph import (
    Atom,
    Graph,
    Variable,
    cached_on_graph,
    chosen,
    merged,
    prune,
    variables,
    without_dead_nodes,
)
from lamina.core.primitive import Mask, Operation
from lamina.core.staging import StagedTracer, Stager, trace_closed

Item = TypeVar("Item")


class Splitter(Stager):
    """Records only the primitives that depend on its own inputs, which are the unknowns."""

    symbolic = False

    def is_unknown(self, array: Array) -> bool:
        return isinstance(array, StagedTracer) and array.interpreter is self

    def apply(self, operation: Operation, operands: Sequence[Array]) -> Sequence[Array]:
        unknown = tuple(map(self.is_unknown, operands))
        if True not in unknown:
            return self.parent.apply(operation, operands)
        return self.in_parent(operation.split, operands, unknown, self.record)

    def finish(self, results: Sequence[Array]) -> tuple[Graph, list[Array]]:
        """The recorded graph without its dead nodes, and the residuals that it takes first."""
        graph, residuals = super().finish(results)
        graph, kept = prune(graph, None, (False,) * len(residuals) + (True,) * len(self.inputs))
        return graph, chosen(residuals, kept[: len(residuals)])


class Split(NamedTuple):
    """A graph in two parts. The residuals are what the second needs from the first."""

    known: Graph  # (*known inputs) -> (*known outputs, *computed residuals)
    unknown: Graph  # (*forwarded residuals, *computed residuals, *unknown inputs) -> the rest
    unknown_outputs: Mask
    forwarded: tuple[int, ...]  # The places, among known inputs, of those that are residuals.

    @property
    def known_output_count(self) -> int:
        return self.unknown_outputs.count(False)

    def divide(
        self, inputs: Sequence[Item], outputs: Sequence[Item]
    ) -> tuple[list[Item], list[Item]]:
        """From what `known` took and gave: the known outputs, and the residuals."""
        count = self.known_output_count
        return [*outputs[:count]], [*(inputs[place] for place in self.forwarded), *outputs[count:]]


@cached_on_graph
def split_graph(graph: Graph, unknown: Mask, force: Mask | None = None) -> Split:
    """Split off all that needs only the known inputs. Outputs marked in `force` go to the rest."""
    forced = force or (False,) * len(graph.outputs)
    later, unknown_outputs = graph, forced

    def known_part(*known: Array) -> list[Array]:
        nonlocal later, unknown_outputs
        with Splitter("a graph is being split") as splitter:
            unknowns = [splitter.new_input(type) for type in chosen(graph.input_types, unknown)]
            results = graph(*merged(unknown, unknowns, known))
        pairs = zip(results, forced, strict=True)
        unknown_outputs = tuple(flag or splitter.is_unknown(result) for result, flag in pairs)
        later, residuals = splitter.finish(chosen(results, unknown_outputs))
        return chosen(results, unknown_outputs, False) + residuals

    first = trace_closed(known_part, chosen(graph.input_types, unknown, False))
    count = unknown_outputs.count(False)
    rebuild = _views_of_residuals(first, first.outputs[count:])
    places = {variable: place for place, variable in enumerate(first.inputs)}
    forwarded = tuple(places[variable] for variable in rebuild.inputs if variable in places)
    outputs = [*first.outputs[:count], *rebuild.inputs[len(forwarded) :]]

    def unknown_part(*arguments: Array) -> list[Array]:
        saved = len(rebuild.inputs)
        return later(*rebuild(*arguments[:saved]), *arguments[saved:])

    return Split(
        without_dead_nodes(Graph(first.inputs, first.nodes, outputs)),
        trace_closed(unknown_part, rebuild.input_types + chosen(graph.input_types, unknown)),
        unknown_outputs,
        forwarded,
    )


def _views_of_residuals(known: Graph, residuals: Sequence[Atom]) -> Graph:
    """The graph that makes `residuals` from what is worth saving: never a broadcast, say.

    Its inputs are variables of `known`, with those that are inputs there coming first.
    """
    saved: dict[Variable, None] = dict.fromkeys(variables(residuals))
    views = []
    for node in reversed(known.nodes):
        if node.operation.is_view and node.results[0] in saved:
            del saved[node.results[0]]
            saved.update(dict.fromkeys(variables(node.operands)))
            views.append(node)
    inputs = set(known.inputs)
    return Graph(sorted(saved, key=lambda variable: variable not in inputs), views[::-1], residuals)
