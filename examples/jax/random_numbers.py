"""Keys, samplers, and a Metropolis chain for each of several keys."""

import jax
import jax.numpy as jnp
import jax.scipy.stats as stats
from jax import lax, random

key = random.key(42)
print(key, random.PRNGKey(42), random.key_data(random.fold_in(key, 1)))
for _ in range(2):
    key, subkey = random.split(key)
    print(random.normal(subkey))

keys = random.split(key, 6)
print(jax.vmap(random.uniform)(keys))
print(random.randint(keys[0], (5,), 0, 100), random.permutation(keys[1], 6))
print(random.bernoulli(keys[2], 0.3, (6,)), random.choice(keys[3], 10, (4,), replace=False))
print(random.categorical(keys[4], jnp.log(jnp.array([0.1, 0.2, 0.7])), shape=(8,)))


def log_density(x):
    return jnp.logaddexp(stats.norm.logpdf(x, -2.0), stats.norm.logpdf(x, 2.0, 0.5))


def chain(key):
    def step(x, key):
        move_key, accept_key = random.split(key)
        proposal = x + 2 * random.normal(move_key)
        accept = jnp.log(random.uniform(accept_key)) < log_density(proposal) - log_density(x)
        x = lax.select(accept, proposal, x)
        return x, (x, accept)

    return lax.scan(step, jnp.zeros(()), random.split(key, 200))[1]


samples, accepted = jax.jit(jax.vmap(chain))(keys)
print(samples.shape, samples.mean(1), accepted.sum(1))
