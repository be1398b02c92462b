"""What a call of a `lamina.graph` executor costs, beside the same function under `jit`."""

import numpy as np

import lamina
import lamina.numpy as jnp
from benchmarks import report
from benchmarks.measure import fastest_call
from lamina import graph as ng

FEATURES, BATCH, RATE = 8, 16, 0.01


def training_step(layers):
    """A step of gradient descent with a variable in each layer, as a graph and as a function."""
    features, batch = ng.make_axis(FEATURES), ng.make_axis(BATCH, "N")
    x, y = ng.placeholder([features, batch]), ng.placeholder([features, batch])
    scales, out = [ng.variable([features], initial_value=1) for _ in range(layers)], x
    for scale in scales:
        out = ng.tanh(out * scale)
    error = ng.squared_L2(out - y, out_axes=())
    updates = [ng.assign(scale, scale - RATE * ng.deriv(error, scale)) for scale in scales]

    def loss(scales, x, y):
        for scale in scales:
            x = jnp.tanh(x * scale[:, None])
        return ((x - y) ** 2).sum()

    def step(scales, x, y):
        value, slopes = lamina.value_and_grad(loss)(scales, x, y)
        return value, [scale - RATE * slope for scale, slope in zip(scales, slopes, strict=True)]

    return ng.ExecutorFactory().executor(ng.sequential([*updates, error]), x, y), lamina.jit(step)


def main():
    x, y = np.random.default_rng(0).normal(size=(2, FEATURES, BATCH)).astype(np.float32)
    rows = []
    for layers in (1, 10, 100):
        executor, step = training_step(layers)
        state = [[jnp.ones(FEATURES, np.float32)] * layers]
        for _ in range(3):
            value, state[0] = step(state[0], x, y)
            np.testing.assert_allclose(executor(x, y), value, rtol=1e-5)
        ours = fastest_call("executor(x, y)", executor=executor, x=x, y=y)
        plain = fastest_call("_, state[0] = step(state[0], x, y)", step=step, state=state, x=x, y=y)
        rows.append([str(layers), *map(report.duration, (ours, plain, ours - plain))])
    report.table("A training step", ["variables", "executor", "jit", "difference"], rows)


if __name__ == "__main__":
    main()
