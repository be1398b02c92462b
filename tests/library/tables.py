"""Checks a table of expressions, written once, on Lamina and on its oracles.

An expression uses `jnp`, `lax`, `nn` and the arrays in `INPUTS`. A whole table is compiled as one
program, since a compile for each row would be slow.
"""

import functools
import warnings

import jax
import numpy as np

import lamina

_rng = np.random.default_rng(0)
INPUTS = {
    "v": _rng.normal(size=5).astype("f4"),
    "w": _rng.normal(size=5),
    "m": _rng.normal(size=(4, 5)).astype("f4"),
    "s": _rng.normal(size=(4, 4)),
    "t": _rng.normal(size=(3, 4, 5)),
    "u": _rng.uniform(0.1, 0.9, 5),
    "h": _rng.normal(size=(4, 5)).astype("f2"),
    "z": _rng.normal(size=5) + 1j * _rng.normal(size=5),
    "i": np.array([3, -1, 0, 2, -4], "i4"),
    "k": _rng.integers(0, 4, (4, 5)),
    "n": np.array(2),
    "bytes_": np.array([0, 1, 7, 200, 255], "u1"),
    "b": _rng.random((4, 5)) < 0.5,
    "gaps": np.array([[1, np.nan, 3], [np.nan, np.nan, np.nan], [-2, 5, np.nan]]),
    "odd": np.array([0.0, -0.0, 1, -1, 0.1, 2.5, -3.5, 1e-310, 1e300, np.inf, -np.inf, np.nan]),
    "ends": np.array([0, 1, -1, 7, -7, 64, 2**63 - 1, -(2**63)]),
    "empty": np.zeros((0, 3)),
}


def rows(table):
    """The expressions of a table, which are separated by lines and by semicolons."""
    return [row.strip() for row in table.replace("\n", ";").split(";") if row.strip()]


def evaluate(api, expression, arrays):
    """`api` is `lamina`, `jax` or `np`."""
    names = (
        {"jnp": np} if api is np else {"jnp": api.numpy, "lax": api.lax, "nn": api.nn, "api": api}
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore" if api is not lamina else "error")
        return eval(expression, {"np": np, **names, **arrays})


def eagerly(expression):
    return evaluate(lamina, expression, lamina.device_put(INPUTS))


@functools.cache
def compiled(api, expressions):
    """The value of each expression, by expression."""
    with jax.enable_x64(True):
        return api.jit(lambda arrays: {e: evaluate(api, e, arrays) for e in expressions})(INPUTS)


def types_in_jax(expression):
    with jax.enable_x64(True):
        return jax.eval_shape(lambda arrays: evaluate(jax, expression, arrays), INPUTS)


def leaves(result):
    return (
        [leaf for part in result for leaf in leaves(part)]
        if isinstance(result, tuple | list)
        else [result]
    )


def assert_same_types(result, expected):
    assert [(x.shape, x.dtype) for x in leaves(result)] == [
        (x.shape, x.dtype) for x in leaves(expected)
    ]


def assert_same_values(result, expected):
    for actual, wanted in zip(leaves(result), leaves(expected), strict=True):
        actual, wanted = np.asarray(actual), np.asarray(wanted)
        assert actual.shape == wanted.shape
        if actual.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, wanted)
            continue
        # Values are near 1 and sums are short, so rounding stays within a few dozen ULP of 1.
        # Either side may have worked in the narrower type.
        floats = [x.dtype for x in (actual, wanted) if x.dtype.kind not in "biu"]
        epsilon = max(float(lamina.numpy.finfo(dtype).eps) for dtype in floats)
        tolerance = (4 if epsilon > 1e-4 else 64) * epsilon
        kind = complex if actual.dtype.kind == "c" else float
        np.testing.assert_allclose(actual.astype(kind), wanted.astype(kind), tolerance, tolerance)
