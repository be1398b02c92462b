"""Train a small network with its batch cut among the devices.

    LAMINA_CPU_DEVICES=4 python examples/data_parallel.py
    mpiexec -n 4 python examples/data_parallel.py --mpi

The step is written for one device. Only its arguments say where the rows are.
"""

import sys

import numpy as np

import lamina
import lamina.numpy as jnp
from lamina.sharding import Mesh, NamedSharding
from lamina.sharding import PartitionSpec as P


def loss(params, x, y):
    hidden = jnp.tanh(x @ params["hidden"])
    return jnp.mean((hidden @ params["output"] - y) ** 2)


def step(params, x, y):
    value, gradient = lamina.value_and_grad(loss)(params, x, y)
    return lamina.tree.map(lambda p, g: p - 0.5 * g, params, gradient), value


def problem(rows=512, features=32, width=128, outputs=16):
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[0]))

    x = rng.standard_normal((rows, features), np.float32)
    params = {"hidden": weights(features, width), "output": weights(width, outputs)}
    return params, x, np.tanh(x @ weights(features, outputs))


def shardings(devices):
    mesh = Mesh(devices, "batch")
    return NamedSharding(mesh, P()), *[NamedSharding(mesh, P("batch"))] * 2


def main(steps=200):
    params, x, y = lamina.device_put(problem(), shardings(lamina.devices()))
    train = lamina.jit(step)
    for _ in range(steps):
        params, value = train(params, x, y)
    if lamina.process_index() == 0:
        print(f"loss {float(value):.6f} on {lamina.device_count()} devices")
    return float(value)


if __name__ == "__main__":
    if "--mpi" in sys.argv:
        lamina.distributed.initialize()
    main()
