import numpy as np
import pytest

import lamina

eagerly_and_jitted = pytest.mark.parametrize("run", [lambda f: f, lamina.jit], ids=["eager", "jit"])


def holed(shape, density=0.5, seed=0):
    generator = np.random.default_rng(seed)
    return generator.uniform(0.1, 1, shape) * (generator.random(shape) < density)


def masked_softmax(x, stored, axis):
    weights = np.where(stored, np.exp(x - x.max()), 0)
    sums = weights.sum(axis, keepdims=True)
    return weights / np.where(sums == 0, 1, sums)


def shuffled_with_duplicates(rows=9, columns=7, count=80, seed=1):
    """The parts of a CSR matrix, with empty rows."""
    generator = np.random.default_rng(seed)
    owners = np.sort(generator.choice(np.arange(1, rows - 1, 2), count))
    indptr = np.searchsorted(owners, np.arange(rows + 1))
    return generator.normal(size=count), generator.integers(0, columns, count), indptr


def skewed_offsets(segments, size, seed=0):
    """A few segments hold most positions, and many are empty."""
    shares = np.random.default_rng(seed).permutation(np.arange(1.0, segments + 1) ** -1.5)
    return np.round(np.cumsum([0, *shares]) / shares.sum() * size).astype(np.int32)


def assert_same_pattern(result, model):
    assert type(result) is type(model)
    assert result.shape == model.shape
    for name in ("indptr", "indices") if hasattr(model, "indptr") else ("coords",):
        np.testing.assert_array_equal(getattr(result, name), getattr(model, name))
