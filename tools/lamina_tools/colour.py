"""Colours for IR and assembly, in a terminal and in the explorer."""

from __future__ import annotations

import os
import re
import sys

# Each pattern has no group of its own, and means the same to Python and to JavaScript.
TOKENS = {
    "comment": r"(?://|[#;] ).*",
    "op": r'"laminax?\.\w+"|\b(?:arith|math|vector|scf|cf|llvm|gpu|func)\.[\w.]+|^\t[a-z][\w.]*',
    "string": r'"[^"\n]*"',
    "type": r"\b(?:tensor|vector)<[\w<>!.]*>|\b(?:u?i\d+|b?f\d\d|ptr|float|double)\b",
    "value": r"%[\w.#]+",
    "number": r"\b(?:0x[0-9A-Fa-f]+|\d+(?:\.\d+(?:e[-+]\d+)?)?)\b",
}
_ANSI = {"comment": 32, "op": 34, "string": 33, "type": 36, "value": 35, "number": 33}
_ANY_TOKEN = re.compile("|".join(f"(?P<{k}>{v})" for k, v in TOKENS.items()), re.MULTILINE)


def for_standard_output(text: str) -> str:
    """Coloured for a terminal, and as it is for a pipe or a file."""
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return _ANY_TOKEN.sub(lambda m: f"\x1b[{_ANSI[str(m.lastgroup)]}m{m[0]}\x1b[0m", text)
