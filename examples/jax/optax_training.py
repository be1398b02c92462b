"""Optax trains a network with Adam, clipping and a schedule."""

import jax
import jax.numpy as jnp
import optax

x_key, first_key, second_key = jax.random.split(jax.random.key(0), 3)
points = jax.random.normal(x_key, (256, 2))
labels = (points.prod(1) > 0).astype(int)
params = {
    "hidden": jax.random.normal(first_key, (2, 16)),
    "bias": jnp.zeros(16),
    "output": jax.random.normal(second_key, (16, 2)),
}

schedule = optax.warmup_cosine_decay_schedule(0.0, 0.05, warmup_steps=10, decay_steps=200)
optimiser = optax.chain(
    optax.clip_by_global_norm(1.0), optax.add_noise(1e-8, 0.5, key=0), optax.adam(schedule)
)


def loss(params):
    logits = jnp.tanh(points @ params["hidden"] + params["bias"]) @ params["output"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@jax.jit
def step(params, state):
    value, slopes = jax.value_and_grad(loss)(params)
    updates, state = optimiser.update(slopes, state, params)
    return optax.apply_updates(params, updates), state, value


state = optimiser.init(params)
for count in range(201):
    params, state, value = step(params, state)
    if count % 50 == 0:
        print(f"step {count}: rate {schedule(count):.4f}, loss {value:.4f}")
assert value < 0.1
