"""Whole programs give the same results on a GPU as on the CPU."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import lamina
from benchmarks.campaign import TOLERANCES
from benchmarks.suites import NAMES
from benchmarks.suites import programs as workloads
from benchmarks.workloads import SMALL
from random_programs.program import programs
from test_random_programs import PROGRAM_COUNT, SEED, check


@pytest.mark.parametrize("transforms", ["jit", "grad", "vmap", "vmap_grad"])
@seed(SEED + 1)
@settings(
    max_examples=max(PROGRAM_COUNT // 5, 1),
    deadline=None,  # Each program compiles.
    database=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
@given(draws=st.data())
def test_random_programs(any_gpu, transforms, draws):
    check(draws.draw(programs("grad" in transforms, "vmap" in transforms)), any_gpu)


@pytest.mark.parametrize("name", NAMES)
def test_small_workloads(name):
    devices = lamina.devices("gpu")
    gpu = devices[NAMES.index(name) % len(devices)]
    function, arguments = workloads(lamina, lamina.numpy)[name](SMALL)
    compiled = lamina.jit(function)
    expected = lamina.tree.leaves(compiled(*arguments))
    results = lamina.tree.leaves(compiled(*lamina.device_put(arguments, gpu)))
    for result, wanted in zip(results, expected, strict=True):
        assert result.device is gpu
        tolerance = TOLERANCES.get(wanted.real.dtype, 0) * np.abs(np.asarray(wanted)).max()
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance, strict=True)
