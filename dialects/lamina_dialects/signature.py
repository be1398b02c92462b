"""What a row's type rule declares by its signature: operands, attributes and results."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lamina_dialects.ops import OPS
from lamina_dialects.types import ELEMENT_NAMES, TensorType, is_tape

NAMESPACE = "lamina"
# IRDL can declare neither a terminator nor a variadic list whose types differ.
UNREGISTERED_NAMESPACE = "laminax"
TERMINATOR = f"{UNREGISTERED_NAMESPACE}.yield"


@dataclass(frozen=True)
class AttributeKind:
    """The values that one annotation admits."""

    description: str
    admits: Callable[[Any], bool]


@dataclass(frozen=True)
class Signature:
    name: str
    operands: tuple[str, ...]
    variadic: bool  # More operands may follow the named ones.
    attributes: dict[str, AttributeKind]
    required: frozenset[str]  # The attributes that have no default.
    has_regions: bool
    result_count: int | None  # None where the rule decides.

    @property
    def registered(self) -> bool:
        return not (self.variadic or self.has_regions or self.result_count is None)

    @functools.cached_property
    def spelling(self) -> str:
        """The op's name in MLIR."""
        return f"{NAMESPACE if self.registered else UNREGISTERED_NAMESPACE}.{self.name}"


def _is_integer(value: object) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _is_dtype(value: object) -> bool:
    return isinstance(value, np.dtype) and (value in ELEMENT_NAMES or is_tape(value))


_PLAIN_KINDS: dict[Any, AttributeKind] = {
    bool: AttributeKind("true or false", lambda value: isinstance(value, bool | np.bool_)),
    int: AttributeKind("an integer", _is_integer),
    float: AttributeKind("a float", lambda value: isinstance(value, float)),
    str: AttributeKind("a string", lambda value: isinstance(value, str)),
    TensorType: AttributeKind("a tensor type", lambda value: isinstance(value, TensorType)),
    np.dtype: AttributeKind("an element type", _is_dtype),
    np.ndarray: AttributeKind(
        "a dense array", lambda value: isinstance(value, np.ndarray) and _is_dtype(value.dtype)
    ),
}


def _kind_of(annotation: Any) -> AttributeKind:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return AttributeKind(
            f"one of {', '.join(map(repr, arguments))}",
            lambda value: isinstance(value, str | int) and value in arguments,
        )
    if origin is tuple:
        item = _kind_of(arguments[0])
        return AttributeKind(
            f"an array, each item {item.description}",
            lambda value: type(value) is tuple and all(map(item.admits, value)),
        )
    return _PLAIN_KINDS[origin or annotation]


@functools.cache
def _hint(annotation: str, module: str) -> Any:
    return eval(annotation, vars(sys.modules[module]))


@functools.cache
def signature(name: str) -> Signature:
    """Every op's is needed at the first compile, and `inspect.signature` would take 5 ms."""
    row = OPS[name]
    rule, code = row.rule, row.rule.__code__
    parameters, variadic, _ = inspect.getargs(code)
    operands, keywords = parameters[: code.co_argcount], parameters[code.co_argcount :]
    hints = {
        key: _hint(rule.__annotations__[key], rule.__module__) for key in (*keywords, "return")
    }
    attributes = {key: _kind_of(hints[key]) for key in keywords if key != "regions"}
    return Signature(
        name,
        operands=tuple(operands),
        variadic=variadic is not None,
        attributes=attributes,
        required=frozenset(attributes.keys() - (rule.__kwdefaults__ or {}).keys()),
        has_regions=row.has_regions,
        result_count={TensorType: 1, tuple[()]: 0}.get(hints["return"]),
    )
