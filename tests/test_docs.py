"""Every `python` block of the manual runs. A fragment is fenced as `py`, and does not.

A page's blocks are one program. A comment after a `print` says what it prints, with ", then "
between lines.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def program_of(page):
    """All else is left blank, so that a traceback gives the page's own line numbers."""
    lines, is_code = [], False
    for line in page.read_text().splitlines():
        is_code = is_code and line != "```"
        lines.append(line if is_code else "")
        is_code = is_code or line == "```python"
    return "\n".join(lines)


@pytest.mark.parametrize("page", [p for p in PAGES if program_of(p).strip()], ids=lambda p: p.name)
def test_the_code_runs_and_prints_what_the_page_says(page, tmp_path):
    source = program_of(page)
    (script := tmp_path / f"{page.stem}_page.py").write_text(source)
    environment = {"LAMINA_GPU": "simulated", "LAMINA_CPU_DEVICES": "4"}
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    printed = iter(done.stdout.splitlines())
    for comment in re.findall(r"^ *print\(.*\)  # (.*)", source, re.MULTILINE):
        for line in comment.split(", then "):
            assert line in printed, done.stdout  # Each search goes on from the last.


def test_the_reference_can_be_built():
    page = runpy.run_path(str(ROOT / "tools" / "reference.py"))["reference"]()
    assert "| `grad(fun, argnums=0" in page and "## lamina.numpy.linalg" in page
    assert " at 0x" not in page
