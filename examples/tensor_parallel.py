"""Train a residual network whose wide layers are cut among the devices.

    LAMINA_CPU_DEVICES=4 python examples/tensor_parallel.py
    mpiexec -n 4 python examples/tensor_parallel.py --mpi

Each block's first matrix is cut by columns and its second by rows, so no device ever holds a whole
one, or a whole wide activation. A block costs one reduction forwards, and one backwards.
"""

import sys

import numpy as np

import lamina
import lamina.numpy as jnp
from lamina.sharding import Mesh, NamedSharding
from lamina.sharding import PartitionSpec as P


def loss(blocks, x, y):
    for block in blocks:
        x = x + lamina.nn.gelu(x @ block["up"]) @ block["down"]
    return jnp.mean((x - y) ** 2)


def step(blocks, x, y):
    value, gradient = lamina.value_and_grad(loss)(blocks, x, y)
    return lamina.tree.map(lambda p, g: p - 0.5 * g, blocks, gradient), value


def problem(rows=128, features=32, width=256, depth=2):
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(shape[0]))

    blocks = [
        {"up": weights(features, width), "down": weights(width, features)} for _ in range(depth)
    ]
    x = rng.standard_normal((rows, features), np.float32)
    return blocks, x, np.sin(x @ weights(features, features))


def shardings(devices, depth=2):
    mesh = Mesh(devices, "model")
    block = {"up": NamedSharding(mesh, P(None, "model")), "down": NamedSharding(mesh, P("model"))}
    return [block] * depth, *[NamedSharding(mesh, P())] * 2


def main(steps=200):
    blocks, x, y = lamina.device_put(problem(), shardings(lamina.devices()))
    train = lamina.jit(step)
    for _ in range(steps):
        blocks, value = train(blocks, x, y)
    if lamina.process_index() == 0:
        print(f"loss {float(value):.6f} on {lamina.device_count()} devices")
    return float(value)


if __name__ == "__main__":
    if "--mpi" in sys.argv:
        lamina.distributed.initialize()
    main()
