"""Random programs give the same results compiled as they do eagerly, on NumPy."""

from random_programs.comparison import check_seed
from random_programs.machines import CPUS, quick_slice


@quick_slice(300, CPUS)
def test_compiled_equals_eager(seed, machine, monkeypatch):
    check_seed(seed, machine, monkeypatch)
