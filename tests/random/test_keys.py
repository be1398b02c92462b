import copy
import pickle

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import lax, random

KEY = random.key(7)


def test_typed_and_raw_keys_give_one_stream_and_keep_their_kind():
    typed, raw = random.split(KEY, 6), random.split(random.PRNGKey(7), 6)
    assert (typed.shape, raw.shape, str(typed.dtype)) == ((6,), (6, 2), "key<fry>")
    np.testing.assert_array_equal(random.key_data(typed), raw)
    assert (random.wrap_key_data(raw) == typed).all() and typed[0] != typed[1]
    assert random.uniform(random.fold_in(typed[2], 1)) == random.uniform(random.fold_in(raw[2], 1))
    assert jnp.issubdtype(typed.dtype, lamina.dtypes.prng_key)
    assert not jnp.issubdtype(raw.dtype, lamina.dtypes.prng_key)


def test_typed_keys_are_indexed_and_reshaped_like_arrays():
    keys = random.split(KEY, 6)
    grid = keys.reshape(2, 3)
    assert grid[1, 0] == grid.T[0, 1] == grid[..., 0][-1] == list(keys)[3]
    assert (len(grid), grid.ravel().shape, grid[None].shape) == (2, (6,), (1, 2, 3))


def test_typed_keys_are_joined_and_selected_like_arrays():
    keys = random.split(KEY, 3)
    for joined in (
        jnp.stack(list(keys)),
        jnp.array([*keys]),
        jnp.concatenate([keys[:1], keys[1:]]),
    ):
        assert (joined == keys).all()
    mask = np.array([True, False, True])
    assert (jnp.where(mask, keys, KEY) == keys).tolist() == mask.tolist()
    assert jnp.broadcast_to(keys, (2, 3))[1, 2] == keys[2]
    with pytest.raises(TypeError, match="not an array of numbers"):
        jnp.ones(2, "uint32").at[0].set(KEY)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: jnp.roll(jnp.flip(jnp.tile(x, 2), -1), 1),
        lambda x: jnp.moveaxis(jnp.swapaxes(jnp.transpose(x), 0, -1), -1, 0),
        lambda x: jnp.take(jnp.repeat(jnp.ravel(x), 2), np.array([5, 0])),
        lambda x: jnp.vstack(jnp.split(jnp.hstack(jnp.unstack(x)), 2)),
        lambda x: x.at[1, -1].set(x.at[0, 0].get()),
        lambda x: lamina.vmap(lambda row: row, in_axes=-1)(x),
        lambda x: lamina.vmap(lambda row: row, out_axes=-1)(x),
    ],
)
def test_typed_keys_move_as_numbers_do(move):
    keys = random.split(KEY, (3, 2))
    assert (move(keys) == keys.ravel()[move(jnp.arange(6).reshape(3, 2))]).all()


@pytest.mark.parametrize("run", [lambda function: function, lamina.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "move",
    [
        lambda x: jnp.stack([x[..., 0], x[1]], -1).repeat(2),
        lambda x: lax.select(x == x[0, 1], x, x.T.copy()),
        lambda x: lax.dynamic_update_index_in_dim(x, lax.dynamic_index_in_dim(x, 1), 0, 0),
        lambda x: jnp.zeros((3, *x.shape), x.dtype).at[:].set(x),
        lambda x: jnp.zeros_like(x).at[:].set(jnp.full(2, x[1, 1])),
    ],
)
def test_a_typed_key_is_one_leaf_of_a_state(run, move):
    state = {"keys": random.split(KEY, (2, 2)), "places": jnp.arange(4).reshape(2, 2)}
    moved = run(lambda state: lamina.tree.map(move, state))(state)
    assert all(isinstance(leaf, lamina.Array) for leaf in lamina.tree.leaves(moved))
    assert (moved["keys"] == state["keys"].ravel()[moved["places"]]).all()


def test_typed_keys_have_stand_ins_tangents_and_copies():
    stand_in = lamina.ShapeDtypeStruct(KEY.shape, KEY.dtype)
    (pair,) = lamina.tree.leaves(lamina.eval_shape(random.split, stand_in))
    assert (pair.shape, pair.dtype, lamina.typeof(KEY).dtype) == ((2,), KEY.dtype, KEY.dtype)
    still = np.zeros((), lamina.dtypes.float0)
    value, slope = lamina.jvp(lambda key, x: x * random.normal(key), (KEY, 1.0), (still, 1.0))
    assert value == slope
    assert lamina.grad(random.normal, allow_int=True)(KEY).dtype == still.dtype
    assert pickle.loads(pickle.dumps(KEY)) == copy.deepcopy(KEY) == KEY


def test_typed_keys_pass_through_transformations():
    def step(key, _):
        key, own = random.split(key)
        return key, random.normal(own)

    def walk(scale, key):
        key, steps = lax.scan(step, key, length=3)
        return scale * steps.sum(), key

    keys = random.split(KEY, 4)
    slopes, ends = lamina.jit(lamina.vmap(lamina.grad(walk, has_aux=True), (None, 0)))(2.0, keys)
    total, end = walk(1.0, keys[3])
    assert ends.shape == (4,) and ends[3] == end
    assert slopes[3] == pytest.approx(float(total))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(0), TypeError, r"random.key\(seed\)"),
        (lambda: random.normal(random.split(KEY)), ValueError, "accepts a single key"),
        (lambda: random.key(1.5), TypeError, "a seed must be an integer"),
        (lambda: random.key(0, impl="rbg"), NotImplementedError, "'rbg' is not supported"),
        (lambda: random.fold_in(KEY, np.arange(2)), TypeError, "vmap"),
        (lambda: lamina.vmap(random.normal, 1)(random.split(KEY)), ValueError, r"shape is \(2,\)"),
        (lambda: random.split(KEY).at[0].set(7), TypeError, "only typed keys"),
        (lambda: np.asarray(KEY), TypeError, "key_data"),
        (lambda: KEY + 1, TypeError, "not an array of numbers"),
        (lambda: jnp.stack([1.0, KEY]), TypeError, "not an array of numbers"),
        (lambda: lamina.jit(lax.neg)(KEY), TypeError, "not an array of numbers"),
        (lambda: KEY.astype("uint32"), TypeError, "key_data"),
        (lambda: jnp.where(True, 0, KEY), TypeError, "key_data"),
        (lambda: jnp.concatenate([KEY[None], random.PRNGKey(0)]), TypeError, "key_data"),
        (lambda: jnp.broadcast_arrays(KEY, jnp.ones(2)), TypeError, "key_data"),
        (lambda: lax.map(random.normal, KEY), ValueError, "holds a scalar"),
        (lambda: random.normal(KEY, (), "int32"), ValueError, "cannot draw the dtype int32"),
        (lambda: random.randint(KEY, (), 0, 5, float), TypeError, "cannot draw the dtype float"),
        (lambda: random.gamma(KEY, np.ones(3), (3, 1)), ValueError, "do not broadcast"),
        (lambda: random.normal(KEY, (-1,)), TypeError, "negative length"),
        (lambda: random.bernoulli(KEY, 1), TypeError, "must be a float"),
        (lambda: random.gumbel(KEY, mode="best"), ValueError, "`mode` must be one of"),
        (lambda: random.permutation(KEY, 10.0), TypeError, "takes an integer or an array"),
        (
            lambda: lamina.jit(random.permutation)(KEY, 10),
            lamina.errors.ConcretizationTypeError,
            "static_argnums",
        ),
        (lambda: random.choice(KEY, 3, (4,), replace=False), ValueError, "population of 3"),
        (lambda: random.choice(KEY, 0), ValueError, "population of 0"),
        (lambda: random.choice(KEY, 3, p=np.ones(2)), ValueError, "`p` must have the shape"),
        (lambda: random.categorical(KEY, np.ones((3, 4)), shape=(4,)), ValueError, "broadcast"),
        (lambda: random.dirichlet(KEY, 1.0), ValueError, "at least one axis"),
        (lambda: random.multivariate_normal(KEY, np.ones(2), np.eye(3)), ValueError, "not fit"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
