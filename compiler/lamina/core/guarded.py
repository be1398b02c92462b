"""Knowing whether the code that is being traced is sure to run."""

from __future__ import annotations

from lamina.core.interpreter import EVALUATOR, Interpreter, stack


class Guarded(Interpreter):
    """An idle level around the tracing of a branch or a loop's body."""

    counts_as_nesting = False

    def __init__(self) -> None:
        super().__init__("code that may not run is being traced")


def is_sure_to_run() -> bool:
    """If it is not, a mistake in values must wait for a check at run time."""
    level = stack.top
    while level is not EVALUATOR and not isinstance(level, Guarded):
        level = level.parent
    return level is EVALUATOR
