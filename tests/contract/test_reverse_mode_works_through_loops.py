"""Reverse mode works through `while_loop` and run-time bounds, to any order and under `vmap`."""

import pytest

import lamina.numpy as jnp
from lamina import grad, lax, vmap


def by_while(x, count):
    return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] * x), (0, 1.0))[1]


def by_fori(x, count):
    return lax.fori_loop(0, count, lambda _, product: product * x, 1.0)


every_loop = pytest.mark.parametrize("power", [by_while, by_fori])


@every_loop
def test_for_any_number_of_steps(run, power):
    slope = run(grad(power))
    assert [slope(2.0, jnp.array(count)) for count in (5, 1, 0, -3)] == [80, 1, 0, 0]
    assert slope(1.0, jnp.array(100_000)) == 100_000


@every_loop
def test_to_any_order(run, power):
    assert run(grad(grad(grad(power))))(2.0, jnp.array(5)) == 5 * 4 * 3 * 2**2


@every_loop
def test_inside_and_outside_vmap(run, power):
    x, counts = jnp.array([2.0, 3.0, 0.5]), jnp.array([5, 0, 2])
    assert run(vmap(grad(grad(power))))(x, counts).tolist() == [160, 0, 2]
    assert run(grad(lambda x, counts: vmap(power)(x, counts).sum()))(x, counts).tolist() == [
        80,
        0,
        1,
    ]
