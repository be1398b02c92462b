"""Random programs give the same results compiled as they do eagerly, on NumPy.

For a long run, set LAMINA_TEST_PROGRAMS to the number of programs for each test, and
LAMINA_TEST_SEED to draw other ones. Only a long run shrinks a failure, since that takes minutes.
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st

import lamina
from lamina.targets.cpu import this_machine
from random_programs.program import programs

IS_LONG_RUN = "LAMINA_TEST_PROGRAMS" in os.environ
PROGRAM_COUNT = int(os.environ.get("LAMINA_TEST_PROGRAMS", 50))
SEED = int(os.environ.get("LAMINA_TEST_SEED", 0))
CPUS = [""] + ["x86-64-v3"] * this_machine().has("avx512f")


@lamina.disable_jit()  # Or its loops would be compiled.
def by_numpy(function, arguments):
    return function(*lamina.device_put(arguments))


def tolerances(program, expected):
    """How far each result may be from its eager value.

    Cancellation can magnify rounding without limit, so no fixed tolerance suits every program.
    We measure it instead: rerun with every rounded value off by an ULP or two, and see how far
    the results move. The factor 8 covers functions that are 4 ULP off, and unlucky draws. The
    second term is for the last operation's own rounding, a long sum's included.
    """
    reruns = []
    for noise_seed in range(3):
        function, arguments = program.load(noise_seed)
        reruns.append(by_numpy(function, arguments))
    return [
        8 * max(largest_finite(widened(other) - widened(result)) for other in others)
        + 16 * program.epsilon * largest_finite(widened(result))
        for result, *others in zip(expected, *reruns, strict=True)
    ]


def widened(array):
    return np.asarray(array).astype(complex if array.dtype.kind == "c" else float)


def largest_finite(array):
    return np.abs(array[np.isfinite(array)]).max(initial=0)


@np.errstate(all="ignore")
def check(program, device=None, compiling=lamina.jit):
    function, arguments = program.load()
    expected = by_numpy(function, arguments)
    if program.differentiated:
        assume(all(np.isfinite(widened(result)).all() for result in expected))
    compiled = compiling(function, device=device)(*arguments)

    checks = zip(
        compiled, expected, program.exact_results, tolerances(program, expected), strict=True
    )
    for result, wanted, exact, tolerance in checks:
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if exact and result.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            allowed = 0 if exact else tolerance
            np.testing.assert_allclose(widened(result), widened(wanted), rtol=0, atol=allowed)


@pytest.mark.parametrize("cpu", CPUS, ids=lambda cpu: cpu or "host")
@pytest.mark.parametrize("transforms", ["jit", "grad", "vmap", "vmap_grad"])
@seed(SEED)
@settings(
    max_examples=PROGRAM_COUNT,
    deadline=None,  # Each program compiles.
    database=None,
    phases=[Phase.generate, Phase.shrink] if IS_LONG_RUN else [Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
@given(draws=st.data())
def test_compiled_equals_eager(transforms, cpu, draws, monkeypatch):
    monkeypatch.setenv("LAMINA_CPU", cpu)
    check(draws.draw(programs("grad" in transforms, "vmap" in transforms)))
