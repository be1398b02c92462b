import re
import runpy
from pathlib import Path

from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[2]


def test_fitting_an_ode_recovers_its_rates():
    example = runpy.run_path(str(ROOT / "examples" / "fit_ode.py"))
    assert_allclose(example["main"](), example["TRUE_RATES"], rtol=0.02)  # The counts' own noise.


def test_the_programs_in_the_guide_print_what_it_says(capsys):
    page = (ROOT / "docs" / "loops.md").read_text()
    source = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(source, {})
    assert capsys.readouterr().out.splitlines() == re.findall(
        r"^print.*  # (.*)", source, re.MULTILINE
    )
