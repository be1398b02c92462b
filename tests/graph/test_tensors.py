"""Graphs with no state: axes, arithmetic, shapes and reductions."""

import operator

import numpy as np
import pytest
import scipy.special

from lamina import graph as ng

RNG = np.random.default_rng(0)
H, W, N = ng.make_axis(2, "H"), ng.make_axis(3, "W"), ng.make_axis(5, "N")
CUBE = RNG.uniform(0.5, 2, (2, 3, 5)).astype(np.float32)


def run(outputs, feeds=()):
    with ng.ExecutorFactory() as factory:
        return factory.executor(outputs, *feeds)(*dict(feeds).values())


def assert_close(actual, expected):
    expected = np.asarray(expected, np.float32)
    np.testing.assert_allclose(actual, expected, rtol=2e-6, strict=True)  # A few roundings.


def test_unary_functions_of_axes_that_get_their_lengths_late():
    names = "absolute negative sign reciprocal sqrt square exp expm1 log log1p sin cos tanh"
    rows, columns = ng.make_axis().named("rows"), ng.make_axis().named("columns")
    x = ng.placeholder((rows, columns))
    outputs = {getattr(np, name): getattr(ng, name)(x) for name in names.split()}
    outputs |= {scipy.special.expit: ng.sigmoid(x), operator.neg: -x, abs: abs(x)}
    rows.length, columns.length = 3, 5
    for function, result in zip(outputs, run(outputs.values(), {x: CUBE[0]}), strict=True):
        assert_close(result, function(CUBE[0]))


def test_binary_functions_are_exact():
    names = "add subtract multiply divide mod maximum minimum equal not_equal less less_equal"
    pairs = {getattr(np, name): getattr(ng, name) for name in names.split()}
    pairs |= {np.greater: ng.greater, np.greater_equal: ng.greater_equal}
    pairs |= {f: f for f in (operator.floordiv, operator.truediv, operator.ge, operator.gt)}
    left, right = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[7, 2, 1], [3, 5, 40]])
    x, y = ng.placeholder([H, W]), ng.placeholder([H, W])
    results = run([function(x, y) for function in pairs.values()], {x: left, y: right})
    for function, result in zip(pairs, results, strict=True):
        np.testing.assert_array_equal(result, np.float32(function(left, right)), strict=True)


def test_operands_match_by_name_and_numbers_keep_the_dtype():
    x, y = ng.constant(CUBE[0], [W, N]), ng.constant(CUBE[:, :, 0], [H, ng.make_axis(3, "W")])
    mixed = np.float64(2) ** x - (1 - y) / 3
    assert mixed.axes.names == ("W", "N", "H")
    assert_close(run(mixed), 2 ** CUBE[0, :, :, None] - (1 - CUBE[:, None, :, 0].T) / 3)
    assert_close(run(ng.where(x > 1, x, 0)), np.where(CUBE[0] > 1, CUBE[0], 0))
    assert run(ng.cast(x, np.int8) + 1).dtype == np.int8


def test_a_variable_that_is_a_parameter():
    x = ng.variable([ng.make_axis(4)])
    assert run(ng.sign(x), {x: np.array([-0.3, 7.0, 0.0, 2.0])}).tolist() == [-1, 1, 0, 1]


def test_fill_and_the_broadcast_of_a_scalar():
    assert_close(run(ng.fill([N], -1)), np.full(5, -1))
    one = ng.constant(1.0, axes=ng.make_axes())
    assert_close(run(ng.broadcast(one, axes=ng.make_axes([H, W]))), np.ones((2, 3)))


def test_calls_repeat_to_the_bit():
    logits = RNG.normal(size=(16, 10))
    y = ng.constant(logits, [ng.make_axis(16), ng.make_axis(10)])
    likelihood = ng.ExecutorFactory().executor(ng.log(ng.softmax(y, normalization_axes=y.axes[1])))
    assert_close(first := likelihood(), scipy.special.log_softmax(logits, 1))
    np.testing.assert_array_equal(likelihood(), first)
    assert_close(run(ng.log_softmax(y, y.axes[1])), first)


def test_reductions_keep_the_batch_axis_unless_told():
    x = ng.constant(CUBE, [H, W, N])
    for reduce, reference in {
        ng.squared_L2: lambda a, axis: (a * a).sum(axis),
        ng.sum: np.sum,
        ng.mean: np.mean,
        ng.max: np.max,
        ng.min: np.min,
        ng.prod: np.prod,
        ng.variance: np.var,
    }.items():
        options = {}, {"out_axes": []}, {"reduction_axes": [H, N]}, {"out_axes": [N, H]}
        results = run([reduce(x, **option) for option in options])
        for result, axis in zip(results, ((0, 1), None, (0, 2), 1), strict=True):
            assert_close(result, reference(CUBE.astype(float), axis).T)


def test_dot_contracts_shared_axes_and_leaves_flat_ones_flat():
    out, weights = ng.make_axis(4), RNG.uniform(size=(5, 4))
    flat = ng.flatten_at(ng.constant(CUBE, [H, W, N]), 2)
    product = ng.dot(ng.constant(weights, [N, out]), flat)
    expected = np.einsum("nk,hwn->khw", weights, CUBE)
    assert_close(run(product), expected.reshape(4, 6))
    assert ng.unflatten(product).axes == (out, H, W)
    assert_close(run(ng.unflatten(product)), expected)
    assert_close(run(ng.dot(ng.flatten(flat), ng.flatten(flat))), (CUBE**2).sum())


def test_concatenating_state():
    low, high = (ng.persistent_tensor([H, W], initial_value=np.full((2, 3), v)) for v in (-1, 1))
    assert_close(run(ng.concat_along_axis([low, high], H)), np.repeat([-1, 1], 6).reshape(4, 3))


def test_concatenating_one_name_with_two_lengths_in_any_order():
    long, short = ng.make_axis(name="joined"), ng.make_axis(2, "joined")
    x, y = ng.placeholder(axes=[long, N]), ng.placeholder(axes=[N, short])
    joined = ng.concat_along_axis([x, y], long)
    long.length = 3
    assert joined.axes.lengths == (5, 5)
    assert_close(run(joined, {x: CUBE[0], y: CUBE[1, :2].T}), np.vstack([CUBE[0], CUBE[1, :2]]))


def test_slices():
    x = ng.constant(CUBE, [H, W, N])
    assert x[-1, :, ::2].axes.names == ("W", "N") and x[-1, :, ::2].axes.lengths == (3, 3)
    assert_close(run(x[-1, :, ::2]), CUBE[-1, :, ::2])
    assert_close(run(ng.slice_along_axis(x, W, 1)), CUBE[:, 1])


X = ng.placeholder([H, W]).named("x")
OTHER = ng.placeholder([ng.make_axis(4, "W")]).named("other")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: run(ng.fill([ng.make_axis(name="late")], 0)), ValueError, "`late` has no length"),
        (lambda: X + OTHER, ValueError, "`W` has the length 3 in `x`.* but 4 in `other`"),
        (lambda: ng.dot(X, OTHER), ValueError, "`W` has the length 3"),
        (lambda: ng.placeholder([H, H]), ValueError, "`H` appears twice"),
        (lambda: ng.placeholder([2, 3]), TypeError, "2 is not an axis"),
        (lambda: ng.make_axis(-1, "A"), ValueError, "`A` cannot have the length -1"),
        (lambda: X.axes.set_shape((1,)), ValueError, "does not fit the axes"),
        (lambda: ng.flatten(X).axes.set_shape((1,)), ValueError, "follows from"),
        (lambda: ng.sum(X, [N]), ValueError, "axis `N`, which `x`"),
        (lambda: ng.sum(X, [H], [W]), ValueError, "both"),
        (lambda: ng.broadcast(X, [H, N]), ValueError, "no axis `W`"),
        (lambda: ng.cast_axes(X, [W, H]), ValueError, "`x`.* cannot be cast"),
        (lambda: ng.stack([X, X], N), ValueError, "`N` has the length 5, but stacks 2"),
        (lambda: ng.stack([X, X], H), ValueError, "`H` appears twice"),
        (lambda: ng.concat_along_axis([X, OTHER], W), ValueError, "axis `H`, which `other`"),
        (lambda: ng.constant(np.ones(3), [H, W]), ValueError, r"a value of shape \(3,\)"),
        (lambda: run(X[2], {X: 0}), IndexError, "out of range for axis `H` of `x`"),
        (lambda: X[0, 0, 0], IndexError, "too many for `x`"),
        (lambda: X + np.ones(3), TypeError, "constant"),
        (lambda: bool(X > 0), TypeError, "no value"),
    ],
)
def test_mistakes_name_the_axis_or_tensor(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_lengths_that_clash_only_later():
    late = ng.make_axis(name="W")
    total = X + ng.fill([late], 1)
    late.length = 1  # NumPy would broadcast this one.
    with pytest.raises(ValueError, match=r"`W` has the length 3 in `x`.* but 1"):
        ng.ExecutorFactory().executor(total, X)
