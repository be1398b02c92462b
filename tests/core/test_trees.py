import collections
import dataclasses
import operator

import pytest

import lamina
from lamina import tree, tree_util

Point = collections.namedtuple("Point", "x y")


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: float
    power: int = dataclasses.field(metadata={"static": True})


@tree_util.register_pytree_node_class
class Box:
    def __init__(self, content):
        self.content = content

    def tree_flatten(self):
        return (self.content,), None

    @classmethod
    def tree_unflatten(cls, data, children):
        return cls(*children)


def test_dicts_are_sorted_and_none_is_empty():
    leaves, structure = tree.flatten({"b": 1, "a": (None, [2, 3])})
    assert leaves == [2, 3, 1]
    assert tree.unflatten(structure, "xyz") == {"a": (None, ["x", "y"]), "b": "z"}
    assert structure == tree.structure({"a": (None, [0, 0]), "b": 0})


def test_dicts_are_rebuilt_in_key_order():
    given = {"b": 1, "a": Box({"d": 2, "c": 3})}
    for rebuilt in (tree.map(abs, given), lamina.jit(lambda x: x)(given)):
        assert (list(rebuilt), list(rebuilt["a"].content)) == (["a", "b"], ["c", "d"])
    assert tree.structure(given) == tree.structure(rebuilt)


def test_map_reduce_and_transpose():
    assert tree.map(operator.add, Point(1, [2]), Point(10, [20])) == Point(11, [22])
    assert tree.map(len, [(1, 2), ()], is_leaf=lambda node: type(node) is tuple) == [2, 0]
    assert tree.reduce(operator.add, [1, (2, 3)], 10) == 16
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert tree.transpose(tree.structure([0, 0]), None, rows) == {"a": [1, 3], "b": [2, 4]}
    with pytest.raises(ValueError, match="mismatch"):
        tree.map(operator.add, [1, 2], [1])


def test_key_paths():
    paths = tree.leaves_with_path({"net": [Layer(1.0, 2), Point(0, Box(1))]})
    assert [tree_util.keystr(path) for path, _ in paths] == [
        "['net'][0].weight",
        "['net'][1].x",
        "['net'][1].y[<flat index 0>]",
    ]
    assert tree.map_with_path(lambda path, x: path[0].key * x, {"a": 2}) == {"a": "aa"}


def test_registered_nodes_pass_through_transformations():
    slope = lamina.jit(lamina.grad(lambda box: box.content.weight**box.content.power))
    assert slope(Box(Layer(2.0, 3))).content == Layer(12.0, 3)
    assert slope(Box(Layer(2.0, 2))).content == Layer(4.0, 2)


def test_a_partial_is_a_tree_of_its_arguments():
    call = lamina.jit(lambda function, x: function(x))
    assert call(tree_util.Partial(operator.sub, 5.0), 2.0) == 3
