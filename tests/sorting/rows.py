"""Inputs that show a wrong order, and what NumPy makes of them."""

import ml_dtypes
import numpy as np

FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
DTYPES = [*FLOATS, "bool", "int8", "uint16", "int32", "uint32", "int64", "uint64"]


def awkward(shape, dtype, seed=0):
    """Random values with many ties, the type's extremes, and both signs of zero and NaN."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = rng.integers(limits.min, limits.max, shape, dtype)
        special = np.array([limits.min, limits.max, 0, 1, limits.max // 2 + 1], dtype)
    else:
        values = rng.normal(size=shape).astype(dtype)
        tiny = ml_dtypes.finfo(dtype).smallest_subnormal
        special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny, 1], dtype)
    return np.where(rng.random(shape) < 0.3, rng.choice(special, shape), values)


def stable_order(x, axis=-1):
    return np.argsort(x.astype("float32") if x.dtype.kind == "V" else x, axis, kind="stable")


def greatest(x, k):
    """Top-k by Python's own stable sort."""
    rows = x.reshape(-1, x.shape[-1])
    rows = rows.tolist() if x.dtype.kind in "biu" else rows.astype(float).tolist()
    best = [
        sorted(range(len(row)), key=lambda i: (0, 0) if row[i] != row[i] else (1, -row[i]))[:k]
        for row in rows
    ]
    indices = np.array(best, "int32").reshape(*x.shape[:-1], k)
    return np.take_along_axis(x, indices, -1), indices


def assert_same(result, expected):
    """Equal in type and value, and in the signs of zeros and NaNs."""
    result = np.asarray(result)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if result.dtype.kind not in "biuc":
        result, expected = result.astype(float), expected.astype(float)
        np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))
    np.testing.assert_array_equal(result, expected)


def assert_sorted(x, values, order):
    assert_same(order, stable_order(x))
    assert_same(values, np.take_along_axis(x, stable_order(x), -1))
