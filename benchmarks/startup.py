"""How long whole scripts take to give their first result, with cold and warm caches."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import duration, table

REPEATS = 4

# The clock starts before the first import. The number that is added decides a cache's hit or miss.
TRIVIAL = """
import sys, time
start = time.perf_counter()
import {system} as api, {system}.numpy, numpy as np
api.jit(lambda x: x + int(sys.argv[1]))(np.ones(4, np.float32)).block_until_ready()
print(time.perf_counter() - start)
"""

# The gradient of a residual network with 24 layers: about two thousand ops.
LARGE = """
import time
start = time.perf_counter()
import {system} as api, {system}.numpy as jnp, numpy as np

def loss(layers, x):
    for w, b in layers:
        centred = x - x.mean(-1, keepdims=True)
        normal = centred / jnp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        x = x + api.nn.gelu(normal @ w + b)
    return (x**2).mean()

layers = [(np.eye(32, dtype=np.float32), np.ones(32, np.float32))] * 24
api.block_until_ready(api.jit(api.grad(loss))(layers, np.eye(16, 32, dtype=np.float32)))
print(time.perf_counter() - start)
"""


def environment(cache, *, jax_caches=False):
    # An installed package has its bytecode cached, so Lamina's checkout must be allowed that too.
    names = {"JAX_PLATFORMS": "cpu", "PYTHONDONTWRITEBYTECODE": "", "LAMINA_CACHE_MB": ""}
    if jax_caches:
        names["JAX_COMPILATION_CACHE_DIR"] = cache
        names["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return {**os.environ, **names, "LAMINA_CACHE_DIR": cache}


def seconds(script, system, cache, number=1, **options):
    command = [sys.executable, "-c", script.format(system=system), str(number)]
    return float(subprocess.check_output(command, env=environment(cache, **options)))


def fastest(measure):
    """For each system, taking turns. The first round is left out: it warms whatever there is."""
    with tempfile.TemporaryDirectory() as cache:
        rounds = [
            [measure(system, cache, number) for system in ("lamina", "jax")]
            for number in range(1, REPEATS + 2)
        ]
    ours, theirs = map(min, zip(*rounds[1:], strict=True))
    return [duration(ours), duration(theirs), f"{theirs / ours:.2f}x"]


def help_seconds():
    command, start = [Path(sys.executable).with_name("lamina"), "--help"], time.perf_counter()
    subprocess.check_output(command, env=environment(""))
    return time.perf_counter() - start


def main():
    cases = {
        "a trivial function that is new to the cache": lambda system, cache, number: seconds(
            TRIVIAL, system, cache, number
        ),
        "the same, in the first process ever": lambda system, cache, number: seconds(
            TRIVIAL, system, f"{cache}/{number}"
        ),
        "a trivial function, warm caches": lambda system, cache, _: seconds(
            TRIVIAL, system, cache, jax_caches=True
        ),
        "a large function, warm caches": lambda system, cache, _: seconds(
            LARGE, system, cache, jax_caches=True
        ),
    }
    rows = [[name, *fastest(measure)] for name, measure in cases.items()]
    rows.append(["`lamina --help`", duration(min(help_seconds() for _ in range(REPEATS))), "", ""])
    table("From the first import to the first result", ["", "Lamina", "JAX", "ratio"], rows)


if __name__ == "__main__":
    main()
