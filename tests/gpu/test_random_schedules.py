"""Placement, layouts and the cooperation of threads keep what a program means.

LAMINA_FUZZ_SEEDS=FIRST:LAST runs other seeds.
"""

import os

import numpy as np
import pytest

from codegen.test_random_kernels import random_program
from lamina.codegen.gpu import blas, grids, host, launches, layout
from lamina.execution.device_executable import DeviceExecutable
from lamina.passes.fusion import footprints, gpu, gpu_tiles
from passes.interpreter import CheckFailedError, run

SEEDS = range(*map(int, os.environ.get("LAMINA_FUZZ_SEEDS", "0:60").split(":")))


def shrink_the_card(monkeypatch, seed):
    """Brings grids, tiles, splits and calls of GEMM down to sizes that are quick to test."""
    for module, sizes in {
        gpu: {"BLOCK_WORK": 64, "BLOCK_WORK_IN_LOOPS": 256, "LARGEST_BLOCK": 64},
        gpu_tiles: {"TILE_POINTS": 256, "RUN": 4},
        footprints: {"SHORTEST_SPLIT_SUM": 16},
        layout: {"STEPS_WORTH_A_SPLIT": 2, "RESIDENT_THREADS": (64, 2048)[seed // 3 % 2]},
        host: {"MOST_PARAMETERS": 2} if seed % 3 == 0 else {},
        grids: {"MOST_IN_ORDER": 8},
        blas: {"LARGE_PRODUCT": 1 if seed % 4 else 1 << 40, "SHALLOW_PRODUCT": 0},
        launches: {"MOST_SHARED_BYTES": 0, "MOST_STACK_BYTES": 0} if seed % 5 == 0 else {},
    }.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_interpreted(seed, any_gpu, monkeypatch):
    if seed % 7 > 1:
        shrink_the_card(monkeypatch, seed)
    function, arguments = random_program(2 * seed + any_gpu.id % 2)
    executable = DeviceExecutable(function, [], "a test", any_gpu)
    try:
        expected = run(function, *arguments)
    except CheckFailedError:
        with pytest.raises((IndexError, ValueError)):
            executable(*arguments)
        return
    for actual, wanted in zip(executable(*arguments), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
