"""Fusion, buffer plans and schedules keep what a program means, at every vector width.

The programs hold small whole numbers, so results are exact in any order of summation. Their
buffers lie against guard pages, so a stray load or store ends the test run.
LAMINA_FUZZ_SEEDS=FIRST:LAST runs other seeds.
"""

import os
import random

import numpy as np
import pytest

from codegen.guarded import run_guarded
from lamina.codegen.cpu import point, schedule, staging
from lamina.passes import plan_buffers
from lamina.passes.fusion import footprints, products, tile_sizes, tiles
from lamina.targets import cpu
from lamina_dialects.ir import Block, Function, Value
from lamina_dialects.types import F32, F64, I32, I64, TensorType
from passes.interpreter import CheckFailedError, run
from passes.random_ir import Writer

SHAPES = [(37,), (300,), (64, 3), (70, 33), (9, 130), (17, 2, 19), (33, 3, 3), (8, 16, 16)]
SHAPES += [(129, 1), (2, 50), (260, 10), (40, 6, 6), (5,), (3, 70, 9), (32, 32)]
SEEDS = range(*map(int, os.environ.get("LAMINA_FUZZ_SEEDS", "0:240").split(":")))


class KernelWriter(Writer):
    """Adds the patterns that the back end has rules for."""

    def write(self, count):
        for _ in range(count):
            super().write(1)
            if self.values[-1].dtype == self.dtype and self.rng.random() < 0.7:
                self.values.append(self.bounded(self.values[-1]))

    def bounded(self, x):
        if self.rng.random() < 0.3:  # A remainder is dear, so fusion stores it.
            return self.build("rem", x, self.build.constant(5, x.dtype))
        low, high = (self.build.constant(limit, x.dtype) for limit in (-4, 5))
        return self.build("min", self.build("max", x, low), high)

    def spread(self, x, shape, axes):
        kept = tuple(axis for axis in range(len(shape)) if axis not in axes)
        return self.build("broadcast", x, shape=shape, axes=kept)

    def step_normalise(self, x):
        if x.type.size:
            axes, combine = self.axes(x), self.rng.choice(["add", "max", "min"])
            total = self.bounded(self.build("reduce", x, combine=combine, axes=axes))
            return self.build("sub", x, self.spread(total, x.shape, axes))
        return None

    def step_arg_reduce(self, x):
        for axis in self.axes(x)[:1] if x.type.size else ():
            combine = self.rng.choice(["max", "min"])
            found = self.build("arg_reduce", x, combine=combine, axis=axis)
            return self.build("convert", found, dtype=x.dtype)
        return None

    def step_product(self, x):
        axes, columns = self.axes(x)[:2], self.rng.choice([1, 3, 9, 20, 70])
        if x.type.size > 10_000:
            return None
        shape, cut = [x.shape[axis] for axis in axes], self.rng.randint(0, len(axes) // 2)
        place = self.rng.randint(0, len(axes))
        theirs = tuple(axis + (axis >= place) for axis in range(len(axes)))
        other = self.like((*shape[:place], columns, *shape[place:]), x.dtype)
        return self.build(
            "dot_general",
            x,
            other,
            lhs_batch=axes[:cut],
            rhs_batch=theirs[:cut],
            lhs_contract=axes[cut:],
            rhs_contract=theirs[cut:],
            keeps_zeros=x.dtype != I32 and self.rng.random() < 0.5,
        )

    def step_gram_matrix(self, x):
        if x.type.rank != 2 or max(x.shape) > 300:
            return None
        contracted = dict.fromkeys(["lhs_contract", "rhs_contract"], (self.rng.randint(0, 1),))
        none = {"lhs_batch": (), "rhs_batch": (), "keeps_zeros": False}
        return self.build("dot_general", x, x, **none, **contracted)

    def step_stencil(self, x):
        if not x.shape or min(x.shape) < 3:
            return None
        total, ones = None, (1,) * x.type.rank
        for _ in range(3):
            starts = tuple(self.rng.randint(0, 2) for _ in x.shape)
            limits = tuple(start + n - 2 for start, n in zip(starts, x.shape, strict=True))
            part = self.build("slice", x, starts=starts, limits=limits, strides=ones)
            total = part if total is None else self.build("add", total, part)
        starts = [self.build.constant(1, I64)] * x.type.rank
        return self.build("dynamic_update_slice", x, total, *starts)

    def step_many_indices(self, x):
        if not x.shape or not 0 < x.type.size < 2000:
            return None
        axes, shape = self.axes(x)[:1] or (0,), (self.rng.choice([9, 40]),)
        noise = self.build.constant(np.sort(self.numbers(shape, I64)) * 3, I64)
        index = self.rng.choice([noise, self.index(shape)])
        taken = self.build("gather", x, index, axes=axes)
        combine = self.rng.choice(["set", "add", "max"])
        return self.updated(x, taken, "scatter", taken, index, axes=axes, combine=combine)

    def step_lanes(self, x):
        if not x.shape or self.depth or x.shape[0] > 130:
            return None
        counts = self.build.constant(self.numbers(x.shape[:1], I64), I64)
        row, count = TensorType(x.shape[1:], x.dtype), TensorType((), I64)
        body = self.region([row, count], [])
        return self.build.op("lanes", x, counts, count=x.shape[0], regions=[body])


def random_program(seed):
    rng, dtype = random.Random(seed), (F32, F64, I32)[seed % 3]
    types = [TensorType(rng.choice(SHAPES), dtype) for _ in range(2)] + [TensorType((), I64)]
    arguments = [Value(type) for type in types]
    writer = KernelWriter(rng, dtype, arguments, depth=0)
    writer.write(8)
    body = Block(arguments, writer.build.ops, [writer.values[-1], writer.pick(), writer.pick()])
    return Function("main", body), [writer.numbers(*type) for type in types]


@pytest.fixture
def small_tiles(monkeypatch):
    """Brings tiles, tasks and split sums down to sizes that are quick to test."""
    for module, sizes in {
        tiles: {"TASK_WORK": 512, "WORTH_TILING": 1024, "L2_BYTES": 512},
        tile_sizes: {"TASK_WORK": 512, "SHARED_TILE_BYTES": 1024, "RUN": 16, "SHARE_OF_A_SUM": 4},
        footprints: {"SHORTEST_SPLIT_SUM": 16, "UPDATES_PER_PARTIAL": 1},
        schedule: {"LARGE_KERNEL": 64},
        staging: {"SMALLEST_KERNEL": 64, "FEWEST_READS": 2},
        plan_buffers: {"WORTH_OVERWRITING": 64},
        products: {"SMALLEST_MIRRORED": 9},
        point: {"UNCACHED_BYTES": 64, "FAR_BYTES": 64},
    }.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_interpreted(seed, request):
    if seed % 2:
        request.getfixturevalue("small_tiles")
    target = cpu.host_target()
    if seed % 5 < 2 and target.has("avx2"):
        target = cpu.target_named(("haswell", "x86-64-v2")[seed % 5])
    function, arguments = random_program(seed)
    results = run_guarded(function, target, arguments, at_end=seed % 4 < 2)
    try:
        expected = run(function, *arguments)
    except CheckFailedError:
        assert results is None
        return
    for actual, wanted in zip(results, [*expected, *arguments], strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
