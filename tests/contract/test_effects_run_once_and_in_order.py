"""An effect runs once each time the Python program would reach it, and in that order."""

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import checkpoint, debug, grad, jit, lax, vmap


def without_jit(function):
    def run(*arguments):
        with lamina.disable_jit():
            return function(*arguments)

    return run


RUNNERS = {
    "eager": lambda function: function,
    "numpy": without_jit,
    "jit": jit,
    "gpu": lambda function: jit(function, backend="simulated"),
}


@pytest.fixture(params=RUNNERS.values(), ids=RUNNERS)
def run(request):
    """Effects reach the host by another path from NumPy's loops and from a GPU."""
    return request.param


def test_effects_are_neither_dropped_merged_nor_reordered(run, note):
    def function(x):
        late, early = jnp.exp(x).sum() * 0 + 1, x[0]
        note(late), note(early), note(early)
        jit(lambda: note(7))()
        return x

    compiled = run(function)
    for _ in range(3):  # The third call takes the native path.
        compiled(jnp.full(300, 2.0))
    assert note == [1, 2, 2, 7] * 3


def test_a_function_with_no_results_still_runs(note):
    assert jit(note)(3) is None
    assert note == [3]


def test_an_invariant_effect_stays_in_its_loop(run, note):
    count = run(lambda n: lax.fori_loop(0, n, lambda _, total: note(1) or total + 1, 0))
    assert count(0) == 0 and note == []
    assert count(3) == 3 and note == [1, 1, 1]


def test_a_loops_test_and_body_take_turns(run, note):
    run(lambda n: lax.while_loop(lambda i: note(-i) or i < n, lambda i: note(i) or i + 1, 1))(3)
    assert note == [-1, 1, -2, 2, -3]


@pytest.mark.parametrize("reverse", [False, True])
def test_an_unrolled_scan(run, note, reverse):
    steps = run(lambda xs: lax.scan(lambda c, x: (c, note(x)), 0, xs, reverse=reverse, unroll=2))
    steps(jnp.arange(5))
    assert note == sorted(range(5), reverse=reverse)


def test_only_the_chosen_branch(run, note):
    choose = run(lambda i: lax.switch(i, [lambda k=k: note(k) or i for k in range(3)]))
    for index in (2, 0, 9):
        choose(index)
    assert note == [2, 0, 2]


def test_many_heavy_lanes_stay_in_order(note):
    def lane(number, row):
        return lax.cond(number % 3 > 0, lambda: note(number) or jnp.exp(row).sum(), lambda: 0.0)

    jit(vmap(lane))(jnp.arange(200), jnp.zeros((200, 5000)))
    assert note == [number for number in range(200) if number % 3]


def test_nested_maps_and_shared_arguments(run, note):
    run(vmap(vmap(lambda x: note(-1) or note(x) or x)))(jnp.arange(6).reshape(2, 3))
    assert note == [-1, 0, 1, 2, 3, 4, 5]


def test_no_lanes_no_effects(run, note):
    run(vmap(lambda x: note(x) or x))(jnp.zeros(0))
    assert note == []


@pytest.mark.parametrize("width", [1, 100])
def test_a_mapped_scan_goes_step_by_step_at_any_size(note, width):
    def steps(row):
        return lax.scan(lambda c, _: (note(c[0]) or c + 1, None), row, length=2)[0]

    jit(vmap(steps))(jnp.array([[10] * width, [20] * width]))
    assert note == [10, 20, 11, 21]


def doubling_loops(note):
    def double(x):
        note(x)
        return x * x / x * 2

    return {
        "scan": lambda x: lax.scan(lambda c, _: (double(c), None), x, length=3)[0],
        "while": lambda x: lax.while_loop(lambda c: c < 5, double, x),
        "cond": lambda x: lax.cond(x > 0, lambda v: double(double(double(v))), double, x),
        "checkpoint": checkpoint(lambda x: double(jit(double)(checkpoint(double)(x)))),
        "checkpointed_scan": checkpoint(
            lambda x: lax.fori_loop(0, 3, lambda _, c: checkpoint(double)(c), x)
        ),
    }


@pytest.mark.parametrize("name", doubling_loops(None))
def test_derivatives_run_the_forward_effects_once(note, name):
    function = doubling_loops(note)[name]
    for derivative, expected in (
        (jit(grad(function)), 8),
        (grad(jit(function)), 8),
        (lamina.jacfwd(function), 8),
        (jit(grad(grad(function))), 0),
    ):
        assert derivative(1.0) == expected
        assert note == [1, 2, 4]
        note.clear()


def test_gradients_of_lanes_that_differ(note):
    def lane(x):
        return lax.while_loop(lambda c: c < 4, lambda c: note(c) or c * c, x)

    slopes = jit(grad(lambda x: vmap(lane)(x).sum()))(jnp.array([1.5, 9.0, 3.0]))
    assert slopes.tolist() == [13.5, 1, 6]
    assert note == [1.5, 2.25, 3]


def test_a_backward_rule_can_show_cotangents(run, note):
    shown = lamina.custom_vjp(lambda x: x)
    shown.defvjp(lambda x: (x, None), lambda _, cotangent: (note(cotangent) or cotangent,))
    run(grad(lambda x: lax.fori_loop(0, 3, lambda _, c: 2 * shown(c), x)))(1.0)
    assert note == [2, 4, 8]


def test_checkpoint_saves_what_an_effect_gave():
    draws = iter([2.0, 3.0])

    @checkpoint
    def scaled(x):
        return jnp.sin(x) * lamina.io_callback(lambda: next(draws), x)

    assert jit(grad(scaled))(0.0) == 2
    assert list(draws) == [3]


def test_nothing_runs_after_a_failed_check(run, note):
    def function(x, indices):
        def step(total, index):
            note(index)
            unused = x[index]  # noqa: F841
            note(100)
            return total + 1, None

        total = lax.scan(step, 0, indices)[0]
        note(200)
        return total

    with pytest.raises(IndexError):
        run(function)(jnp.ones(4), jnp.array([1, 9, 2]))
    assert note == [1, 100, 9]


@pytest.mark.parametrize("name", ["jit", "gpu"])
def test_nothing_runs_after_a_check_fails_in_a_large_kernel(note, name):
    indices = np.zeros(100_000, np.int32)
    indices[-1] = 4
    with pytest.raises(IndexError):
        RUNNERS[name](lambda x, i: (note(1), x[i] * 2, note(2)))(jnp.ones(4), indices)
    assert note == [1]


def test_an_effect_sees_a_carry_before_it_is_updated_in_place(run):
    seen = []

    def step(index, x):
        updated = x.at[index].set(1.0)
        debug.callback(seen.append, x)
        return updated

    run(lambda x: lax.fori_loop(0, 4, step, x))(jnp.zeros(50_000))
    assert [float(x.sum()) for x in seen] == [0, 1, 2, 3]


def test_lanes_take_their_own_branches_and_steps(run, note):
    def lane(n):
        lax.cond(n > 1, note, lambda _: None, -n)
        return lax.while_loop(lambda i: i < n, lambda i: note(10 * n + i) or i + 1, 0)

    assert run(vmap(lane))(jnp.array([1, 0, 3])).tolist() == [1, 0, 3]
    assert note == [-3, 10, 30, 31, 32]
