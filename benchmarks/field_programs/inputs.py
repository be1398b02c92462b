"""Random arguments that are the same in every process."""

import numpy as np


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def doubles(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)
