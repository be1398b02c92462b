"""Regression with a Gaussian process, whose parameters follow the marginal likelihood."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
from jax import config, vmap

config.update("jax_enable_x64", True)

x = jnp.linspace(0, 5, 24)
y = jnp.sin(2 * x) + 0.1 * jax.random.normal(jax.random.key(3), x.shape)


def covariance(params, xs, zs):
    amplitude, length = jnp.exp(params[:2])
    return vmap(lambda x: vmap(lambda z: amplitude * jnp.exp(-(((x - z) / length) ** 2)))(zs))(xs)


def noisy_covariance(params):
    return covariance(params, x, x) + jnp.exp(params[2]) * jnp.eye(len(x))


def surprise(params):
    factor = jsp.linalg.cholesky(noisy_covariance(params), lower=True)
    weights = jsp.linalg.cho_solve((factor, True), y)
    return y @ weights / 2 + jnp.log(jnp.diag(factor)).sum()


descend = jax.jit(lambda params: params - 0.02 * jax.grad(surprise)(params))
params = jnp.array([0.0, 0.0, -2.0])
for _ in range(100):
    params = descend(params)
print(jnp.exp(params), jax.jit(surprise)(params))


@jax.jit
def posterior(params, queries):
    kernel, cross = noisy_covariance(params), covariance(params, queries, x)
    mean = cross @ jsp.sparse.linalg.cg(lambda v: kernel @ v, y, tol=1e-12)[0]
    spread = covariance(params, queries, queries) - cross @ jnp.linalg.solve(kernel, cross.T)
    return mean, jnp.sqrt(jnp.diag(spread)), jnp.linalg.eigvalsh(spread)


print(*posterior(params, jnp.array([0.5, 2.5, 6.0])), sep="\n")
