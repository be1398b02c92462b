"""Arrays, `jit`, `grad` and `vmap`, as a first tutorial meets them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import grad, jacobian, jit, random, vmap
from jax.typing import ArrayLike


def leaky(x: ArrayLike, slope: float = 0.1) -> jax.Array:
    return jnp.where(x > 0, x, slope * jnp.expm1(x))


x = jnp.linspace(-2.0, 2.0, 5)
print(repr(x), isinstance(x, jax.Array), x.nbytes)
print(leaky(x), jit(leaky)(x).block_until_ready())
print(repr(jnp.arange(3)), repr(jnp.asarray(2.0)), repr(jnp.array(np.ones(2))))

slope = grad(lambda x: jnp.sum(jax.nn.softplus(x) ** 2))
print(slope(x), grad(jit(grad(jit(grad(jnp.tanh)))))(0.5))
print(jacobian(jnp.cumprod)(x[:3]))

matrix_key, batch_key = random.split(random.key(7))
matrix, batch = random.normal(matrix_key, (4, 6)), random.normal(batch_key, (3, 6))
by_loop = jnp.stack([matrix @ row for row in batch])
np.testing.assert_allclose(jit(vmap(lambda row: matrix @ row))(batch), by_loop, atol=1e-5)
print(by_loop)

with jax.named_scope("shapes"):
    print(jax.eval_shape(jnp.outer, x, batch))
print(jax.typeof(batch).shape, len(jax.make_jaxpr(leaky)(x).in_avals))
