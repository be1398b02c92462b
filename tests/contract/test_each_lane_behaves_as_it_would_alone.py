"""Under `vmap`, a finished loop or an untaken branch raises nothing, and has no NaN or effect."""

import pytest

import lamina
import lamina.numpy as jnp
from lamina import lax, vmap


def test_a_finished_lane_raises_no_error(run):
    table = jnp.array([3, 2, 99, 99])

    def hops(i):
        return lax.while_loop(lambda s: s[0] < 4, lambda s: (table[s[0]], s[1] + 1), (i, 0))[1]

    assert run(vmap(hops))(jnp.array([0, 1, 2, 50])).tolist() == [2, 2, 1, 0]
    with pytest.raises(IndexError):
        run(vmap(hops))(jnp.array([0, -9]))


def test_an_untaken_branch_raises_no_error(run):
    def look_up(i):
        return lax.switch(i // 3, [lambda: jnp.arange(3)[i], lambda: 2 ** (i - 3), lambda: -i])

    assert run(vmap(look_up))(jnp.array([2, 5, 9, 0])).tolist() == [2, 4, -9, 0]


def test_no_nan_is_made(run):
    def lane(x):
        x = lax.cond(x > 0, jnp.sqrt, jnp.negative, x)
        return lax.while_loop(lambda u: u > 2, lambda u: jnp.sqrt(u - 2), x)

    with lamina.debug_nans(True):
        assert run(vmap(lane))(jnp.array([-1.0, 121.0])).tolist() == [1, 1]


def test_a_lane_that_would_never_finish_an_untaken_loop_does_not_enter_it(run):
    def halvings(n):
        return lax.cond(
            n > 0, lambda: lax.while_loop(lambda m: m % 2 == 0, lambda m: m // 2, n), lambda: n
        )

    assert run(vmap(halvings))(jnp.array([24, 0, 7])).tolist() == [3, 0, 7]


def test_only_a_lanes_own_effects_run_in_nested_control_flow(run, note):
    def lane(n):
        def step(i, _):
            return lax.cond(i % 2 == 0, note, lambda _: None, 10 * n + i)

        return lax.fori_loop(0, n, step, None) or n

    run(vmap(lane))(jnp.array([3, 0, 1]))
    assert note == [30, 32, 10]
