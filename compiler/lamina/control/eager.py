"""Running a loop that is not inside any `jit`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lamina import execution
from lamina.control.graphs import graph_of
from lamina.core.array import Buffer
from lamina.core.lowering import lower
from lamina.core.primitive import Operation
from lamina.core.types import ArrayType
from lamina_dialects.builder import Builder, rewrite
from lamina_dialects.ir import Op, Value
from lamina_dialects.types import INEXACT

# Algebra can use these, as factors and exponents, and they are seldom data.
_LITERALS = frozenset(sign * number for sign in (1, -1) for number in (0, 0.5, 1, 2, 3, np.inf))


def run_alone(operation: Operation, operands: Sequence[Buffer]) -> list[Buffer]:
    """Compile one operation and run it.

    The numbers that its body closes over are kept out of the code, so that a Python loop around
    the call compiles once, and not once for each of their values.
    """
    types = [ArrayType(operand.shape, operand.dtype) for operand in operands]
    function, constants = lower(graph_of(operation, types), operation.name)

    def set_aside(build: Builder, op: Op) -> list[Value] | None:
        if op.name != "constant" or not _is_data(value := op.attributes["value"]):
            return None
        constants.append(value)
        return [build("captured", index=len(constants) - 1, shape=value.shape, dtype=value.dtype)]

    rewrite(function.body, set_aside)
    reason = "a loop ran outside jit, and no earlier one had this body and these types"
    return execution.compile(function, constants, reason)(*operands)


def _is_data(value: Buffer) -> bool:
    return value.size > 1 or (
        value.size == 1 and value.dtype in INEXACT and value.item() not in _LITERALS
    )
