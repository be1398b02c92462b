"""Rules of one's own: for stability, for clipping, and through a fixed point."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import custom_jvp, custom_vjp, grad, lax


@custom_jvp
def soft_floor(x):
    return jnp.log1p(jnp.exp(x))


soft_floor.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))
print(grad(soft_floor)(200.0), jax.vmap(jax.jit(grad(soft_floor)))(jnp.arange(3.0)))


@custom_vjp
def limit_slope(x, limit):
    return x


limit_slope.defvjp(lambda x, limit: (x, limit), lambda limit, g: (jnp.clip(g, -limit, limit), None))
print(jax.vmap(grad(lambda x: limit_slope(x, 2.0) ** 3))(jnp.linspace(0, 2, 5)))


@jax.custom_gradient
def reversed_slope(x, y):
    return x * y, lambda g: (-g * y, g * x)


print(reversed_slope(3.0, 4.0), jax.jit(grad(reversed_slope, (0, 1)))(3.0, 4.0))


@partial(custom_vjp, nondiff_argnums=(0,))
def settle(step, start, *constants):
    return lax.fori_loop(0, 60, lambda _, x: step(x, *constants), start)


def settle_forward(step, start, *constants):
    rest = settle(step, start, *constants)
    return rest, (rest, constants)


def settle_backward(step, saved, g):
    rest, constants = saved
    _, pull_back = jax.vjp(step, rest, *constants)
    adjoint = lax.fori_loop(0, 60, lambda _, u: g + pull_back(u)[0], g)
    return jnp.zeros_like(rest), *pull_back(adjoint)[1:]


settle.defvjp(settle_forward, settle_backward)


def cube_root(a):
    step, constants = jax.closure_convert(lambda x: (2 * x + a / x**2) / 3, 1.0)
    return settle(step, 1.0, *constants)


print(jax.value_and_grad(cube_root)(8.0), jax.jit(grad(cube_root))(27.0))
