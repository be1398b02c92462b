"""Times `lamina.sparse` beside JAX's segment ops, PyTorch's sparse softmax and SciPy's products.

    python -m benchmarks.sparse [--torch PYTHON] [--entries N ...] [--mean N] [--scaling]

PyTorch is timed only if `--torch` names an interpreter that has it, or this one does. Each system
runs in a fresh process, on float32 values and int32 indices.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys

import numpy as np

from benchmarks.measure import fastest_call, measure_calls, started

WIDTH = 16  # Of the dense matrices.
PRODUCTS = {
    "sparse @ vector": (lambda a, x: a @ x, ("n",)),
    "sparse @ matrix": (lambda a, x: a @ x, ("n", WIDTH)),
    "vector @ sparse": (lambda a, x: x @ a, ("n",)),
    "matrix @ sparse": (lambda a, x: x @ a, (WIDTH, "n")),
}


def make_parts(entries, mean, skewed):
    """A square matrix. Skewed rows follow Zipf's law, up to the length of a full row."""
    generator, n = np.random.default_rng(0), max(entries // mean, 2 * mean)
    shares = generator.permutation(1 / np.arange(1, n + 1)) if skewed else np.ones(n)
    for _ in range(50):
        shares = np.minimum(shares * entries / shares.sum(), 0.9 * n)
    indptr = np.round(np.cumsum(np.r_[0, shares]) * entries / shares.sum()).astype(np.int32)
    lengths = np.diff(indptr)
    rows = np.repeat(np.arange(n, dtype=np.int32), lengths)
    # Each entry takes a random column from a band of its own, so the rows are in order.
    band, place = (n // np.maximum(lengths, 1))[rows], np.arange(entries) - indptr[rows]
    indices = (place * band + generator.integers(0, band)).astype(np.int32)
    return generator.standard_normal(entries, np.float32), indices, indptr, rows, n


def dense_operand(shape, n):
    return np.random.default_rng(1).random([n if k == "n" else k for k in shape], np.float32)


def timed(function, *arguments):
    """The seconds for a call, and a number that shows whether the systems agree."""
    checksum = float(np.abs(np.asarray(function(*arguments)), dtype=float).sum())
    return fastest_call("function(*arguments)", function=function, arguments=arguments), checksum


def time_lamina(data, indices, indptr, rows, n):
    import lamina

    matrix = lamina.sparse.CSR((data, indices, indptr), (n, n))
    slopes = lamina.grad(lambda a: (lamina.sparse.softmax(a).data ** 2).sum())
    figures = {"softmax": timed(lamina.jit(lambda a: slopes(a).data), matrix)}
    for name, (product, shape) in PRODUCTS.items():
        operand = lamina.device_put(dense_operand(shape, n))
        figures[name] = timed(lamina.jit(product), matrix, operand)
    return figures


def time_growth(data, indices, indptr, rows, n):
    import lamina

    def attend(a, x):
        return ((lamina.sparse.softmax(lamina.sparse.sddmm(a, x, x.T)) @ x) ** 2).sum()

    matrix = lamina.sparse.CSR((data, indices, indptr), (n, n))
    arguments = matrix, lamina.device_put(dense_operand(("n", WIDTH), n))
    lamina.jit(lambda x: x + 1)(data[:4])  # Starting the compiler takes memory too.
    return measure_calls(lamina.jit(lamina.grad(attend, 1)), arguments, lambda result: result)


def time_jax(data, indices, indptr, rows, n):
    jax = started("jax")

    def loss(data, rows):
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(data), rows, n, indices_are_sorted=True)
        weights = jax.numpy.exp(data - peaks[rows])
        sums = jax.ops.segment_sum(weights, rows, n, indices_are_sorted=True)
        return ((weights / sums[rows]) ** 2).sum()

    slopes, arguments = jax.jit(jax.grad(loss)), jax.device_put((data, rows))
    return {"softmax": timed(lambda: slopes(*arguments).block_until_ready())}


def time_torch(data, indices, indptr, rows, n):
    import torch

    coords = torch.tensor(np.stack([rows, indices]), dtype=torch.int64)
    matrix = torch.sparse_coo_tensor(coords, data, (n, n), check_invariants=True).coalesce()

    def slopes(matrix):
        loss = (torch.sparse.softmax(matrix, 1).values() ** 2).sum()
        return torch.autograd.grad(loss, matrix)[0]._values().numpy()

    return {"softmax": timed(slopes, matrix.requires_grad_())}


def time_scipy(data, indices, indptr, rows, n):
    import scipy.sparse

    matrix = scipy.sparse.csr_array((data, indices, indptr), (n, n))
    return {
        name: timed(f, matrix, dense_operand(shape, n)) for name, (f, shape) in PRODUCTS.items()
    }


def measure(system, case, threads=2, python=sys.executable):
    command = [python, "-m", "benchmarks.sparse", "--measure", json.dumps([system, *case])]
    environment = {**os.environ, "LAMINA_THREADS": str(threads), "OMP_NUM_THREADS": str(threads)}
    return json.loads(subprocess.check_output(command, env=environment))


def compare(case, torch_python):
    one, two = (measure("lamina", case, threads) for threads in (1, 2))
    jax, scipy = measure("jax", case), measure("scipy", case)
    lines = [("softmax", 2, two, "JAX", jax, 5)]
    if torch_python:
        torch = [measure("torch", case, threads, torch_python) for threads in (1, 2)]
        lines += [("softmax", 2, two, "PyTorch", min(torch, key=lambda run: run["softmax"]), 2)]
    for name in PRODUCTS:
        lines += [(name, 1, one, "SciPy", scipy, 1), (name, 2, two, "SciPy", scipy, 1.5)]
    for name, threads, ours, peer, theirs, target in lines:
        (seconds, checksum), (their_seconds, their_checksum) = ours[name], theirs[name]
        np.testing.assert_allclose(checksum, their_checksum, rtol=1e-3, err_msg=name)
        ratio = their_seconds / seconds
        cells = [f"{case[0]:,}", "skewed" if case[2] else "even", name, threads]
        cells += [f"{seconds * 1e6:.1f}", peer, f"{their_seconds * 1e6:.1f}", f"{ratio:.2f}"]
        print(
            "|", " | ".join(map(str, cells)), f"| {target}{'' if ratio >= target else ' MISSED'} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch", default=importlib.util.find_spec("torch") and sys.executable)
    parser.add_argument("--entries", type=int, nargs="+", default=[1000, 10_000_000])
    parser.add_argument("--mean", type=int, default=20, help="entries in a row")
    parser.add_argument("--scaling", action="store_true", help="an attention layer at 1x and 10x")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        system, *case = json.loads(options.measure)
        print(json.dumps(globals()[f"time_{system}"](*make_parts(*case))))
    elif options.scaling:
        for entries in (1_000_000, 10_000_000):
            found = measure("growth", (entries, options.mean, True))
            print(f"{entries:,} entries: {found['run'] * 1e3:.1f} ms, {found['memory'] >> 20} MB")
    else:
        print("| entries | rows | program | threads | µs | peer | its µs | ratio | target |")
        print("|---" * 9 + "|")
        for entries in options.entries:
            for skewed in (False, True):
                compare((entries, options.mean, skewed), options.torch)


if __name__ == "__main__":
    main()
