"""Each way in which a vector reads at run-time places gives the elements that NumPy does."""

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from backend.guarded import Guards
from backend.small_machines import shrunk
from lamina.backend.targets.cpu import host_target

LENGTH, COUNT = 301, 203
PATTERNS = {
    "one place": lambda rng: np.full(COUNT, LENGTH - 1),
    "two far apart": lambda rng: np.repeat([0, LENGTH - 1], [COUNT - 100, 100]),
    "sorted": lambda rng: np.sort(rng.integers(0, LENGTH, COUNT)),
    "falling": lambda rng: np.arange(LENGTH)[::-1][:COUNT].copy(),
    "close, in no order": lambda rng: rng.integers(LENGTH - 5, LENGTH, COUNT),
    "anywhere": lambda rng: rng.integers(0, LENGTH, COUNT),
    # Sixteen lanes span 30 to 33 elements, either side of what two vectors hold.
    "at the window's edge": lambda rng: np.cumsum(rng.uniform(1.9, 2.3, COUNT)) % LENGTH,
}


@pytest.fixture
def slow_gathers(monkeypatch):
    """As on AMD's CPUs, whose gathers reload their indices."""
    monkeypatch.setattr(type(host_target()), "has_quick_gather", property(lambda _: False))


@pytest.mark.parametrize("length", [9, 33, 100, 256, LENGTH])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64", "int8", "bool"])
def test_elements_are_those_of_numpy(dtype, length):
    rng = np.random.default_rng(0)
    table = rng.integers(0, 2 if dtype == "bool" else 100, (2, length)).astype(dtype)
    read = lamina.jit(lambda table, places: (table[1, places], table[:, places]))
    for name, pattern in PATTERNS.items():
        places = pattern(rng).astype(np.int32) % length
        row, rows = read(table, places)
        np.testing.assert_array_equal(row, table[1, places], name, strict=True)
        np.testing.assert_array_equal(rows, table[:, places], name, strict=True)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_a_few_indices_may_wrap_or_lie_outside(mode, dtype, slow_gathers, monkeypatch):
    # On a small machine, these kernels are long enough to reload their indices.
    Guards(monkeypatch, at_end=True).target = shrunk(host_target())
    rng = np.random.default_rng(0)
    table, updates = (rng.integers(1, 100, count).astype("float32") for count in (LENGTH, COUNT))

    def read_and_add(table, places, updates):
        at = jnp.asarray(table).at[places]
        return at.get(mode=mode, fill_value=0), at.add(updates, mode=mode)

    compiled = lamina.jit(read_and_add)
    for name, pattern in PATTERNS.items():
        places = pattern(rng).astype(dtype)
        places[rng.integers(0, COUNT, 4)] = -1, -LENGTH - 1, LENGTH, np.iinfo(dtype).max - LENGTH
        pairs = zip(
            compiled(table, places, updates), read_and_add(table, places, updates), strict=True
        )
        for actual, expected in pairs:
            np.testing.assert_array_equal(actual, expected, name, strict=True)


def test_a_kernel_may_overwrite_the_indices_that_it_gathers_by(slow_gathers):
    table = np.arange(3000, dtype="float32")
    places = np.random.default_rng(0).integers(0, 2900, 9000, "int32")

    def walk(table, places):
        def step(_, carry):
            at, total = carry
            return at + 1, total + table.at[at].get(mode="clip")

        return lamina.lax.fori_loop(0, 5, step, (places, jnp.zeros(len(places), table.dtype)))

    np.testing.assert_array_equal(lamina.jit(walk)(table, places)[1], 5 * places + 10)
