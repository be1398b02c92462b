"""Python's operators between a symbolic length and an array, or a number that is no integer."""

from __future__ import annotations

from typing import Any

from lamina.core.conversion import scalar, to_array
from lamina.core.dtypes import default_dtype
from lamina_dialects.lengths import Symbolic

_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq"}


def length_operator(name: str, x: Any, y: Any) -> Any:
    # The other's own method takes the length, which so goes straight to the result's dtype.
    is_first = type(x) is Symbolic
    length, other = (x, y) if is_first else (y, x)
    if name == "truediv" and type(other) in (int, Symbolic):
        other = scalar(other, default_dtype(float))
    method = _REFLECTED.get(name, "r" + name) if is_first else name
    return getattr(to_array(other), f"__{method}__")(length)
