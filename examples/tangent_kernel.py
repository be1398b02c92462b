"""Predict a wide network's outputs after training from its kernel before training."""

import numpy as np

import lamina
import lamina.numpy as jnp
from lamina import lax, random, tangents

FEATURES, WIDTH, OUTPUTS = 8, 2048, 2
LEARNING_RATE, STEPS = 1.0, 1000


def network(params, x):
    """Each layer divides by the root of its width, so that the kernel has a limit."""
    hidden = jnp.tanh(x @ params["first"] / np.sqrt(FEATURES) + params["bias"])
    return hidden @ params["second"] / np.sqrt(WIDTH)


@lamina.jit
def train(params, x, y):
    slope = lamina.grad(lambda params: ((network(params, x) - y) ** 2).mean() / 2)

    def step(_, params):
        return lamina.tree.map(lambda p, g: p - LEARNING_RATE * g, params, slope(params))

    return lax.fori_loop(0, STEPS, step, params)


def main():
    keys = iter(random.split(random.key(0), 5))
    shapes = {"first": (FEATURES, WIDTH), "bias": (WIDTH,), "second": (WIDTH, OUTPUTS)}
    params = {name: random.normal(next(keys), shape) for name, shape in shapes.items()}
    x_train, x_test = (random.normal(next(keys), (count, FEATURES)) for count in (48, 16))
    y_train = jnp.sin(x_train[:, :OUTPUTS] + x_train[:, -OUTPUTS:])

    kernel = tangents.empirical_kernel_fn(network)
    predict = tangents.gradient_descent_mse(
        kernel(x_train, None, params, "ntk"), y_train, kernel(x_test, x_train, params, "ntk")
    )
    before = network(params, x_test)
    _, predicted = predict(LEARNING_RATE * STEPS, network(params, x_train), before)

    after = network(train(params, x_train, y_train), x_test)
    moved, missed = (float(jnp.linalg.norm(after - other)) for other in (before, predicted))
    print(f"Training moved the test outputs by {moved:.3f}.")
    print(f"The kernel's prediction of them is off by {missed:.3f}, or {missed / moved:.1%}.")
    return missed / moved


if __name__ == "__main__":
    main()
