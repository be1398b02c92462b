"""Reading and updating by index, against NumPy, and against JAX for the modes."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import lamina
import lamina.numpy as jnp
from lamina.errors import NonConcreteBooleanIndexError
from library.tables import assert_same_types, assert_same_values, compiled, eagerly, rows

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


@st.composite
def subscripts(draw, shape):
    grid = draw(array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    entries = []
    for extent in shape:
        choices = [st.slices(extent)]
        if extent:
            integers = st.integers(-extent, extent - 1)
            shapes = st.sampled_from([grid, grid[1:], ()])
            choices += [integers, arrays(np.int8, shapes, elements=integers)]
        entries.append(draw(st.one_of(choices)))
    start = draw(st.integers(0, len(entries)))
    if draw(st.booleans()):
        entries[start : draw(st.integers(start, len(entries)))] = [...]
    for _ in range(draw(st.integers(0, 2))):
        entries.insert(draw(st.integers(0, len(entries))), None)
    return tuple(entries)


def check_random_subscript(draws, transform):
    shape = draws.draw(array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
    index, method = draws.draw(subscripts(shape)), draws.draw(st.sampled_from(["set", *UFUNCS]))
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    updates, updated = np.asarray(7 - x[index]), x.copy()
    if method == "set":
        updated[index] = updates
    else:
        UFUNCS[method].at(updated, index, updates)

    def read_and_update(x, traced):
        index_ = tuple(traced.get(place, entry) for place, entry in enumerate(index))
        return x[index_], getattr(x.at[index_], method)(updates)

    traced = {place: entry for place, entry in enumerate(index) if isinstance(entry, np.ndarray)}
    results = transform(read_and_update)(jnp.asarray(x), traced)
    np.testing.assert_array_equal(results[0], x[index], strict=True)
    np.testing.assert_array_equal(results[1], updated, strict=True)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.data())
def test_any_subscript_matches_numpy_eagerly(draws):
    check_random_subscript(draws, lambda function: function)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_any_subscript_matches_numpy_compiled(draws):
    check_random_subscript(draws, lamina.jit)


@pytest.mark.parametrize(
    "index",
    [
        np.array([True, False, True]),
        (slice(None), np.eye(4, 5, dtype=bool)),
        (np.array([True, False, True]), ..., [1, -1]),
        (0, True, slice(2)),
        False,
        ([], 1),
    ],
)
def test_masks_and_lists_match_numpy(index):
    x = np.arange(60).reshape(3, 4, 5)
    np.testing.assert_array_equal(jnp.asarray(x)[index], x[index], strict=True)
    updated = jnp.asarray(x).at[index].set(-1)
    x[index] = -1
    np.testing.assert_array_equal(updated, x)


MODES = tuple(
    f"m.at[{index}].{call}mode='{mode}')"
    for index in ["2 * i", "n + 5", "1:3, -n - 9", "9", "k, 3 * i", "::2, 2 * i"]
    for call in ["get(", "add(1, ", "set(1, "]
    for mode in ["clip", "drop"]
) + tuple(
    rows("""
        k.at[2 * i].get(mode="fill"); b.at[n + 5].get(mode="fill"); bytes_.at[9].get(mode="fill")
        v.at[i].get(mode="fill", fill_value=7, wrap_negative_indices=False); v.at[k[0]].divide(2)
        v.at[i].add(1, mode="drop", wrap_negative_indices=False); u.at[k[0]].power(2)
        b.at[k[0]].max(True); v.at[n].apply(jnp.sin); v.at[1:].apply(jnp.exp); m.at[1].set(2)
        z.at[i].multiply(2j)
    """)
)


@pytest.mark.parametrize("expression", MODES)
def test_modes_match_jax(expression):
    expected = compiled(jax, MODES)[expression]
    for result in (eagerly(expression), compiled(lamina, MODES)[expression]):
        assert_same_values(result, expected)
        assert_same_types(result, expected)


def test_apply_repeats_with_its_index():
    assert jnp.ones(3).at[jnp.array([0, 0, 2])].apply(lambda x: 2 * x).tolist() == [4, 1, 2]


@pytest.mark.parametrize(
    ("function", "wanted", "unwanted"),
    [
        (lambda x, i: x[1:, ::2], "slice", ["gather", "check", "dynamic_slice"]),
        (lambda x, i: x[i, 1:], "dynamic_slice", ["gather"]),
        (lambda x, i: x.at[1:-1, 2].set(0), "dynamic_update_slice", ["scatter", "check"]),
        (lambda x, i: x.at[i].add(1), "dynamic_update_slice", ["scatter"]),
        (lambda x, i: x[np.array([0, -1])], "gather", ["check"]),
        (lambda x, i: x[None] @ x, "dot_general", ["transpose", "convert"]),
        (lambda x, i: 2 * x + 1, "mul", ["broadcast", "convert"]),
    ],
)
def test_the_simplest_primitives_are_used(function, wanted, unwanted):
    traced = lamina.jit(function).lower(jnp.ones((4, 4), "float32"), 1).as_text()
    assert f".{wanted}" in traced
    assert not [name for name in unwanted if f".{name}" in traced]


@pytest.mark.parametrize(
    ("access", "error", "message"),
    [
        (lambda x, i: x[i:], IndexError, "static start.*(?s:.*)dynamic_slice"),
        (lambda x, i: x[x > 0], NonConcreteBooleanIndexError, "jnp.where"),
        (lambda x, i: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x, i: x[..., ...], IndexError, "single ellipsis"),
        (lambda x, i: x[[0, 1]], TypeError, "ambiguous"),
        (lambda x, i: x[1.0], TypeError, "integer or boolean"),
        (lambda x, i: x[np.ones(3, bool)], IndexError, "does not match"),
        (lambda x, i: x[np.zeros(2, int), np.zeros(3, int)], IndexError, "broadcast"),
        (lambda x, i: x[:0][i], IndexError, "size 0"),
        (lambda x, i: x.at(0), TypeError, "square brackets"),
        (lambda x, i: x.at.set(0), TypeError, "square brackets"),
        (lambda x, i: x.at[0](1), TypeError, "and then a method"),
        (lambda x, i: x.at[0].__iadd__(1), TypeError, "and then a method"),
        (lambda x, i: x.at[0].set(x), ValueError, "does not fit"),
        (lambda x, i: x.at[i].get(mode="wrap"), ValueError, "`mode` must be one of"),
        (lambda x, i: x.at[i].set(0, mdoe="clip"), TypeError, "mdoe"),
    ],
)
def test_bad_subscripts_are_explained(access, error, message):
    with pytest.raises(error, match=message):
        lamina.eval_shape(access, jnp.ones((2, 4)), 1)
