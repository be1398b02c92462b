"""Train a small neural network to read the 8x8 handwritten digits that scikit-learn ships.

The loss is written for one image. `vmap` maps it over a batch, `grad` differentiates that, and
`jit` turns the whole step, with its update, into one native function.
"""

import itertools
import time

import numpy as np
from sklearn.datasets import load_digits

import lamina
import lamina.numpy as jnp

WIDTHS = (64, 256, 128, 10)
TRAINING_IMAGES = 1400
STEPS = 300
LEARNING_RATE = 0.1
MOMENTUM = 0.9


def initial_layers(rng):
    return [
        (
            jnp.asarray(rng.normal(0, inputs**-0.5, (inputs, outputs)), "float32"),
            jnp.zeros(outputs, "float32"),
        )
        for inputs, outputs in itertools.pairwise(WIDTHS)
    ]


def logits(layers, pixels):
    *hidden_layers, (last_weights, last_bias) = layers
    activations = pixels
    for weights, bias in hidden_layers:
        activations = lamina.nn.relu(activations @ weights + bias)
    return activations @ last_weights + last_bias


def image_loss(layers, pixels, digit):
    return -lamina.nn.log_softmax(logits(layers, pixels))[digit]


def mean_loss(layers, images, digits):
    return lamina.vmap(image_loss, (None, 0, 0))(layers, images, digits).mean()


@lamina.jit
def step(layers, velocities, images, digits):
    loss, gradients = lamina.value_and_grad(mean_loss)(layers, images, digits)
    velocities = lamina.tree.map(
        lambda v, g: MOMENTUM * v - LEARNING_RATE * g, velocities, gradients
    )
    return lamina.tree.map(jnp.add, layers, velocities), velocities, loss


@lamina.jit
def accuracy(layers, images, digits):
    return (logits(layers, images).argmax(-1) == digits).mean()


def main():
    rng = np.random.default_rng(0)
    images, digits = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    seen, unseen = np.split(rng.permutation(len(digits)), [TRAINING_IMAGES])
    training_set = lamina.device_put((images[seen], digits[seen]))

    layers = initial_layers(rng)
    velocities = lamina.tree.map(jnp.zeros_like, layers)
    seconds = []
    for count in range(STEPS):
        start = time.perf_counter()
        layers, velocities, loss = step(layers, velocities, *training_set)
        seconds.append(time.perf_counter() - start)
        if count % 50 == 0:
            print(f"step {count:3}: loss {float(loss):.4f}")

    correct = float(accuracy(layers, images[unseen], digits[unseen]))
    print(f"accuracy on {len(unseen)} unseen images: {correct:.1%}")
    print(f"first step, with its compile: {1e3 * seconds[0]:.0f} ms")
    print(f"median step, over {TRAINING_IMAGES} images: {1e3 * np.median(seconds):.2f} ms")


if __name__ == "__main__":
    main()
