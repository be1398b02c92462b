"""The vendors' own tools accept our code, which takes no card."""

import shutil
import subprocess

import pytest

import lamina
from benchmarks.suites import SUITES
from benchmarks.workloads import LARGE, programs
from lamina.core.lowering import lower
from lamina.execution.cache import code_for
from lamina.targets import amdgpu
from lamina.targets.gpu import gpu_target

NAMES = SUITES["workloads"]
CHIPS = list(amdgpu.CHIPS)


def device_code(name, architecture):
    function, arguments = programs(lamina, lamina.numpy)[name](LARGE)
    graph = lamina.jit(function).lower(*arguments).traced.graph
    return code_for(lower(graph, name)[0], "a test", gpu_target(architecture))[0].kernels


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas comes with the CUDA toolkit")
@pytest.mark.parametrize("name", NAMES)
def test_ptxas_assembles_the_workloads(name, tmp_path):
    architecture = ("sm_80", "sm_90")[NAMES.index(name) % 2]
    ptx = device_code(name, architecture).image
    assert b".extern .func" not in ptx  # What LLVM makes of an intrinsic that it does not know.
    (tmp_path / "kernels.ptx").write_bytes(ptx)
    command = ["ptxas", f"-arch={architecture}", "-O0", "kernels.ptx", "-o", "kernels.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.skipif(not amdgpu.linker(), reason="there is no lld")
@pytest.mark.parametrize("name", NAMES)
def test_lld_links_the_workloads(name):
    code = device_code(name, CHIPS[NAMES.index(name) % len(CHIPS)])
    assert code.image.startswith(b"\x7fELF")
    assert all(f"{kernel}.kd".encode() in code.image for kernel in code.names)
