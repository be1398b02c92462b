import numpy as np
import pytest
from scipy.special import expit, softmax

from lamina import graph as ng

RNG = np.random.default_rng(0)
F, N = ng.make_axis(64, "F"), ng.make_axis(4, "N")
INPUT = ng.placeholder([F, N])
VALUES = RNG.uniform(size=(64, 4)).astype(np.float32)


def executor(outputs, *parameters, **options):
    return ng.ExecutorFactory(**options).executor(outputs, *parameters)


def test_a_linear_layer_of_zeros():
    layer = ng.Linear(nout=3, init=ng.UniformInit(0.0, 0.0))
    np.testing.assert_array_equal(executor(layer(INPUT), INPUT)(VALUES), np.zeros((3, 4)))


def test_a_linear_layer_of_ones_sums_all_of_a_samples_axes():
    x = ng.placeholder([ng.make_axis(2), N, ng.make_axis(5)])
    layer = ng.Linear(nout=3, init=ng.UniformInit(1.0, 1.0))
    out = layer(x)
    values, weights = executor([out, layer.W], x)(np.ones(x.axes.lengths))
    np.testing.assert_array_equal(values, np.full(out.axes.lengths, 10))
    assert values.shape == (3, 4) and weights.shape == (3, 2, 5)


def test_a_layer_shares_its_variables_between_uses():
    linear, bias = ng.Linear(ng.GaussianInit(), 3), ng.Bias(ng.ConstantInit(2))
    outputs = [bias(linear(INPUT)), bias(linear(-INPUT)), linear.W]
    plus, minus, weights = executor(outputs, INPUT)(VALUES)
    np.testing.assert_allclose([plus - 2, 2 - minus], [weights @ VALUES] * 2, atol=1e-6)
    with pytest.raises(ValueError, match="`Linear` needs axis `F`"):
        linear(ng.placeholder([N]))
    with pytest.raises(ValueError, match="also has"):
        linear(ng.placeholder([F, ng.make_axis(2)]))


@pytest.mark.parametrize("keep", [0.0, 0.25, 1.0])
def test_dropout_draws_a_mask_for_each_call(keep):
    layer = ng.Dropout(keep=keep)
    out = layer(INPUT)
    call, masks = executor([out, layer.mask, ng.deriv(out, INPUT)], INPUT), []
    for _ in range(100):
        dropped, mask, slope = call(VALUES)
        np.testing.assert_array_equal(dropped, VALUES * mask[:, None])
        np.testing.assert_array_equal(slope, np.tile(mask[:, None], 4))
        masks.append(mask)
    assert abs(np.mean(masks) - keep) < 0.03  # Five standard errors.
    assert len(np.unique(masks, axis=0)) == (100 if keep == 0.25 else 1)


def test_dropout_scales_at_inference():
    with ng.Layer.inference_mode_on():
        out = ng.Dropout(keep=0.25)(INPUT)
    np.testing.assert_array_equal(executor(out, INPUT)(VALUES), VALUES / 4)
    with pytest.raises(ValueError, match="probability"):
        ng.Dropout(keep=2)


@pytest.mark.parametrize(
    ("init", "mean", "variance"),
    [
        (ng.UniformInit(1, 4), 2.5, 0.75),
        (ng.GaussianInit(1, 3), 1, 9),
        (ng.XavierInit(), 0, 1 / 64),
        (ng.GlorotInit(), 0, 2 / 564),
        (ng.KaimingInit(), 0, 2 / 64),
    ],
)
def test_initializers(init, mean, variance):
    variables = [ng.variable([ng.make_axis(500), F], initial_value=init) for _ in range(2)]
    first, second = executor(variables)()
    # Each bound is about five standard errors.
    assert abs(first.mean() - mean) < 0.03 * variance**0.5
    assert abs(first.var() / variance - 1) < 0.04
    assert (first != second).any()
    np.testing.assert_array_equal(executor(variables)()[0], first)
    assert (executor(variables, seed=1)()[0] != first).any()


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        (ng.Identity(), lambda x: x),
        (ng.Rectlin(), lambda x: np.maximum(x, 0)),
        (ng.Rectlin(slope=0.2), lambda x: np.maximum(x, 0.2 * x)),
        (ng.Rectlinclip(cutoff=1), lambda x: np.clip(x, 0, 1)),
        (ng.Explin(alpha=2), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        (ng.Tanh(), np.tanh),
        (ng.Logistic(), expit),
        (ng.Softmax(), lambda x: softmax(x, 0)),
    ],
)
def test_activations_and_the_diagonals_of_their_jacobians(activation, function):
    values = np.array([[-2, 0.5], [3, -0.25], [0.75, 1.5]])
    x = ng.placeholder([ng.make_axis(), ng.make_axis(name="N")])
    x.axes.set_shape(values.shape)
    steps = 1e-6 * np.eye(6).reshape(6, 3, 2)
    slopes = [(function(values + step) - function(values - step)).ravel() / 2e-6 for step in steps]
    with ng.ExecutorFactory() as factory:
        result = factory.executor(activation(x), x)(values)
        jacobian = factory.derivative(activation(x), x)(values)
    np.testing.assert_allclose(result, function(values), atol=1e-6)  # Roundings in float32.
    np.testing.assert_allclose(jacobian.ravel()[::7], np.diagonal(slopes), atol=1e-6)
