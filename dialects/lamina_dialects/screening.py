"""Refuses the text on which MLIR's parser would abort the process, before that sees it."""

from __future__ import annotations

import math
import re

from lamina_dialects.ir import Location
from lamina_dialects.verifier import InvalidIRError

DEEPEST = 200  # Brackets. Parsers recurse on them, and a traced program stays well within this.
MOST_AXES = 64  # As in NumPy, which holds the constants.
MOST_ELEMENTS = (1 << 63) - 1

_PIECE = re.compile(
    r'"(?:[^"\\\n]|\\.)*"|//.*|->'  # What holds no brackets, whatever it looks like.
    r"|(?P<opening>[(\[{<])\s*(?P<shape>(?:\d+\s*x\s*)*)"
    r"|(?P<closing>[)\]}>])"
)


def screen(text: str, file: str) -> None:
    depth = 0
    for piece in _PIECE.finditer(text):
        if piece["closing"]:
            depth = max(depth - 1, 0)
        elif piece["opening"]:
            depth += 1
            if problem := _problem(depth, re.findall(r"\d+", piece["shape"])):
                line = 1 + text.count("\n", 0, piece.start())
                raise InvalidIRError(problem, Location(file, line))


def _problem(depth: int, extents: list[str]) -> str | None:
    if depth > DEEPEST:
        return f"brackets may be nested at most {DEEPEST} deep"
    if len(extents) > MOST_AXES:
        return f"a tensor may have at most {MOST_AXES} axes"
    if math.prod(max(float(extent), 1) for extent in extents) >= MOST_ELEMENTS:
        return "a tensor has more elements than an int64 can count"
    return None
