"""Values that an equation defines and a solver finds. Only the solver, the last region, runs."""

from __future__ import annotations

from lamina_dialects.table import RegionType, define, require
from lamina_dialects.types import TensorType


@define("custom_root", "custom_linear_solve")
def solution(*given: TensorType, regions: tuple[RegionType, ...]) -> tuple[TensorType, ...]:
    """The `x` that the first region maps to zero, or to the operands, then any other results.

    A root's operands are the solver's first guess.
    """
    require(len(regions) == 2, "it needs a function and a solver")
    function, solver = regions
    require(solver.arguments == given, "the solver must take the operands")
    found = solver.results[: len(function.arguments)]
    require(found == function.arguments, "the solver must give what the function takes")
    return solver.results
