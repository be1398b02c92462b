"""Branches and loops that compile, and printing from inside them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback


@jax.jit
def collatz_steps(n):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


print(collatz_steps(27), jax.vmap(collatz_steps)(jnp.arange(1, 10)))
print([float(lax.switch(i, [jnp.sin, jnp.cos, jnp.negative], 1.0)) for i in range(4)])


def fibonacci(i, table):
    return table.at[i].set(table[i - 1] + table[i - 2])


print(lax.fori_loop(2, 10, fibonacci, jnp.ones(10, jnp.int32)))


def smoothed(rate, xs):
    return lax.scan(lambda mean, x: (mean + rate * (x - mean),) * 2, 0.0, xs)[1]


signal = jnp.sin(jnp.arange(8.0))
print(smoothed(0.3, signal), jax.grad(lambda rate: smoothed(rate, signal)[-1])(0.3))
print(lax.associative_scan(jnp.maximum, signal), lax.map(jnp.square, signal[:3]))
print(jnp.piecewise(signal, [signal < 0, signal > 0.5], [-1, 1, lambda x: x]))

seen = []


@jax.jit
def watched(x):
    def step(x, i):
        jax.debug.print("step {i}: {x}", i=i, x=x, ordered=True)
        io_callback(lambda x: seen.append(float(x)), None, x, ordered=True)
        return 2 * x, None

    x, _ = lax.scan(step, x, jnp.arange(3))
    return jax.pure_callback(np.sqrt, jax.ShapeDtypeStruct((), x.dtype), x)


result = watched(2.0)
jax.effects_barrier()
print(result, seen)
