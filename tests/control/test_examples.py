import runpy
from pathlib import Path

from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[2]


def test_fitting_an_ode_recovers_its_rates():
    example = runpy.run_path(str(ROOT / "examples" / "fit_ode.py"))
    assert_allclose(example["main"](), example["TRUE_RATES"], rtol=0.02)  # The counts' own noise.
