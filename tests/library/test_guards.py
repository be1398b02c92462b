"""A guard for a special value changes no derivative, and bad arguments are explained."""

import math

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import grad, lax, nn
from lamina.test_util import check_grads
from library.tables import eagerly

INF = math.inf


@pytest.mark.parametrize(
    ("function", "x", "first", "second"),
    [
        (lambda x: jnp.logaddexp(x, 2.0), 2.0, 0.5, 0.25),
        (lambda x: jnp.logaddexp(x, -INF), 3.0, 1, 0),
        (lambda x: jnp.logaddexp(x, x), -INF, 1, 0),
        (lambda x: jnp.logaddexp2(x, 1.0), 1.0, 0.5, math.log(2) / 4),
        (nn.softplus, 0.0, 0.5, 0.25),
        (nn.softplus, -600.0, math.exp(-600), math.exp(-600)),
        (nn.softplus, 1e3, 1, 0),
        (nn.log_sigmoid, 50.0, math.exp(-50), -math.exp(-50)),
        (nn.relu, 0.0, 0, 0),
        (nn.relu6, 6.0, 0, 0),
        (nn.elu, 1e3, 1, 0),
        (nn.gelu, 0.0, 0.5, math.sqrt(2 / math.pi)),
        (nn.gelu, -1e3, 0, 0),
        (nn.squareplus, -1e8, 1e-16, 2e-24),
        (jnp.sinc, 0.0, 0, -(math.pi**2) / 3),
        (jnp.sinc, 1e-9, -1e-9 * math.pi**2 / 3, -(math.pi**2) / 3),
        (lambda x: jnp.hypot(x, 4e200), 3e200, 0.6, 0.64 / 5e200),
        (lambda x: x % 2.0, 4.0, 1, 0),
        (lambda x: x % -2.0, 4.0, 1, 0),
        (lambda x: x // 2.0, 4.0, 0, 0),
        (lambda x: jnp.ldexp(x, 3), 0.0, 8, 0),
        (lambda x: jnp.nansum(jnp.array([x * x, np.nan])), 3.0, 6, 2),
        (lambda x: nn.logsumexp(jnp.array([x, -INF, 1.0])), 1.0, 0.5, 0.25),
        (lambda x: nn.logsumexp(jnp.zeros(2), b=jnp.array([x, 2.0])), 0.0, 0.5, -0.25),
        (lambda x: nn.softmax(jnp.array([x, 0, np.nan]), where=jnp.arange(3) < 2)[0], 0.0, 0.25, 0),
        (lambda x: lax.clamp(0.0, x, 1.0), 1.0, 0, 0),
    ],
)
def test_derivatives_at_guards(function, x, first, second):
    def derivatives(x):
        return grad(function)(x), grad(grad(function))(x)

    # A dozen roundings at most, and none that cancels.
    np.testing.assert_allclose(derivatives(x), (first, second), rtol=1e-14)
    np.testing.assert_allclose(lamina.jit(derivatives)(x), (first, second), rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.log_softmax(x) * nn.gelu(x),
        lambda x: x.std(0) + jnp.cov(x).sum(),
        lambda x: jnp.einsum("ij,kj,kk->i", x, x, x[:, :3]),
        lambda x: jnp.pad(x, 2, "reflect") ** 2,
        lambda x: jnp.asarray(x).at[::2, jnp.array([0, 0, 3])].multiply(x[:2, :3])[::-1, 1:],
        lambda x: jnp.interp(x[0], jnp.cumsum(x[1] ** 2) - 1, x[2]),
        lambda x: jnp.logaddexp(x, x[0, 0]),
    ],
)
def test_derivatives_match_finite_differences(function):
    check_grads(function, (jnp.asarray(np.random.default_rng(0).normal(size=(3, 4))),), order=2)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("m + s", TypeError, r"incompatible shapes for broadcasting: \(4, 5\), \(4, 4\)"),
        ("m + v[:3]", ValueError, "Fix: counting from the last axis"),
        ("m @ m", TypeError, r"cannot multiply shapes \(4, 5\) and \(4, 5\)"),
        ("m @ m[:1]", TypeError, "cannot multiply"),
        ("m.reshape(3, -1)", TypeError, "cannot reshape"),
        ("m.sum(2)", ValueError, "axis 2 is out of bounds"),
        ("m.sum((0, -2))", ValueError, "twice"),
        ("m.sum(out=m)", NotImplementedError, "`out`"),
        ("empty.max()", ValueError, "needs `initial`"),
        ("empty.argmax(0)", ValueError, "empty sequence"),
        ("jnp.sin([1.0])", TypeError, "jnp.array"),
        ("[1] * n", TypeError, "jnp.array"),
        ("jnp.zeros(2.0)", TypeError, "integers"),
        ("jnp.zeros(-1)", TypeError, "negative"),
        ("jnp.array([v, i[:2]])", ValueError, "one shape"),
        ("jnp.stack([v, m])", ValueError, "same shape"),
        ("jnp.split(v, 2)", ValueError, "equal division"),
        ("jnp.broadcast_to(m, (5,))", ValueError, "does not fit"),
        ("jnp.einsum('ij,jk', m)", ValueError, "do not describe 1 operands"),
        ("jnp.einsum('ij->k', m)", ValueError, "output subscript"),
        ("jnp.pad(v, 1, 'edge', constant_values=1)", ValueError, "does not take constant_values"),
        ("jnp.pad(v, -1)", ValueError, "negative"),
        ("i ** -1", ValueError, "negative power -1"),
        ("api.jit(jnp.power)(k, i)", ValueError, "negative power -[14]"),
        ("api.jit(jnp.zeros)(n)", lamina.errors.ConcretizationTypeError, "a shape needs a value"),
        ("api.jit(jnp.nonzero)(v)", lamina.errors.ConcretizationTypeError, "without `size`"),
        ("lax.add(v, w)", TypeError, "dtypes float32 and float64 differ"),
        ("lax.select(b, m, v)", TypeError, "jnp.where"),
    ],
)
def test_bad_arguments_are_explained(expression, error, message):
    with pytest.raises(error, match=message):
        eagerly(expression)
