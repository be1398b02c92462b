import os
import subprocess
import sys
from pathlib import Path

import pytest

MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork"]
LOOPBACK = ["-hosts", "127.0.0.1", "-iface", "lo"]


@pytest.mark.parametrize("count", [2, 4])
def test_mpi_job(count, tmp_path):
    script = Path(__file__).with_name("ranks.py")
    options = {"MPIEXEC_TIMEOUT": "200", "LAMINA_CACHE_DIR": str(tmp_path), "LAMINA_CACHE_MB": "64"}
    job = subprocess.run(
        [*MPIEXEC, *LOOPBACK, "-n", str(count), sys.executable, script],
        env=os.environ | options,
        capture_output=True,
        text=True,
    )
    assert job.stdout.count("is done") == count - 1, job.stderr
    assert job.stderr.count("Traceback") == 1
    assert "the last rank gives up" in job.stderr
    assert job.returncode != 0
