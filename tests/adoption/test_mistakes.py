"""What a new user gets wrong. Each message names the cause, the line and the fix."""

import math
import traceback
from pathlib import Path

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import config, grad, jit, lax, random, vmap

x, m = np.arange(3.0), np.ones((2, 3))
array = jnp.asarray

MISTAKES = [
    (lambda: jit(lambda x: x if x > 0 else -x)(1.0), "a Python branch", "jnp.where"),
    (lambda: jit(lambda n: jnp.zeros(n))(3), "the argument `n`", "static_argnums"),
    (lambda: jit(lambda n: list(range(n)))(3), "a Python integer", "fori_loop"),
    (lambda: jit(lambda x: np.sin(x))(x), "NumPy needs a value", "`jnp` in place of `np`"),
    (lambda: jit(lambda x: math.sin(x))(1.0), "`float` needs a value", "`math`"),
    (lambda: jit(lambda x: x[x > 0])(x), "a boolean index", "jnp.where"),
    (lambda: jit(lambda x, i: x[i : i + 2])(x, 1), "a slice", "dynamic_slice"),
    (lambda: jit(lambda x: f"{x:.2f}")(1.0), "a format needs a value", "debug.print"),
    (lambda: jit(lambda x, mode: x)(x, "relu"), "`mode` is of type str", "static_argnums"),
    (lambda: jit(lambda x, i: x[i])(x, 5), "index 5 is out of bounds", "mode="),
    (lambda: array(x)[5], "index 5 is out of bounds", "mode="),
    (lambda: array(x).__setitem__(0, 1), "immutable", ".at[index].set"),
    (lambda: array(x)[0, 1], "too many indices", "one index for each axis"),
    (lambda: array(x).at[0].set(x), "shape (3,) does not fit", "broadcast"),
    (lambda: array(x) + jnp.ones(4), "(3,), (4,)", "equal or 1"),
    (lambda: array(m) @ m, "(2, 3) and (2, 3)", "transpose"),
    (lambda: array(m).sum(2), "axis 2", "from 0"),
    (lambda: bool(array(x) > 0), "truth value", ".any()"),
    (lambda: float(array(x)), "float64[3]", "reduce"),
    (lambda: jnp.sum([1, 2]), "list is not an array", "jnp.array"),
    (lambda: jnp.from_dlpack([1]), "does not speak DLPack", "jnp.array"),
    (lambda: jnp.zeros(2, 3), "3 is not a dtype", "one tuple"),
    (lambda: jnp.zeros(5 / 2), "2.5", "//"),
    (lambda: jnp.array([[1, 2], [3]]), "one shape", "pad"),
    (lambda: jnp.concatenate(m, m), "is the axis", "one list"),
    (lambda: jnp.stack([x, m]), "the same shape", "concatenate"),
    (lambda: grad(jnp.sin)(x), "scalar-output", ".sum()"),
    (lambda: grad(jnp.sin)(1), "int64", "`1.0` for `1`"),
    (lambda: grad(jnp.sin(1.0)), "Expected a callable", "grad(f)(x)"),
    (lambda: vmap(jnp.add)(x, 1.0), "its shape is ()", "in_axes"),
    (lambda: lax.scan(lambda c, v: (c + x, v), 0.0, x), "type of its carry", "start it with"),
    (lambda: lax.cond(True, lambda: 1.0, lambda: x), "one type", "every branch"),
    (lambda: random.normal((3,)), "takes a key first", "random.key(seed)"),
    (lambda: lamina.tree.map(max, {"a": 1}, {"b": 1}), "trees differ", "keys of the first"),
    (lambda: lax.scan(lambda c: (c, c), 0.0, x), "takes 1 positional", "`f(carry, x)`"),
    (lambda: lax.fori_loop(0, 3, lambda c: c, 0.0), "takes 1 positional", "`body_fun(i, carry)`"),
    (lambda: lax.while_loop(lambda a, b: a < b, tuple, (0, 1)), "missing 1", "in one tuple"),
    (lambda: lax.cond(True, lambda x: x, lambda x: x), "missing 1", "the operands that follow"),
    (lambda: random.randint(random.key(0), 0, 10), "'maxval'", "randint(key, shape, minval"),
    (lambda: array(m).sum(dim=0), "'dim'", "sum(a, axis=..."),
    (lambda: jnp.maximum(x), "missing 1", "maximum(x, y)"),
    (lambda: jnp.max(x, 0.0), "an axis must be", "use `maximum`"),
    (lambda: jnp.max(x[:0]), "zero-size", "`initial=`"),
    (lambda: jnp.zeros((-1, 3)), "negative length", "only `reshape`"),
    (lambda: jnp.sum(m, (1, -1)), "one axis twice", "-1 is the last"),
    (lambda: jnp.random.normal(3), "no attribute 'random'", "samplers take a key"),
    (lambda: random.seed(0), "no attribute 'seed'", "no global state"),
    (lambda: jnp.float, "no attribute 'float'", "Python's `float`"),
    (lambda: lamina.tree_map, "no attribute 'tree_map'", "lamina.tree.map"),
    (lambda: lamina.nn.Linear, "no attribute 'Linear'", "a function of its parameters"),
    (lambda: grad(lambda x: (x, x))(1.0), "scalar-output", "has_aux=True"),
    (lambda: jit(jnp.sum, static_argnums=1)(m, [0]), "Non-hashable", "a tuple"),
    (lambda: lax.scan(lambda c, v: c + v, 0.0, x), "a pair (carry, y)", "`carry, None`"),
    (lambda: lax.dynamic_slice(m, (0,), (1,)), "1 start indices", "one for each axis"),
    (lambda: jnp.squeeze(m, 0), "cannot squeeze", "index or reduce"),
    (lambda: jnp.take_along_axis(m, np.arange(2), 1), "need the rank", "indices[:, None]"),
    (lambda: lamina.ops.segment_sum(x, np.arange(2), 2), "segment ids", "one id for each row"),
    (lambda: lamina.jvp(jnp.sin, 1.0, 1.0), "must be tuples", "jvp(f, (x,), (t,))"),
]


@pytest.mark.parametrize(("mistake", "cause", "fix"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_the_message_gives_the_cause_the_line_and_the_fix(mistake, cause, fix):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError)) as caught:
        mistake()
    first, place, last = str(caught.value).splitlines()
    assert cause in first
    assert place.startswith(f"  test_mistakes.py:{mistake.__code__.co_firstlineno}:  (lambda: ")
    assert last.startswith("Fix: ") and fix in last


def frames_of(function, *arguments):
    with pytest.raises((TypeError, IndexError)) as caught:
        function(*arguments)
    return [(Path(f.filename).name, f.name) for f in traceback.extract_tb(caught.tb)[1:]]


@pytest.mark.parametrize("transform", [jit, grad, vmap, lambda f: jit(vmap(grad(f)))])
def test_a_traceback_holds_only_the_users_frames_unless_asked(transform):
    def step(carry, _):
        return carry + m @ array(m), None

    def model(x):
        return lax.scan(step, x, length=2)

    assert ("control_flow.py", "scan") in frames_of(transform(model), x)
    with config.override("traceback_filtering", "auto"):
        found = frames_of(transform(model), x)
    assert found == [("test_mistakes.py", "model"), ("test_mistakes.py", "step")]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: array(x) + jnp.ones(4),
        lambda: jnp.add(x, m.T),
        lambda: jnp.add.reduce(x, 0, "no dtype"),
        lambda: array(x)[5],
        lambda: array(m).reshape(5),
        lambda: jnp.sum([1, 2]),
        lambda: jnp.linalg.inv("a"),
        lambda: lax.dynamic_slice(x, (0.5,), (1,)),
        lambda: lamina.nn.softmax([1.0]),
        lambda: random.normal((3,)),
    ],
)
def test_an_eager_error_that_is_caught_holds_only_the_users_frame(mistake):
    with config.override("traceback_filtering", "auto"):
        assert frames_of(mistake) == [("test_mistakes.py", "<lambda>")]


def test_a_check_that_fails_on_the_native_path_adds_no_frame():
    with config.override("traceback_filtering", "auto"):
        pick = jit(lambda x, i: x[i])
        assert [pick(x, i) for i in range(3)] == [0, 1, 2]
        assert frames_of(pick, x, 3) == []
