"""The op through which a program calls Python."""

from __future__ import annotations

from lamina_dialects.ops.control import INDEX
from lamina_dialects.table import Effect, define, require
from lamina_dialects.types import TensorType


@define("callback", effect=Effect.ORDERED)
def callback(
    handle: TensorType, *operands: TensorType, results: tuple[TensorType, ...]
) -> tuple[TensorType, ...]:
    """Have the caller run the function that `handle` stands for, unless the program has failed.

    The handle is `captured`, so programs that differ only in their functions share their code.
    """
    require(handle == INDEX, "the handle must be an int64 scalar")
    return results
