"""Solve a heat equation on a grid that is cut into strips, and differentiate the solution.

    LAMINA_CPU_DEVICES=4 python examples/sharded_solve.py
    mpiexec -n 4 python examples/sharded_solve.py --mpi

In each step of conjugate gradients a device sends one row to each neighbour, and two numbers to
all. The gradient is a second solve of the same kind.
"""

import sys

import numpy as np

import lamina
import lamina.numpy as jnp
from lamina.scipy.sparse.linalg import cg
from lamina.sharding import Mesh, NamedSharding
from lamina.sharding import PartitionSpec as P


def loss(cooling, source):
    """The mean square of the steady temperature."""

    def heat_lost(u):
        edged = jnp.pad(u, 1)
        neighbours = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
        return (4 + cooling) * u - neighbours

    temperature, _ = cg(heat_lost, source, tol=1e-10)
    return jnp.mean(temperature**2)


step = lamina.value_and_grad(loss)


def problem(rows=96, columns=64):
    rng = np.random.default_rng(0)
    return rng.uniform(0.05, 0.1, (rows, columns)), rng.standard_normal((rows, columns))


def shardings(devices):
    return (NamedSharding(Mesh(devices, "rows"), P("rows")),) * 2


def main():
    cooling, source = lamina.device_put(problem(), shardings(lamina.devices()))
    value, gradient = lamina.jit(step)(cooling, source)
    slope = float(gradient.sum())  # Every rank takes part in a sum, though only one prints it.
    if lamina.process_index() == 0:
        print(f"loss {float(value):.6f} on {lamina.device_count()} devices, slope {slope:.6f}")
    return float(value), slope


if __name__ == "__main__":
    if "--mpi" in sys.argv:
        lamina.distributed.initialize()
    main()
