"""Runs each `// RUN: lamina opt %s ... | filecheck %s ...` line of the .mlir files here.

Both commands run in this process, which saves importing MLIR for each file.
"""

import re
import shlex
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options
from typer.testing import CliRunner

from lamina_tools.cli import app

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "path", sorted(HERE.rglob("*.mlir")), ids=lambda path: str(path.relative_to(HERE))
)
def test_ir_file(path, tmp_path):
    commands = re.findall(r"^// RUN: lamina (.*) \| (filecheck .*)$", path.read_text(), re.M)
    assert commands, "the file has no RUN line"
    for command in commands:
        lamina, filecheck = (
            [str(path) if word == "%s" else word for word in shlex.split(half)] for half in command
        )
        result = CliRunner().invoke(app, lamina, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        output = tmp_path / "output.mlir"
        output.write_text(result.stdout)
        options = parse_argv_options([*filecheck, "--input-file", str(output)])
        assert Matcher.from_opts(options).run() == 0, result.stdout
