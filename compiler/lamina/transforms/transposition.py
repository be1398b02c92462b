"""Transposition: run a linear graph backwards, from cotangents of its outputs to its inputs'."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.core.array import Array
from lamina.core.graph import (
    Atom,
    Graph,
    Variable,
    cached_on_graph,
    chosen,
    merged,
    without_dead_nodes,
)
from lamina.core.primitive import Mask, Operand, Operation, Tangent
from lamina.core.source import replay
from lamina.core.staging import trace_closed
from lamina.core.types import ArrayType
from lamina.primitives.tangents import add_tangents, instantiate
from lamina.transforms.forward_mode import nonzero, present, with_zeros


def linear_mask(operands: Sequence[Operand]) -> Mask:
    return tuple(isinstance(operand, ArrayType) for operand in operands)


def known_operands(operands: Sequence[Operand]) -> list[Array]:
    return [operand for operand in operands if not isinstance(operand, ArrayType)]


class Accumulating(Operation):
    """An operation whose transpose adds to the cotangents that its operands have so far.

    A loop that reads a few elements of an array then changes a few elements of the array's
    cotangent, in place of making a whole one to be added.
    """

    def transpose_onto(
        self, totals: Sequence[Tangent], cotangents: Sequence[Tangent], operands: Sequence[Operand]
    ) -> Sequence[Tangent]:
        """For each operand, its total plus its cotangent."""
        raise NotImplementedError

    def transpose_all(
        self, cotangents: Sequence[Tangent], operands: Sequence[Operand]
    ) -> Sequence[Tangent]:
        return self.transpose_onto([None] * len(operands), cotangents, operands)


def pull_back(
    graph: Graph,
    operands: Sequence[Operand],
    cotangents: Sequence[Tangent],
    starts: Sequence[Tangent] = (),
) -> list[Tangent]:
    """A cotangent for each input, added to its start if it has one.

    The graph is linear in the inputs given as just a type.
    """
    pairs = zip(graph.inputs, operands, strict=True)
    known = {variable: x for variable, x in pairs if not isinstance(x, ArrayType)}
    totals: dict[Variable, Tangent] = dict(zip(graph.inputs, starts, strict=False))

    def read(atom: Atom) -> Operand:
        return known.get(atom, atom.type) if isinstance(atom, Variable) else atom

    def accumulate(atoms: Sequence[Atom], shares: Sequence[Tangent]) -> None:
        for atom, share in zip(atoms, shares, strict=False):
            if share is not None and isinstance(atom, Variable) and atom not in known:
                totals[atom] = add_tangents(totals.get(atom), share)

    outer_location = replay.location
    try:
        linear_nodes = []
        for node in graph.nodes:
            arguments = list(map(read, node.operands))
            values = known_operands(arguments)
            if len(values) < len(arguments):
                linear_nodes.append((node, arguments))
            else:
                replay.location = node.location
                known.update(zip(node.results, node.operation.bind(values), strict=True))
        accumulate(graph.outputs, cotangents)
        for node, arguments in reversed(linear_nodes):
            incoming = [totals.pop(result, None) for result in node.results]
            if not present(incoming):
                continue
            replay.location, operation = node.location, node.operation
            if isinstance(operation, Accumulating):
                held = [
                    totals.pop(x, None) if isinstance(x, Variable) else None for x in node.operands
                ]
                accumulate(node.operands, operation.transpose_onto(held, incoming, arguments))
            else:
                accumulate(node.operands, operation.transpose_all(incoming, arguments))
    finally:
        replay.location = outer_location
    return [totals.get(variable) for variable in graph.inputs]


@cached_on_graph
def transpose_graph(
    graph: Graph, linear: Mask, outputs: Mask, force: Mask | None = None, started: Mask = ()
) -> tuple[Graph, Mask]:
    """The graph `(*other inputs, *cotangents, *starts) -> cotangents of the linear inputs`.

    It takes a cotangent for each output marked in `outputs`, and a start for each input marked in
    `started`. It gives those that are not zero or whose input is marked in `force`; the mask, over
    all inputs, says which.
    """
    count, started = linear.count(False), started or (False,) * len(linear)
    inputs: Mask = ()

    def transposed(*arguments: Array) -> list[Array]:
        nonlocal inputs
        unknowns: list[Operand] = [*chosen(graph.input_types, linear)]
        operands = merged(linear, unknowns, arguments[:count])
        given = with_zeros(outputs + started, arguments[count:])
        cotangents = pull_back(graph, operands, given[: len(outputs)], given[len(outputs) :])
        for index, forced in enumerate(force or ()):
            if forced:
                cotangents[index] = instantiate(cotangents[index], graph.inputs[index].type)
        inputs = nonzero(cotangents)
        return present(cotangents)

    types = chosen(graph.input_types, linear, False) + chosen(graph.output_types, outputs)
    types += chosen(graph.input_types, started)
    return without_dead_nodes(trace_closed(transposed, types)), inputs
