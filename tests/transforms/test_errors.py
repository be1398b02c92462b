"""Each mistake gets an error that names its cause, the user's line and a fix."""

import re

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import errors, grad, jit, jvp, lax, vmap

V = np.ones(3)


def leak(transformation):
    kept = []
    transformation(lambda x: kept.append(x + 1) or x.sum())(V)
    return kept[0]


def clip_loss(loss, limit):
    return limit if loss["total"] > 1 else loss


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda: jit(lax.add)(V, np.ones(4)), TypeError, r"3.*4"),
        (lambda: jit(lax.add)(V, np.ones(3, "f4")), TypeError, "float64.*float32"),
        (lambda: vmap(lax.dot, (0, None))(np.ones((7, 2)), V), TypeError, r"2.*3"),
        (lambda: vmap(lambda x: x or 1)(V), errors.TracerBoolConversionError, "lane to lane"),
        (lambda: jit(grad(lambda x: x or 1))(1.0), errors.TracerBoolConversionError, "jit"),
        (lambda: jit(lambda n: range(n))(3), errors.TracerIntegerConversionError, "`n`"),
        (lambda: jit(lambda x: np.sin(x))(V), errors.TracerArrayConversionError, "NumPy"),
        (lambda: jit(lambda x: x.item())(1), errors.ConcretizationTypeError, "`item`"),
        (lambda: grad(lambda x: float(x))(1.0), errors.ConcretizationTypeError, "`float`"),
        (lambda: leak(jit) * 2, errors.UnexpectedTracerError, r"outside.*x \+ 1"),
        (lambda: jit(jnp.sin)(leak(grad)), errors.UnexpectedTracerError, "differentiated"),
        (lambda: jit(lambda x: x + leak(vmap))(1), errors.UnexpectedTracerError, "vmap"),
        (lambda: jit(len, static_argnums=0)([1]), ValueError, "Non-hashable.*list"),
        (lambda: jit(lambda p: 1)({"mode": "fast"}), TypeError, r"p\['mode'\].*str"),
        (lambda: jit(lambda: [print])(), TypeError, r"result\[0\]"),
        (lambda: grad(jnp.sin)(V), TypeError, r"scalar-output.*float64\[3\]"),
        (lambda: grad(lambda x: (x, x))(1.0), TypeError, "scalar-output"),
        (lambda: grad(jnp.sin)(1), TypeError, "inputs, but got int64"),
        (lambda: grad(jnp.sin)(1j), TypeError, "real-valued outputs"),
        (lambda: grad(jnp.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: grad(jnp.sin, has_aux=True)(1.0), TypeError, "pair"),
        (lambda: jvp(jnp.sin, V, V), TypeError, "tuples or lists"),
        (lambda: jvp(jnp.sin, [V], [1.0]), ValueError, "shape"),
        (lambda: jvp(jnp.sin, [V], [V.astype("f4")]), TypeError, "dtype float32"),
        (lambda: jvp(jnp.sin, [1], [1]), TypeError, "float0"),
        (lambda: lamina.vjp(jnp.sin, V)[1]([V]), TypeError, "tree structure"),
        (lambda: lamina.linear_transpose(lambda x: x * x, 1.0)(1.0), TypeError, "not linear"),
        (lambda: vmap(lambda x, y: x)(V, V[1:]), ValueError, "`x` has 3, `y` has 2"),
        (lambda: vmap(lambda x: x, 1)(V), ValueError, "`x` along axis 1"),
        (lambda: vmap(jnp.sin, (0, 0))(V), ValueError, "tree prefix"),
        (lambda: vmap(jnp.sin, None)(V), ValueError, "at least one"),
        (lambda: vmap(jnp.sin, out_axes=None)(V), ValueError, "out_axes is None"),
        (lambda: lamina.device_put(V, "cpu"), ValueError, "not a device"),
    ],
)
def test_the_error_teaches(mistake, error, cause):
    with pytest.raises(error) as caught:
        mistake()
    first, *_, line, fix = str(caught.value).splitlines()
    assert re.search(cause, first)
    assert line.startswith(f"  test_errors.py:{mistake.__code__.co_firstlineno}:  (lambda:")
    assert fix.startswith("Fix: ")


def test_a_branch_names_the_argument_that_it_depends_on():
    with pytest.raises(errors.TracerBoolConversionError) as caught:
        jit(clip_loss)({"total": 1.0}, 2.0)
    cause, line, fix = str(caught.value).splitlines()
    assert "`loss['total']`" in cause
    assert "`limit`" not in cause
    assert line.endswith('return limit if loss["total"] > 1 else loss')
    assert "jnp.where" in fix


def test_an_error_leaves_no_transformation_active():
    with pytest.raises(ZeroDivisionError):
        jit(vmap(grad(lambda x: 1 / 0)))(V)
    assert jnp.ones(2).tolist() == [1, 1]
