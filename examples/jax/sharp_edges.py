"""Purity, updates, indices out of range, static arguments and promotion."""

import functools

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def noisy(x):
    print("tracing for", x.shape, x.dtype, isinstance(x, jax.core.Tracer))
    return x + 1


noisy(1.0), noisy(2.0), noisy(jnp.ones(2, int))
jax.clear_caches()
noisy(3.0)

grid = jnp.zeros((3, 4))
try:
    grid[1] = 1.0
except TypeError:
    print("immutable")
print(grid.at[1].set(1.0).at[::2, 2:].add(5.0))

digits = jnp.arange(10.0)
print(digits[12], digits.at[12].get(mode="fill", fill_value=-1), digits.at[12].set(0).sum())


def ramp(x, steps):
    return x * jnp.arange(steps) if steps > 2 else x


try:
    jax.jit(ramp)(2.0, 4)
except jax.errors.TracerBoolConversionError:
    print(jax.jit(ramp, static_argnames="steps")(2.0, steps=4))


@functools.partial(jax.jit, static_argnums=1, inline=True)
def normalised(x, axis):
    with jax.ensure_compile_time_eval():
        length = jnp.prod(jnp.array(x.shape))
    return x.reshape(int(length)) / x.sum(axis).max()


print(normalised(jnp.ones((2, 3)), 0))
print((jnp.int8(1) + 2).dtype, (jnp.ones(1, "bfloat16") * np.float32(2)).dtype)
with jax.enable_x64(True):
    print(jnp.ones(1).dtype)
