"""What loops and branches compute, run alone, inside jit and by NumPy."""

import logging

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import lamina
import lamina.numpy as jnp
from control.programs import compiled_ir, ops_named
from lamina import jit, lax


def test_while_loop_with_a_tuple(run):
    def steps_to_ten(start):
        return lax.while_loop(lambda s: s[0] < 10, lambda s: (s[0] + 1, s[1] + 1), (start, 0))[1]

    assert [run(steps_to_ten)(start) for start in (2, 3, 12)] == [8, 7, 0]


def sum_by_fori(values, count):
    def step(i, state):
        return state[0], state[1] + lax.dynamic_index_in_dim(state[0], i, keepdims=False)

    return lax.fori_loop(0, lax.min(len(values), count), step, (values, 0.0))[1]


def sum_by_while(values, count):
    def step(state):
        values, count, i, total = state
        return values, count, i + 1, total + values[i]

    return lax.while_loop(
        lambda s: (s[2] < s[1]) & (s[2] < len(s[0])), step, (values, count, 0, 0.0)
    )[3]


@pytest.mark.parametrize("total", [sum_by_fori, sum_by_while])
def test_bounds_known_only_at_run_time(run, total):
    values = np.random.default_rng(0).normal(size=10)
    for count in (-1, 0, 5, 10, 15):
        assert_allclose(run(total)(values, count), values[: max(count, 0)].sum())


def test_a_body_is_traced_and_may_call_a_jitted_closure(run):
    traces = []

    def count_up(stride):
        def step(value):
            traces.append(value)
            return jit(lambda u: u + stride)(value)

        return lax.while_loop(lambda value: value < 100, step, 0)

    assert run(count_up)(7) == 105
    assert len(traces) == (15 if run.is_python else 1)


@pytest.mark.parametrize(("reverse", "unroll"), [(False, 1), (True, 1), (True, 4), (False, True)])
def test_scan(run, reverse, unroll):
    xs = {"rows": np.arange(99.0).reshape(11, 9), "signs": np.arange(11) % 3 == 0}

    def step(carry, x):
        carry = jnp.where(x["signs"], -carry, carry) / 2 + x["rows"]
        return carry, (carry.sum(), None)

    carry, sums = np.ones(9), np.empty(11)
    for i in range(11)[:: -1 if reverse else 1]:
        carry = (-carry if xs["signs"][i] else carry) / 2 + xs["rows"][i]
        sums[i] = carry.sum()
    last, (stacked, nothing) = run(
        lambda xs: lax.scan(step, jnp.ones(9), xs, None, reverse, unroll)
    )(xs)
    assert_allclose(last, carry)
    assert_allclose(stacked, sums)
    assert nothing is None


def test_scan_with_no_xs(run):
    powers = run(lambda: lax.scan(lambda c, _: (2 * c, c), 1, length=4))()
    assert powers[0] == 16 and powers[1].tolist() == [1, 2, 4, 8]


def test_weak_carries_promote_one_after_another(run):
    def step(c, x):
        return (c[0] + x, c[1] + c[0], c[2] + c[1]), None

    result = run(lambda xs: lax.scan(step, (0.0, 0.0, 0), xs)[0])(jnp.ones(4, "float32"))
    assert [(float(x), x.dtype) for x in result] == [(4, "float32"), (6, "float32"), (4, "float32")]
    reset = run(lambda x: lax.fori_loop(0, 2, lambda i, u: 1, x))(np.float32(5))
    assert reset == 1 and reset.dtype == "float32"


def test_the_counter_has_the_type_of_the_bounds(run):
    def last_index(lower, upper):
        return lax.fori_loop(lower, upper, lambda i, _: i, np.int8(0))

    assert run(last_index)(np.int8(-100), np.int8(100)) == 99


def test_cond_and_switch(run):
    choose = run(lambda p, x: lax.cond(p, lambda u: {"y": u + 1}, lambda u: {"y": 0}, x)["y"])
    assert [choose(p, 2.0) for p in (True, False, 3, 0.0)] == [3, 0, 3, 0]
    pick = run(lambda i, x: lax.switch(i, [jnp.negative, jnp.square, lambda u: u + x], operand=x))
    assert [pick(i, 3.0) for i in (-5, 0, 1, 2, 9, np.uint64(2**63))] == [-3, -3, 9, 6, 6, 6]


def test_only_steps_and_branches_that_run_are_checked(run):
    x = jnp.arange(4.0)
    assert run(lambda i: lax.cond(i < 4, lambda: x[i], lambda: -1.0))(jnp.array(9)) == -1
    total = run(lambda n: lax.fori_loop(0, n, lambda i, t: t + x[i], 0.0))
    assert total(4) == 6
    with pytest.raises(IndexError, match=r"test_loops\.py"):
        total(5)


@pytest.mark.parametrize(
    "miss",
    [lambda x: x[7], lambda x: x.at[-5].add(1)[0], lambda x: x[:0][x.argmax()]],
    ids=["read", "write", "empty"],
)
def test_an_index_that_is_sure_to_miss_is_an_error_only_where_it_runs(run, miss):
    def branch(x, is_taken):
        return lax.cond(is_taken, miss, jnp.sum, x)

    def loop(x, steps):
        return lax.fori_loop(0, steps.astype(int), lambda _, total: total + miss(x), x.sum())

    for function in (branch, loop):
        slope = run(lamina.grad(function))
        assert slope(jnp.ones(4), jnp.array(False)).tolist() == [1] * 4
        with pytest.raises(IndexError, match=r"(?s)out of bounds.*test_loops\.py"):
            slope(jnp.ones(4), jnp.array(True))


def test_an_update_in_place_reads_the_old_values(run):
    start = np.arange(40)
    result = run(lambda x: lax.fori_loop(0, 3, lambda _, u: u.at[1:].set(u[:-1]), x))(
        jnp.array(start)
    )
    assert_array_equal(result, np.maximum(start - 3, 0))


@pytest.mark.parametrize("batch_size", [None, 0, 1, 3, 7, 20])
def test_map(batch_size):
    xs = np.arange(14.0).reshape(7, 2)
    sums, doubles = lax.map(lambda x: (x.sum(), 2 * x), xs, batch_size=batch_size)
    assert_array_equal(sums, xs.sum(1))
    assert_array_equal(doubles, 2 * xs)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 12])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_keeps_the_order(length, reverse):
    matrices = np.random.default_rng(0).normal(size=(3, length, 2, 2))
    order, expected = slice(None, None, -1 if reverse else 1), matrices.copy()
    for i in range(1, length):
        expected[:, order][:, i] = expected[:, order][:, i - 1] @ matrices[:, order][:, i]
    assert_allclose(lax.associative_scan(jnp.matmul, matrices, reverse, axis=1), expected)


def test_cumlogsumexp():
    x = np.array([-np.inf, -np.inf, 1000, 1000, 3, np.inf, np.inf, np.nan, 0])
    with np.errstate(invalid="ignore"):
        assert_allclose(jit(lax.cumlogsumexp)(x), np.logaddexp.accumulate(x))
    tied = np.array([1.0, 1.0, 2.0])
    slopes = lamina.grad(lambda x: lax.cumlogsumexp(x, reverse=True)[0])(tied)
    assert_allclose(slopes, scipy.special.softmax(tied))


def test_a_loop_outside_jit_compiles_once_for_all_the_values_it_closes_over(caplog):
    with caplog.at_level(logging.DEBUG, "lamina"):
        for count, rate in [(3, 1.25), (4, 1.75), (6, 7.0)]:
            rates = jnp.full(5, rate) + jnp.arange(5)
            result = lax.fori_loop(0, jnp.array(count), lambda _, u: u * rates - rate, rates)  # noqa: B023
            assert result[0] == np.polyval([1, *[-1] * count, 0], rate)
    assert len(caplog.records) == 1


def test_the_counter_proves_indices_to_be_in_range():
    def differences(x, start):
        return lax.fori_loop(start, len(x), lambda i, t: t + x[i] * x[i - 1], 0.0)

    assert not ops_named(compiled_ir(lambda x: differences(x, 1), np.ones(50)), "check")
    assert ops_named(compiled_ir(differences, np.ones(50), 1), "check")


def loop_of(step, init):
    return lambda: lax.fori_loop(0, 3, lambda _, carry: step(carry), init)


BAD_INPUT = [
    (
        loop_of(lambda c: {"h": c["h"][1:]}, {"h": np.ones(3)}),
        TypeError,
        r"`carry\['h'\]` goes in as float64\[3\] and comes out as float64\[2\]",
    ),
    (
        loop_of(lambda c: (c[0], c[1] / 2), (0.0, np.int32(1))),
        TypeError,
        r"`carry\[1\]` goes in as int32\[\] and comes out as float",
    ),
    (
        loop_of(lambda c: c[0], (0.0, 1.0)),
        TypeError,
        r"takes \(float64\[\], float64\[\]\) and returns float64\[\]",
    ),
    (loop_of(lambda c: c, "text"), TypeError, "`carry` is of type str"),
    (
        lambda: lax.while_loop(lambda c: c, lambda c: c - 1, 3),
        TypeError,
        "boolean scalar, but it returned int64",
    ),
    (lambda: lax.while_loop(0, abs, abs), TypeError, "needs a function"),
    (lambda: lax.fori_loop(0, 2.5, lambda i, c: c, 0), TypeError, "must be an integer scalar"),
    (lambda: lax.scan(lambda c, x: c, 0, length=2), TypeError, "must return a pair"),
    (lambda: lax.scan(lambda c, x: (c, x), 0), ValueError, "nothing to run along"),
    (lambda: lax.scan(lambda c, x: (c, x), 0, 1.0), ValueError, "holds a scalar"),
    (lambda: lax.scan(lambda c, x: (c, x), 0, np.ones(3), 4), ValueError, r"one length.*\[3, 4\]"),
    (lambda: lax.scan(lambda c, x: (c, x), 0, length=2, unroll=-1), ValueError, "`unroll`"),
    (lambda: lax.cond(np.ones(2) > 0, abs, abs, 1), TypeError, "must be a scalar"),
    (lambda: lax.switch(0, []), ValueError, "at least one branch"),
]


@pytest.mark.parametrize(("program", "error", "message"), BAD_INPUT)
def test_bad_input_is_explained(run, program, error, message):
    with pytest.raises(error, match=message) as caught:
        run(program)()
    assert "test_loops.py" in str(caught.value)


def test_what_only_tracing_can_refuse():
    with pytest.raises(
        TypeError, match=r"`result\[0\]` is int32\[\] in `false_fun` and float64\[2\]"
    ):
        lax.cond(True, lambda: [np.ones(2)], lambda: [np.int32(0)])
    with pytest.raises(TypeError, match="one tree structure, but branch 0 returns"):
        lax.switch(0, [lambda: 1, lambda: (1, 2)])
    with pytest.raises(ValueError, match="unrolled only if its bounds are known"):
        jit(lambda n: lax.fori_loop(0, n, lambda i, c: c + i, 0, unroll=2))(4)
    with pytest.raises(lamina.errors.TracerBoolConversionError, match="body of fori_loop"):
        lax.fori_loop(0, 3, lambda i, c: c if i else -c, 1)
