import numpy as np
from numpy.testing import assert_array_equal

import lamina.numpy as jnp
from lamina import grad, jit, vmap

X = np.arange(6.0).reshape(2, 3)


def test_axes_are_tree_prefixes():
    def function(inputs, label, *, offset):
        return {label: inputs["x"] * inputs["gain"] + offset}, inputs["gain"]

    mapped = vmap(function, ({"x": 1, "gain": None}, None), out_axes=(-1, None))
    result, gain = mapped({"x": X, "gain": 2.0}, "name", offset=np.arange(3))
    assert_array_equal(result["name"], 2 * X + np.arange(3))
    assert gain == 2


def test_a_result_that_all_lanes_share_is_repeated():
    assert vmap(lambda: 7, axis_size=2)().tolist() == [7, 7]
    assert vmap(jit(lambda x: jnp.ones(2)), out_axes=1)(np.ones(3)).shape == (2, 3)


def test_nested_maps_close_over_each_other():
    assert_array_equal(vmap(lambda x: vmap(lambda y: x - y)(X[1]))(X[0]), X[0][:, None] - X[1])


def test_an_empty_batch():
    assert vmap(grad(lambda x: x @ x))(np.ones((0, 3))).shape == (0, 3)


def test_gradients_for_each_example():
    gradients = jit(vmap(grad(lambda w, x: (w @ x) ** 2), (None, 0)))(np.ones(3), X)
    assert_array_equal(gradients, 2 * X.sum(1, keepdims=True) * X)
