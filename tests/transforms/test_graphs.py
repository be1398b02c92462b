"""The graph-to-graph forms of the transformations, on which operations with bodies are built."""

import numpy as np

import lamina.numpy as jnp
from lamina import device_put, jit
from lamina.core.graph import prune
from lamina.transforms.batching import batch_graph
from lamina.transforms.forward_mode import jvp_graph
from lamina.transforms.partial_evaluation import split_graph
from lamina.transforms.transposition import transpose_graph


def graph_of(function, *arguments):
    return jit(function).lower(*arguments).traced.graph


def names(graph):
    return [node.operation.name for node in graph.nodes]


def run(graph, *arguments):
    return [result.tolist() for result in graph(*map(device_put, arguments))]


def test_zero_tangents_are_left_out_unless_forced():
    graph = graph_of(lambda x, y: (3 * x, 5 * y), 1.0, 1.0)
    derivative, outputs = jvp_graph(graph, (True, False))
    assert (outputs, run(derivative, 1.0, 1.0, 2.0)) == ((True, False), [3, 5, 6])
    assert jvp_graph(graph, (True, False))[0] is derivative
    derivative, outputs = jvp_graph(graph, (True, False), (True, True))
    assert (outputs, run(derivative, 1.0, 1.0, 2.0)) == ((True, True), [3, 5, 6, 0])


def test_a_split_saves_neither_inputs_nor_broadcasts():
    def function(row, scale, matrix):
        return jnp.exp(row) * matrix * scale, -scale

    parts = split_graph(graph_of(function, np.ones(3), 1.0, np.ones((2, 3))), (False, False, True))
    assert (parts.unknown_outputs, parts.forwarded) == ((True, False), (1,))
    assert [type.shape for type in parts.known.output_types] == [(), (3,)]
    assert run(parts.unknown, 2.0, np.arange(3.0), np.ones((2, 3))) == [[[0, 2, 4]] * 2]


def test_a_check_stays_on_the_known_side_once():
    graph, _ = jvp_graph(graph_of(lambda x, i: x[i], np.ones(3), 0), (True, False))
    parts = split_graph(graph, (False, False, True))
    assert (names(parts.known).count("check"), names(parts.unknown).count("check")) == (1, 0)
    assert "check" in names(prune(parts.known, (False,) * len(parts.known.outputs))[0])


def test_transposition_evaluates_the_known_part_first():
    graph = graph_of(lambda gain, x, y: (gain**2 * x, y), 1.0, 1.0, 1.0)
    transposed, inputs = transpose_graph(graph, (False, True, True), (True, False))
    assert (inputs, run(transposed, 3.0, 2.0)) == ((False, True, False), [18])


def test_only_what_differs_by_lane_is_batched():
    graph = graph_of(lambda x, y: (x + y, -y), 1, 1)
    batched, outputs = batch_graph(graph, (True, False), 2)
    assert (outputs, run(batched, np.arange(2), 5)) == ((True, False), [[5, 6], -5])


def test_pruning_reaches_into_calls():
    inner = jit(lambda x, y: (jnp.sin(x), jnp.cos(y)))
    pruned, inputs = prune(graph_of(lambda x, y: inner(x, y)[1], 1.0, 1.0))
    assert inputs == (False, True)
    assert names(pruned.nodes[0].operation.graph) == ["cos"]
