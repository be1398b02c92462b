"""Recover an image from a small, blurred copy, with each of the example optimisers."""

import jax
import jax.numpy as jnp
from jax.example_libraries import optimizers
from jax.scipy.signal import fftconvolve

image = jax.random.uniform(jax.random.key(0), (8, 6))
for method in ("nearest", "bilinear", "bicubic", "lanczos3"):
    resized = jax.image.resize(image, (3, 15), method)
    print(method, *(f"{value:.4f}" for value in resized[1, ::4]))


def degrade(params):
    blurred = fftconvolve(params["gain"] * params["pixels"], jnp.ones((3, 2)) / 6, mode="same")
    return jax.image.resize(blurred, (4, 3), "linear")


seen = degrade({"gain": 1.0, "pixels": image})
loss_and_slopes = jax.jit(jax.value_and_grad(lambda params: ((degrade(params) - seen) ** 2).sum()))

for init, update, get_params in [
    optimizers.sgd(optimizers.piecewise_constant([2], [0.3, 0.1])),
    optimizers.momentum(optimizers.inverse_time_decay(0.1, 2, 0.5, staircase=True), 0.9),
    optimizers.nesterov(optimizers.polynomial_decay(0.1, 3, 0.01), 0.9),
    optimizers.adagrad(0.1),
    optimizers.rmsprop(0.01),
    optimizers.adam(optimizers.exponential_decay(0.05, 10, 0.5)),
]:
    state = init({"gain": jnp.ones(()), "pixels": jnp.zeros((8, 6))})
    for step in range(6):
        loss, slopes = loss_and_slopes(get_params(state))
        state = update(step, optimizers.clip_grads(slopes, 1.0), state)
    print(f"{loss:.4f}")
