"""What fusion and threads must not change, and the memory that they must not need."""

import os
import subprocess
import sys

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina.core.lowering import lower
from lamina.passes.pipeline import run_passes
from lamina.targets.cpu import host_target

SPLIT_SUMS = """
import hashlib, numpy as np, lamina, lamina.numpy as jnp

@lamina.jit
def sums(x, bins):
    counted = jnp.zeros(50, x.dtype).at[bins].add(x[:, 0])
    return x.sum(), x.sum(0), x.T @ x, lamina.nn.softmax(x).mean(0), x.argmax(0), counted

rng = np.random.default_rng(0)
results = sums(rng.standard_normal((100_003, 37), "f"), rng.integers(0, 50, 100_003))
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in results)).hexdigest())
"""


def test_bits_do_not_depend_on_the_number_of_threads():
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", SPLIT_SUMS], env={**os.environ, "LAMINA_THREADS": threads}
        )
        for threads in ("1", "2", "5")
    }
    assert len(digests) == 1


@pytest.mark.parametrize("shape", [(3,), (5, 6), (37, 130), (2000, 301)])
def test_recomputed_copies_of_a_value_have_the_same_bits(shape):
    @lamina.jit
    def has_its_maximum(x, y):
        z = x * y + 0.1
        return (z == z.max(-1, keepdims=True)).any(-1)

    assert np.all(has_its_maximum(*np.random.default_rng(0).standard_normal((2, *shape), "f")))


@pytest.mark.parametrize("shape", [(300_000, 3), (3, 300_000), (1000, 2, 1000)])
def test_long_float32_sums_are_accurate_along_any_axis(shape):
    axes = tuple(axis for axis, extent in enumerate(shape) if extent > 3)
    x = jnp.asarray(np.full(shape, 0.1, "f"))
    total = [x.sum(axes), lamina.jit(lambda x: x.sum(axes))(x)]
    exact = np.float64(np.float32(0.1)) * np.prod([shape[axis] for axis in axes])
    np.testing.assert_allclose(total, exact, rtol=1e-6)  # As for NumPy's pairwise sum.


@pytest.mark.parametrize("rows", [3, 20, 700])
@pytest.mark.parametrize("columns", [1, 5, 90])
def test_a_masked_row_of_nans_stays_out_of_a_products_gradient(rows, columns):
    x, keep = np.ones((rows, 40), "f"), np.arange(rows)[:, None] != 1
    x[1] = np.nan
    slopes = lamina.jit(lamina.grad(lambda w, x: jnp.where(keep, x @ w, 0).sum()))
    np.testing.assert_array_equal(slopes(np.ones((40, columns), "f"), x), rows - 1)


def attention(q):
    return lamina.nn.softmax(q @ q.mT) @ q


def pairwise_forces(x):
    apart = x[:, None] - x[None]
    return (apart * ((apart**2).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(0)


@pytest.mark.parametrize(
    ("function", "shape"), [(attention, (2, 4096, 64)), (pairwise_forces, (4096, 3))]
)
def test_no_square_temporary_is_stored(function, shape):
    lowered = lamina.jit(function).lower(lamina.ShapeDtypeStruct(shape, "float32"))
    module = run_passes(lower(lowered.traced.graph, "main")[0], host_target())
    needs = [
        module.operation.attributes[f"lamina.{kind}_bytes"].value
        for kind in ("workspace", "thread")
    ]
    assert sum(needs) < 4 * 4096**2 / 10
