"""Policies for `checkpoint`: which intermediate values it may save, and need not make again."""

from __future__ import annotations

from typing import Any

from lamina.core.primitive import Operation
from lamina.core.types import ArrayType


def everything_saveable(primitive: Operation, *types: ArrayType, **attributes: Any) -> bool:
    return True


def nothing_saveable(primitive: Operation, *types: ArrayType, **attributes: Any) -> bool:
    return False


def dots_saveable(primitive: Operation, *types: ArrayType, **attributes: Any) -> bool:
    return primitive.name == "dot_general"


def dots_with_no_batch_dims_saveable(
    primitive: Operation, *types: ArrayType, **attributes: Any
) -> bool:
    return primitive.name == "dot_general" and not attributes["lhs_batch"]


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable
