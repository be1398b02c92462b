import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lamina
import lamina.numpy as jnp
from lamina import custom_jvp, custom_vjp, grad, jit, jvp, vmap
from lamina.custom_derivatives import SymbolicZero


def steep_by_jvp(gain):
    """x -> gain x², whose rule claims ten times the true slope."""
    function = custom_jvp(lambda x: gain * x**2)
    function.defjvps(lambda tangent, result, x: 20 * gain * x * tangent)
    return function


def steep_by_vjp(gain):
    function = custom_vjp(lambda x: gain * x**2)
    function.defvjp(lambda x: (function(x), x), lambda x, cotangent: (20 * gain * x * cotangent,))
    return function


def summed(f):
    return lambda x, gain: vmap(f)(jnp.stack([x, x]), jnp.stack([gain, gain])).sum() / 2


def over_gains(f):
    return lambda x, gain: vmap(f, (None, 0))(x, jnp.stack([gain - 1, gain + 1])).sum() / 2


@pytest.mark.parametrize("make", [steep_by_jvp, steep_by_vjp])
@pytest.mark.parametrize(
    "slope",
    [
        grad,
        lambda f: jit(grad(f)),
        lambda f: grad(jit(f)),
        lambda f: grad(summed(f)),
        lambda f: grad(over_gains(f)),
        lambda f: summed(grad(f)),
        lambda f: grad(jit(summed(jit(over_gains(f))))),
        lamina.jacrev,
    ],
)
def test_a_rule_and_its_closure_survive_transformations(make, slope):
    derivative = slope(lambda x, gain: make(gain)(x))
    assert derivative(3.0, 2.0) == 120
    assert grad(derivative)(3.0, 2.0) == 40


@pytest.mark.parametrize("make", [steep_by_jvp, steep_by_vjp])
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_closure_is_differentiated_only_where_the_rule_is_not_needed(make, wrap):
    assert wrap(grad(lambda gain: make(gain)(3.0)))(2.0) == 9
    with pytest.raises(TypeError, match="closes over"):
        wrap(grad(lambda x: make(x)(x)))(2.0)


def test_a_rule_that_calls_its_function_applies_at_every_order():
    @custom_jvp
    def fast(x):
        return jnp.exp(x)

    @fast.defjvp
    def _(primals, tangents):
        return fast(*primals), 2 * fast(*primals) * tangents[0]

    for function in (fast, jit(fast)):
        assert grad(grad(grad(function)))(0.0) == 8
        assert lamina.hessian(function)(0.0) == 4


def test_functions_and_rules_may_branch_outside_jit():
    function = custom_vjp(lambda x: x if x > 0 else 0 * x)
    function.defvjp(lambda x: (function(x), x), lambda x, c: (5 * c if x * c > 0 else None,))
    assert (grad(function)(1.0), grad(function)(-1.0)) == (5, 0)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_nondiff_arguments_defaults_and_integers(wrap):
    @functools.partial(custom_jvp, nondiff_argnums=(0, 1))
    def apply(function, slope, x, count=2):
        return function(x) * count

    @apply.defjvp
    def _(function, slope, primals, tangents):
        assert tangents[1].dtype == lamina.float0
        return apply(function, slope, *primals), slope * primals[1] * tangents[0]

    assert grad(wrap(lambda x, slope: apply(jnp.sin, slope, x=x)))(1.0, 7.0) == 14


def test_a_backward_rule_need_not_be_linear():
    @custom_vjp
    def clip_gradient(limit, tree):
        return tree

    def backward(limit, cotangent):
        return None, lamina.tree.map(lambda c: jnp.clip(c, -limit, limit), cotangent)

    clip_gradient.defvjp(lambda limit, tree: (tree, limit), backward)
    slope = grad(lambda x: clip_gradient(3.0, [x, x])[0] ** 2)
    assert vmap(slope)(jnp.array([1.0, 5.0])).tolist() == [2, 3]


def test_a_pullback_can_be_a_residual():
    function = custom_vjp(lambda x: jnp.sin(x))
    function.defvjp(lambda x: lamina.vjp(jnp.sin, x), lambda pullback, c: pullback(2 * c))
    assert_allclose(jit(grad(function))(1.0), 2 * np.cos(1))


def test_a_shape_can_be_a_residual():
    first = custom_vjp(lambda x: x[0])
    first.defvjp(lambda x: (x[0], x.shape), lambda shape, c: (jnp.zeros(shape).at[0].set(c),))
    assert jit(grad(first))(np.ones(2)).tolist() == [1, 0]


def zeros_among(tree):
    return [isinstance(leaf, SymbolicZero) for leaf in tree]


@pytest.mark.parametrize("wrap", [lambda f: f, jit, summed], ids=["eager", "jit", "vmap"])
def test_rules_can_ask_which_tangents_are_zero(wrap):
    by_jvp, by_vjp = custom_jvp(lambda x, y: (x * y, y)), custom_vjp(lambda x, y: (x * y, y))

    def rule(primals, tangents):
        assert zeros_among(tangents) == [False, True]
        return by_jvp(*primals), (10 * primals[1] * tangents[0], tangents[1])

    def forward(x, y):
        assert (x.perturbed, y.perturbed) == (True, False)
        return by_vjp(x.value, y.value), y.value

    def backward(y, cotangents):
        assert zeros_among(cotangents) == [False, True]
        return 10 * y * cotangents[0], cotangents[1]

    by_jvp.defjvp(rule, symbolic_zeros=True)
    by_vjp.defvjp(forward, backward, symbolic_zeros=True)
    assert grad(wrap(lambda x, y: by_jvp(x, y)[0]))(3.0, 2.0) == 20
    assert grad(wrap(lambda x, y: by_vjp(x, y)[0]))(3.0, 2.0) == 20


def test_a_custom_function_can_be_used_linearly_in_a_rule():
    double = custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda primals, tangents: (double(*primals), double(*tangents)))
    assert grad(double)(1.0) == grad(jit(double))(1.0) == jit(grad(double))(1.0) == 2


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_misuse_is_explained(wrap):
    with pytest.raises(TypeError, match=r"forward-mode.*custom_vjp"):
        wrap(lambda x: jvp(steep_by_vjp(1.0), [x], [x]))(1.0)
    function = custom_vjp(lambda x, y: x * y)
    with pytest.raises(AttributeError, match="defvjp"):
        wrap(grad(function))(1.0, 2.0)
    function.defvjp(lambda x, y: (x * y, None), lambda _, c: (c,))
    with pytest.raises(TypeError, match="structure of the arguments"):
        wrap(grad(function))(1.0, 2.0)
    function.defvjp(lambda x, y: (x * y, None), lambda _, c: (jnp.ones(2), c))
    with pytest.raises(ValueError, match=r"bwd rule.*shape \(2,\)"):
        wrap(grad(function))(1.0, 2.0)
