"""A multilayer perceptron, trained on spirals by minibatches that NumPy makes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from jax.nn import initializers, one_hot, relu
from jax.scipy.special import logsumexp

rng = np.random.default_rng(0)
labels = rng.integers(3, size=384)
radius = rng.uniform(0.2, 1, 384)
angle = 2 * np.pi * labels / 3 + 2 * radius + rng.normal(0, 0.1, 384)
points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)

sizes = [2, 32, 32, 3]
params = [
    (initializers.he_normal()(key, (m, n)), jnp.zeros(n))
    for key, m, n in zip(random.split(random.key(0), 3), sizes, sizes[1:], strict=False)
]


def predict(params, x):
    for w, b in params[:-1]:
        x = relu(jnp.dot(x, w) + b)
    logits = x @ params[-1][0] + params[-1][1]
    return logits - logsumexp(logits)


predict_batch = jax.vmap(predict, in_axes=(None, 0))


def loss(params, x, y):
    return -jnp.mean(jnp.sum(predict_batch(params, x) * one_hot(y, 3), axis=1))


@jax.jit(donate_argnums=0)
def update(params, x, y):
    value, slopes = jax.value_and_grad(loss)(params, x, y)
    return jax.tree.map(lambda p, slope: p - 0.1 * slope, params, slopes), value


@jax.jit
def accuracy(params):
    return jnp.mean(jnp.argmax(predict_batch(params, points), axis=1) == labels)


with jax.default_device(jax.devices("cpu")[0]), jax.default_matmul_precision("highest"):
    for epoch in range(5):
        for batch in rng.permutation(384).reshape(-1, 32):
            params, value = update(params, points[batch], labels[batch])
        print(f"epoch {epoch}: loss {value:.4f}, accuracy {accuracy(params):.3f}")
