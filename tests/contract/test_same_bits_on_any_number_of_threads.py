"""One program on one kind of CPU gives the same bits, however its work is split."""

import os
import subprocess
import sys

import numpy as np
import pytest

import lamina

SPLIT_SUMS = """
import hashlib, numpy as np, lamina, lamina.numpy as jnp

def sums(x, bins):
    counted = jnp.zeros(50, x.dtype).at[bins].add(x[:, 0])
    band = jnp.zeros(len(x) + 90, x.dtype).at[(jnp.arange(len(x)) + bins)[:, None] + bins[:5]]
    totals = x.sum(), x.sum(0), x.T @ x, lamina.nn.softmax(x).mean(0), x.argmax(0)
    return *totals, counted, band.add(x[:, :5], mode="drop")

def unsummed(x, wide):  # More threads cut these into more tasks, and shorter tiles.
    layers = lamina.nn.softmax(jnp.sin(x[:4001] @ x[:37]) * 1e9) @ x[:37]
    paths = lamina.lax.fori_loop(0, 50, lambda _, y: jnp.cos(y), wide[:9])
    return layers, paths, jnp.sin(1e5 * wide).sum(1), wide[1:] - jnp.tanh(wide[:-1])

def matmuls(a, b):  # Threads cut the tiles of these along both sides.
    tiny = a.at[200].multiply(1e-36).astype(jnp.bfloat16)  # Only some blocks may underflow.
    halves = jnp.dot(tiny, b.astype(tiny.dtype), preferred_element_type="f")
    masked = jnp.triu(a) @ b  # Where its sums start follows from a tile's first row.
    return a @ b, b.T @ a.T, a[:12] @ b, a[0] @ b, halves, masked

def factors(a):
    z = a[:150, :150] + 1j * a[-150:, :150]
    return *jnp.linalg.qr(z), jnp.linalg.solve(z, z.T), jnp.linalg.cholesky(z @ z.conj().T)

rng = np.random.default_rng(0)
x, bins = jnp.array(rng.standard_normal((100_003, 37), "f")), rng.integers(0, 50, 100_003)
results = *sums(x, bins), *lamina.jit(sums)(x, bins)
results += lamina.jit(unsummed)(x, x.ravel()[:203 * 999].reshape(203, 999))
results += lamina.jit(matmuls)(*(rng.standard_normal(s, "f") for s in ((333, 700), (700, 555))))
results += lamina.jit(factors)(rng.standard_normal((300, 150)))
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in results)).hexdigest())
"""


def test_bits_do_not_depend_on_the_number_of_threads():
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", SPLIT_SUMS], env={**os.environ, "LAMINA_THREADS": threads}
        )
        for threads in ("1", "2", "5", "67")
    }
    assert len(digests) == 1


@pytest.mark.parametrize("shape", [(3,), (5, 6), (37, 130), (2000, 301)])
def test_recomputed_copies_of_a_value_have_the_same_bits(run, shape):
    @run
    def has_its_maximum(x, y):
        z = x * y + 0.1
        return (z == z.max(-1, keepdims=True)).any(-1)

    assert np.all(has_its_maximum(*np.random.default_rng(0).standard_normal((2, *shape), "f")))


@pytest.mark.parametrize("width", [50, 139])
def test_a_row_has_the_same_sum_wherever_a_tile_puts_it(width):
    # Eight short rows are summed side by side, and those that are left over one at a time.
    rows = np.random.default_rng(0).standard_normal((1, width), "f").repeat(443, 0)
    sums = lamina.jit(lambda x: x.sum(1))
    assert all(len(np.unique(sums(rows + shift))) == 1 for shift in range(20))
