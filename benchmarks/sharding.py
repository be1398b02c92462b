"""Time sharded programs against JAX, and over MPI ranks: `python -m benchmarks.sharding`.

Each figure comes from a process of its own, and is the least time of several rounds.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import started

MPIEXEC = [str(Path(sys.executable).with_name("mpiexec")), "-launcher", "fork"]
LOOPBACK = ["-hosts", "127.0.0.1", "-iface", "lo"]
ROUNDS, ROUND_SECONDS = 7, 0.1
WHOLE_BYTES = 512 << 20


def rows_of(lib, *spec):
    mesh = lib.sharding.Mesh(np.array(lib.devices()), ("x",))
    return lib.sharding.NamedSharding(mesh, lib.sharding.PartitionSpec(*spec))


def averaging(lib, size):
    """Each device moves its vector towards the mean of them all."""
    spec = rows_of(lib, "x")
    step = lib.shard_map(
        lambda x: 0.5 * x + 0.5 * lib.lax.pmean(x, "x"),
        mesh=spec.mesh,
        in_specs=spec.spec,
        out_specs=spec.spec,
    )
    return step, lib.device_put(np.ones(lib.device_count() * size, np.float32), spec), ()


def training(lib, rows, width):
    """A data-parallel step of a network with three layers."""

    def loss(weights, x):
        for matrix in weights:
            x = lib.numpy.tanh(x @ matrix)
        return (x**2).mean()

    def step(weights, x):
        return [w - 1e-3 * g for w, g in zip(weights, lib.grad(loss)(weights, x), strict=True)]

    rng = np.random.default_rng(0)
    weights = list(rng.standard_normal((3, width, width), np.float32) / np.float32(width**0.5))
    x = lib.device_put(rng.standard_normal((rows, width), np.float32), rows_of(lib, "x"))
    return step, lib.device_put(weights, rows_of(lib)), (x,)


PROGRAMS = {
    "pmean, 1 KB": lambda lib: averaging(lib, 256),
    "training, 32 x 32": lambda lib: training(lib, 32, 32),
    "pmean, 16 MB": lambda lib: averaging(lib, 4 << 20),
    "training, 64 x 1024": lambda lib: training(lib, 64, 1024),
    "training, 4096 x 256": lambda lib: training(lib, 4096, 256),
}
COMPUTE_BOUND = "training, 4096 x 256"


def seconds(lib, name, calls=None):
    step, state, fixed = PROGRAMS[name](lib)
    step = lib.jit(step)

    def time_of(count):
        nonlocal state
        start = time.perf_counter()
        for _ in range(count):
            # JAX's host devices can deadlock if calls with collectives are left to queue up.
            state = step(state, *fixed)
            (state[0] if isinstance(state, list) else state).block_until_ready()
        return (time.perf_counter() - start) / count

    time_of(3)
    calls = calls or max(int(ROUND_SECONDS / time_of(3)), 1)
    return min(time_of(calls) for _ in range(ROUNDS))


def peak_growth(lib):
    """Bytes, for making a sharded array and running a stencil and a sum over it."""
    lib.jit(lib.numpy.sum, in_shardings=rows_of(lib, "x"))(np.ones(99))  # Loads the compiler.
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    jnp, shape = lib.numpy, (WHOLE_BYTES >> 12, 1024)
    x = lib.jit(lambda: jnp.ones(shape, np.float32), out_shardings=rows_of(lib, "x"))()
    float(lib.jit(lambda x: jnp.abs(x - jnp.roll(x, 1, 0)).sum())(x))
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) << 10


def work(library, task, names):
    if task == "threads":
        lib = started(library)
        print(json.dumps([seconds(lib, name) for name in names]))
        return
    import lamina

    lamina.distributed.initialize()
    # All ranks must make the same number of calls.
    figure = peak_growth(lamina) if task == "memory" else seconds(lamina, COMPUTE_BOUND, calls=4)
    print(json.dumps([figure]))


def measure(library, task, count, names=()):
    command = [sys.executable, "-m", "benchmarks.sharding", "--worker", library, task, *names]
    options = {"LAMINA_CPU_DEVICES": str(count), "JAX_NUM_CPU_DEVICES": str(count)}
    if task != "threads":
        command, options = (
            [*MPIEXEC, *LOOPBACK, "-n", str(count), *command],
            {"LAMINA_THREADS": "1", "LAMINA_CACHE_MB": "0"},
        )
    done = subprocess.run(command, env=os.environ | options, stdout=subprocess.PIPE, check=True)
    lines = done.stdout.decode().replace("][", "]\n[").split("\n")
    return np.max([json.loads(line) for line in lines if line], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    if worker := parser.parse_args().worker:
        return work(worker[0], worker[1], worker[2:])
    print("| step | devices | JAX, µs | Lamina, µs | speed-up |\n|---|---|---|---|---|")
    for count, names in (2, list(PROGRAMS)), (8, list(PROGRAMS)[:2]):
        times = (1e6 * measure(library, "threads", count, names) for library in ("jax", "lamina"))
        for name, theirs, ours in zip(names, *times, strict=True):
            print(f"| {name} | {count} | {theirs:,.0f} | {ours:,.1f} | {theirs / ours:.1f}x |")
    print(f"\n| ranks of one thread | {COMPUTE_BOUND}, ms | speed-up | peak MiB a rank, for 512 |")
    print("|---|---|---|---|")
    alone = None
    for count in (1, 2, 4):
        (taken,), (peak,) = (measure("lamina", task, count) for task in ("time", "memory"))
        alone = alone or taken
        print(f"| {count} | {1e3 * taken:.1f} | {alone / taken:.2f}x | {peak / 2**20:.0f} |")


if __name__ == "__main__":
    main()
