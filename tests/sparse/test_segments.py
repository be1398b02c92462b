"""The loop over ragged segments, against NumPy's evaluation of the same primitives."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lamina
import lamina.numpy as jnp
from lamina import lax, sparse
from lamina.primitives.indexing import Gather, Scatter
from lamina.primitives.segments import SegmentIds
from sparse.samples import skewed_offsets


def uses_of_segments(offsets, values):
    """The ids meet each kind of kernel: maps, reductions, running totals, products and scatters."""
    count, ids = len(offsets) - 1, SegmentIds(len(values))(offsets)
    table = jnp.cos(jnp.arange(count * 9.0)).reshape(count, 9)
    column, rows = Gather((0,))(table[:, 0], ids), Gather((0,))(table, ids)
    other = SegmentIds(len(values))(offsets[::-1] * -1 + len(values))
    return [
        *(Scatter((0,), how)(table[:, 1], values, ids) for how in ("add", "max", "set")),
        Scatter((0,), "add")(table, rows * values[:, None], ids),
        Scatter((1,), "min")(table.T[:3], rows[:, :3] * values[:, None], ids),
        Scatter((0,), "add")(table[:, 2], column * values, other),
        *(ids, ids[::-1], ids[1:] - ids[:-1], (column * values).sum(), (column * values).argmax()),
        *((rows * values[:, None]).sum(axis) for axis in (0, 1)),
        *(jnp.cumsum(column * values), rows @ table[:3].T, jnp.pad(column, 2)),
        lax.fori_loop(0, 3, lambda _, x: Scatter((0,), "add")(x, Gather((0,))(x, ids), ids), table),
    ]


def check(function, *arguments, backend=None):
    found = lamina.jit(function, backend=backend)(*arguments)
    for result, wanted in zip(found, function(*lamina.device_put(arguments)), strict=True):
        assert_allclose(result, wanted, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(("count", "size"), [(1, 5), (3, 30), (40, 333), (3000, 100_000)])
def test_every_kind_of_kernel_walks_skewed_segments(count, size):
    check(uses_of_segments, skewed_offsets(count, size), np.sin(np.arange(size)))


def test_a_gpu_searches_for_them():
    check(uses_of_segments, skewed_offsets(40, 3000), np.sin(np.arange(3000)), backend="simulated")


def test_sparse_arrays_run_on_a_gpu():
    def attend(x, features):
        return (sparse.softmax(sparse.sddmm(x, features, features.T)) @ features).var()

    offsets, generator = skewed_offsets(50, 900), np.random.default_rng(0)
    x = sparse.CSR((np.ones(900), generator.integers(0, 50, 900), offsets), (50, 50))
    arguments = x.sum_duplicates(), generator.normal(size=(50, 4))
    check(
        lambda *a: lamina.tree.leaves(lamina.grad(attend, (0, 1))(*a)),
        *arguments,
        backend="simulated",
    )


def test_offsets_that_differ_by_lane_of_a_loop():
    def shrink(offsets, values):
        def step(values):
            ids = SegmentIds(len(values))(offsets)
            return values / Gather((0,))(Scatter((0,), "add")(jnp.ones(3), values, ids), ids)

        return [lax.while_loop(lambda values: values.max() > 0.1, step, values)]

    offsets = np.stack([skewed_offsets(3, 9, seed) for seed in range(20)])
    check(lamina.vmap(shrink), offsets, np.arange(180.0).reshape(20, 9) / 100)


def test_malformed_offsets_stay_inside_the_arrays():
    @lamina.jit
    def use(offsets, values):
        ids = SegmentIds(len(values))(offsets)
        return ids, Scatter((0,), "max")(jnp.zeros(99), values, ids)

    generator, values = np.random.default_rng(0), np.ones(300_000)
    for reach in (10, 400_000, 2**31 - 1, 2**63 - 1):
        for _ in range(10):
            ids, peaks = use(generator.integers(-reach, reach, 100), values)
            assert 0 <= ids.min() <= ids.max() < 99
            assert np.isin(peaks, (0, 1)).all()


def test_a_long_float32_segment_is_summed_accurately():
    size = 3_000_000
    x = sparse.CSR((np.full(size, 0.1, np.float32), np.arange(size), [0, 3, size]), (2, size))
    assert_allclose(lamina.jit(lambda x: x.sum(1))(x), [0.3, 0.1 * (size - 3)], rtol=1e-6)


THREADED = """
import hashlib, numpy as np, lamina
from sparse.samples import skewed_offsets
generator, size, rows = np.random.default_rng(0), 400_000, 5000
data, vector = generator.normal(size=size).astype("f4"), generator.normal(size=rows).astype("f4")
parts = data, generator.integers(0, rows, size), skewed_offsets(rows, size)
run = lambda x: x @ vector + vector @ x + x.sum(1)
result = lamina.jit(run)(lamina.sparse.CSR(parts, (rows, rows)))
print(hashlib.sha256(result.tobytes()).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    def digest(threads):
        environment = {**os.environ, "LAMINA_THREADS": str(threads)}
        command = [sys.executable, "-c", THREADED]
        return subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1])

    assert digest(1) == digest(3)


@pytest.mark.parametrize("run_length", [1, 5, 12, 100])
def test_sorted_ids_land_and_are_read_in_runs(run_length):
    def uses_of_ids(ids, values):
        count = len(values) // run_length
        reductions = lamina.ops.segment_sum, lamina.ops.segment_max, lamina.ops.segment_min
        totals = [reduce(values, ids, count) for reduce in reductions]
        return [*totals, values[:count].at[ids].get(mode="clip")]

    # The ids run past both ends, so that some runs are dropped, or wrap.
    ids = np.random.default_rng(0).integers(-3, 2001 // run_length + 3, 2001, np.int32)
    check(uses_of_ids, np.sort(ids), np.sin(np.arange(2001)))


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_segment_totals_keep_their_dtype_in_later_arithmetic(name, dtype):
    totals = getattr(lamina.ops, f"segment_{name}")(np.ones(3, dtype), np.array([0, 1, 1]), 2)
    assert (2 + totals).dtype == dtype
