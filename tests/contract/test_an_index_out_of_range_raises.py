"""An index means its integer value, whatever its dtype, and out of range it raises."""

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from control.programs import compiled_ir, ops_named
from lamina import grad, lax, nn, ops, sparse


@pytest.mark.parametrize(
    "access",
    [
        lambda x, i: x[:, i],
        lambda x, i: x.at[0, jnp.stack([0, i])].add(1),
        lambda x, i: jnp.take(x, i, 1),
        lamina.grad(lambda x, i: x[0, i]),
    ],
)
def test_the_error_names_the_index_the_line_and_the_mode(run, access):
    function = run(access)
    for index in (4, -5):
        message = f"(?s)index {index} is out of bounds for axis 1 with size 4.*range_raises.*mode="
        with pytest.raises(IndexError, match=message):
            function(jnp.ones((2, 4)), jnp.asarray(index))


def test_a_static_index_is_checked_while_tracing():
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
        lamina.eval_shape(lambda x: x[3], jnp.ones(3))


def test_the_clamp_option_gives_the_defaults_of_jax(run):
    x = jnp.arange(3.0)
    lamina.config.update("out_of_bounds", "clamp")
    try:
        read, updated, taken = run(lambda i: (x[i], x.at[i].set(9), jnp.take(x, i)))(7)
        assert (read, updated.tolist()) == (2, [0, 1, 2]) and jnp.isnan(taken)
    finally:
        lamina.config.update("out_of_bounds", "raise")


def test_a_check_is_dropped_where_the_range_is_proven():
    def is_checked(function):
        return bool(ops_named(compiled_ir(function, np.ones(300), np.uint8(0)), "check"))

    assert not is_checked(lambda x, i: x[i] + x[x.argmax()] + x[:7][i % 7])
    assert is_checked(lambda x, i: x[:255][i])


SIZE = 300  # More than a byte can count.
TABLE = np.arange(SIZE)
every_integer_type = pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"]
)


def awkward_values(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = {least, -SIZE - 1, -SIZE, -1, 0, 2, SIZE - 1, SIZE, 2**32 + 1, 2**63 + 1, most}
    return [value for value in sorted(values) if least <= value <= most]


def within(value, low, high):
    return min(max(value, low), high)


def from_end(value):
    return value + SIZE * (value < 0)


def place(marks):
    """Where the one mark is, or -1."""
    return jnp.where(marks.any(), marks.argmax(), -1)


def table():
    return jnp.arange(SIZE)


def blank():
    return jnp.zeros(SIZE)


CHECKED = {
    "read": lambda i: table()[i],
    "gather": lambda i: table()[jnp.stack([i, i])][1],
    "set": lambda i: place(blank().at[i].set(1)),
    "scatter": lambda i: place(blank().at[jnp.stack([i, i])].add(1)),
    "take_along_axis": lambda i: jnp.take_along_axis(TABLE, i[None], 0)[0],
    "put": lambda i: place(jnp.put(blank(), i, 1, inplace=False)),
    "gradient": lambda i: place(grad(lambda x: x[i])(blank())),
}


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
@pytest.mark.parametrize("access", CHECKED.values(), ids=CHECKED)
def test_a_checked_index_of_any_type(run, access, dtype):
    access = run(access)
    for value in awkward_values(dtype):
        if -SIZE <= value < SIZE:
            assert access(jnp.array(value, dtype)) == from_end(value)
        else:
            with pytest.raises(IndexError):
                access(jnp.array(value, dtype))


def or_missing(position):
    return position if 0 <= position < SIZE else -1


# What Lamina finds from an array, and what Python does from its value.
UNCHECKED = {
    "clip": (lambda i: table().at[i].get(mode="clip"), lambda n: within(from_end(n), 0, SIZE - 1)),
    "fill": (
        lambda i: table().at[i].get(mode="fill", fill_value=-1),
        lambda n: or_missing(from_end(n)),
    ),
    "drop": (lambda i: place(blank().at[i].add(1, mode="drop")), lambda n: or_missing(from_end(n))),
    "wrap": (lambda i: jnp.take(TABLE, i, mode="wrap"), lambda n: n % SIZE),
    "choose": (lambda i: jnp.choose(i, [0, 1, 2], mode="wrap"), lambda n: n % 3),
    "ravel": (lambda i: jnp.ravel_multi_index([i], [SIZE], mode="wrap"), lambda n: n % SIZE),
    "unravel": (
        lambda i: jnp.unravel_index(i, SIZE)[0],
        lambda n: within(from_end(n), 0, SIZE - 1),
    ),
    "roll": (lambda i: jnp.roll(TABLE, i)[0], lambda n: -n % SIZE),
    "dynamic_slice": (
        lambda i: lax.dynamic_slice(TABLE, [i], [3])[0],
        lambda n: within(from_end(n), 0, SIZE - 3),
    ),
    "segment": (lambda i: place(ops.segment_sum(jnp.ones(1), i[None], SIZE)), or_missing),
    "one_hot": (lambda i: place(nn.one_hot(i, SIZE)), or_missing),
    "bincount": (
        lambda i: place(jnp.bincount(i[None], length=SIZE)),
        lambda n: or_missing(max(n, 0)),
    ),
    "switch": (lambda i: lax.switch(i, [lambda: 0, lambda: 1]), lambda n: within(n, 0, 1)),
    "tril": (
        lambda i: jnp.tril(jnp.ones((1, SIZE), int), i).sum(),
        lambda n: within(n + 1, 0, SIZE),
    ),
    "triu": (
        lambda i: jnp.triu(jnp.ones((1, SIZE), int), i).sum(),
        lambda n: within(SIZE - n, 0, SIZE),
    ),
    "searchsorted": (lambda i: jnp.searchsorted(i[None], SIZE), lambda n: n < SIZE),
    "isin": (lambda i: jnp.isin(i, np.array([2**63 - 1, -1])), lambda n: n in (2**63 - 1, -1)),
    "less": (lambda i: i < jnp.uint64(2**63), lambda n: n < 2**63),
    "sign of a power": (lambda i: jnp.bfloat16(-1) ** i, lambda n: (-1) ** (n % 2)),
    "empty loop": (
        lambda i: lax.fori_loop(jnp.maximum(i, 1), jnp.minimum(i, 1), lax.add, 0 * i),
        lambda n: 0,
    ),
}


@every_integer_type
def test_an_unchecked_integer_of_any_type(run, dtype):
    every_path = run(lambda i: {name: path(i) for name, (path, _) in UNCHECKED.items()})
    for value in awkward_values(dtype):
        found = {name: x.item() for name, x in every_path(jnp.array(value, dtype)).items()}
        assert found == {name: model(value) for name, (_, model) in UNCHECKED.items()}, value


def test_a_python_integer_compares_and_clips_by_its_value_even_when_traced(run):
    def uses(x, n):
        return x == n, x < n, x.clip(0, n), x ** abs(n)

    assert run(uses)(jnp.uint8(3), 259) == (False, True, 3, 3**259 % 256)
    assert run(uses)(jnp.uint8(3), -253) == (False, False, 0, 3**253 % 256)


def test_a_loops_counter_never_wraps(run):
    total = run(lambda start, stop: lax.fori_loop(start, stop, lambda i, t: t + i.astype(int), 0))
    assert total(jnp.uint8(0), 256) == sum(range(256))
    assert total(jnp.uint8(5), -1) == 0
    with pytest.raises(ValueError, match="would reach 199, which int8 cannot hold"):
        total(jnp.int8(0), 200)
    assert total(jnp.int64(-2), jnp.uint64(2)) == -2


def test_counts_and_ranges_at_the_ends_of_their_types(run):
    repeat = run(lambda counts: jnp.repeat(jnp.arange(3), counts, total_repeat_length=3))
    assert repeat(jnp.array([1, 2**63, 2**63], "uint64")).tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match="cannot make -1 copies"):
        repeat(jnp.array([2, -1, 2]))
    highest = run(lambda: jnp.arange(2**64 - 1, 2**64 - 3, -1, "uint64"))()
    assert highest.tolist() == [2**64 - 1, 2**64 - 2]
    divided = run(lambda x: x.at[jnp.array([0, 0])].divide(jnp.int8(16)))(jnp.array([64], "int8"))
    assert divided == 0.25
    assert run(lambda x: jnp.delete(x, np.int8(-100)))(TABLE)[200] == 201


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_a_sparse_index_of_any_type(run, dtype):
    read = run(lambda i: (sparse.CSR((jnp.ones(1), i[None], jnp.arange(2)), (1, SIZE)) @ TABLE)[0])
    for value in awkward_values(dtype):
        if 0 <= value < SIZE:
            assert read(jnp.array(value, dtype)) == value
        else:
            with pytest.raises((IndexError, ValueError), match="index"):
                read(jnp.array(value, dtype))
