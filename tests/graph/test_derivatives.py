import numpy as np
import pytest
from scipy.special import expit

from lamina import graph as ng

RNG = np.random.default_rng(0)
A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")
VALUES = RNG.uniform(size=(2, 3))


@pytest.fixture
def factory():
    return ng.ExecutorFactory()


@pytest.mark.parametrize("pos", range(3))
def test_the_jacobian_of_a_stack_symbolic_and_numeric(factory, pos):
    values, axis = RNG.uniform(size=(3, 2, 3)), ng.make_axis(3)
    parts = [ng.placeholder([A, B], initial_value=value) for value in values]
    stacked = ng.stack(parts, axis, pos)
    np.testing.assert_array_equal(factory.executor(stacked)(), np.stack(np.float32(values), pos))
    for place in range(3):
        (x, *others), given = np.roll(parts, -place), np.roll(values, -place, 0)
        expected = np.zeros((3, 2, 3, 2, 3))
        expected[place] = np.eye(6).reshape(2, 3, 2, 3)
        expected = np.moveaxis(expected, 0, pos)
        np.testing.assert_array_equal(factory.derivative(stacked, x, *others)(*given), expected)
        numeric = factory.numeric_derivative(stacked, x, 1e-3, *others)(*given)
        np.testing.assert_allclose(numeric, expected, atol=1e-6)  # The step is rounded to float32.


def test_the_jacobian_of_slices_has_the_results_axes_first(factory):
    x = ng.placeholder([A, B])
    jacobian = factory.derivative(x[0, :] + 2 * x[1, :], x)(VALUES)
    np.testing.assert_array_equal(jacobian, np.stack([np.eye(3), 2 * np.eye(3)], 1))


def test_the_derivative_of_one_element(factory):
    x = ng.persistent_tensor([A, B], initial_value=VALUES)
    for index in np.ndindex(2, 3):
        expected = np.zeros((2, 3))
        expected[index] = 1
        slope = factory.executor(ng.deriv(ng.tensor_slice(x, index), x))()
        np.testing.assert_array_equal(slope, expected)


@pytest.mark.parametrize("pos", range(2))
def test_error_weighs_the_derivative_of_a_concatenation(factory, pos):
    parts = [ng.variable([A, B], initial_value=np.full((2, 3), n)) for n in range(3)]
    joined = ng.concat_along_axis(parts, parts[0].axes[pos])
    weights = np.arange(18).reshape(joined.axes.lengths)
    slope = ng.deriv(joined, parts[1], error=ng.constant(weights, axes=joined.axes))
    value, slope = factory.executor([joined, slope])()
    np.testing.assert_array_equal(
        value, np.concatenate([np.full((2, 3), n) for n in range(3)], pos)
    )
    np.testing.assert_array_equal(slope, np.split(weights, 3, pos)[1])


def test_changes_of_axes_that_change_nothing(factory):
    axes = ng.make_axes([ng.make_axis(3), ng.make_axis(1)])
    renamed = [ng.make_axis(length=axis.length) for axis in axes]
    w = ng.variable(axes, initial_value=np.ones((3, 1)))
    left, right = (ng.tensor_slice(ng.broadcast(w, axes), [slice(None)] * 2) for _ in range(2))
    doubled = ng.cast_axes(ng.add(left, ng.cast_axes(right, axes)), renamed)
    doubled = ng.axes_with_order(doubled, renamed[::-1])
    cost = ng.sum(doubled, reduction_axes=doubled.axes)
    assert factory.executor(cost)() == 6
    assert factory.executor(ng.deriv(cost, w))().tolist() == [[2]] * 3


@pytest.mark.parametrize("backend", [None, "simulated"])
def test_logistic_regression(backend):
    features, labels, weights = RNG.normal(size=(3, 2)), np.array([1, 0]), np.zeros(3)
    x, y, rate = ng.placeholder((B, A)), ng.placeholder([A]), ng.placeholder(())
    w = ng.variable([B], initial_value=weights)
    p = ng.sigmoid(ng.dot(w, x))
    loss = -ng.sum(ng.log(p) * y + ng.log(1 - p) * (1 - y), reduction_axes=[A])
    slope = ng.deriv(loss, w)
    update = ng.sequential([ng.assign(w, w - rate * slope), w])
    step = ng.ExecutorFactory(backend=backend).executor([slope, loss, update], x, y, rate)
    for _ in range(10):
        chance = expit(weights @ features)
        gradient = features @ (chance - labels)
        weights = weights - 0.1 * gradient
        expected = gradient, -np.log(np.where(labels, chance, 1 - chance)).sum(), weights
        for actual, wanted in zip(step(features, labels, 0.1), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5)  # Ten steps in float32.


def test_second_derivatives_intermediates_and_strangers(factory):
    x, y, unused = (ng.variable([], initial_value=value) for value in (2, 3, 4))
    square = x * x
    f = square * x * y
    by_x, by_square = ng.deriv(f, x), ng.deriv(f, square)
    outputs = [by_x, ng.deriv(by_x, x), ng.deriv(by_x, y), by_square, ng.deriv(by_square, x)]
    outputs += [ng.deriv(f, unused), ng.deriv(x, x), ng.deriv(ng.stop_gradient(square) * x, x)]
    outputs += [ng.deriv(ng.deriv(f, y, error=x), x)]
    assert factory.executor(outputs)() == (36, 36, 12, 6, 3, 0, 1, 4, 32)


def test_derivatives_are_of_the_values_that_the_call_used(factory):
    u, v, calls = (ng.variable([], initial_value=value) for value in (2, 3, 0))
    loss = ng.sequential([ng.assign(calls, calls + 1), u * v])
    step = ng.sequential([ng.assign(w, w - ng.deriv(loss, w)) for w in (u, v)])
    assert factory.executor([step, u, v, calls])()[1:] == (-1, 1, 1)


def test_numeric_derivatives_leave_the_state(factory):
    x = ng.variable([B], float, initial_value=1)
    slopes = factory.numeric_derivative(ng.sum(x * x), x, 1e-4)(VALUES[0])
    np.testing.assert_allclose(slopes, 2 * VALUES[0], atol=1e-10)  # Rounding over the step.
    assert factory.executor(x)().tolist() == [1] * 3


def test_integers_pass_through_but_have_no_derivative(factory):
    count, x = ng.variable([], int, 3).named("count"), ng.variable([], initial_value=2)
    assert factory.executor(ng.deriv(ng.deriv(count * x * x, x), x))() == 6
    with pytest.raises(TypeError, match="no derivative by `count`"):
        factory.executor(ng.deriv(count * x, count))
