"""Filters in one and two dimensions, pooling, a spectrum and attention."""

import jax
import jax.numpy as jnp
from jax import lax, random
from jax.scipy.signal import convolve2d

signal = jnp.sin(jnp.linspace(0, 6, 12))
print(jnp.convolve(signal, jnp.ones(3) / 3, mode="same"))
print(convolve2d(signal.reshape(3, 4), jnp.ones((2, 2)), mode="same"))
print(jnp.abs(jnp.fft.rfft(signal)))

image_key, kernel_key, token_key = random.split(random.key(1), 3)
images = random.uniform(image_key, (2, 8, 8, 3))
kernel = random.normal(kernel_key, (3, 3, 3, 4))
layout = lax.conv_dimension_numbers(images.shape, kernel.shape, ("NHWC", "HWIO", "NHWC"))
print(layout)


@jax.jit
def features(kernel, images):
    filtered = lax.conv_general_dilated(images, kernel, (1, 1), "SAME", dimension_numbers=layout)
    window = (1, 2, 2, 1)
    return lax.reduce_window(jax.nn.gelu(filtered), -jnp.inf, lax.max, window, window, "VALID")


pooled = features(kernel, images)
print(pooled.shape, pooled.mean((1, 2)))
print(jax.jit(jax.grad(lambda kernel: features(kernel, images).mean()))(kernel)[1, 1])
print(lax.conv_transpose(images, kernel, (2, 2), "SAME").shape)


@jax.jit
def attend(tokens):
    scores = jnp.einsum("qd,kd->qk", tokens, tokens, precision=lax.Precision.HIGHEST)
    causal = jnp.tril(jnp.ones(scores.shape, bool))
    return jax.nn.softmax(jnp.where(causal, scores / tokens.shape[1] ** 0.5, -jnp.inf)) @ tokens


print(attend(random.normal(token_key, (4, 3))))
