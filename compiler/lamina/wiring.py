"""Supplies `core.upcalls`. Each import waits for its first use, so that start-up stays short."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from lamina.core.tracebacks import hiding_frames

# Their functions give arrays that depend on the arguments alone, so calls may take shortcuts.
_ARRAY_LIBRARIES = "lamina.numpy", "lamina.lax", "lamina.nn", "lamina.ops", "lamina.scipy"
_NOT_OF_ARRAYS = "lamina.numpy.files", "lamina.numpy.dtypes", "lamina.lax.control_flow"


def array_attribute(name: str) -> Any:
    from lamina.numpy.methods import attribute

    return attribute(name)


def length_array(length: int, dtype: Any, weak: bool) -> Any:
    from lamina.primitives.indexing import length_as

    return length_as(length, dtype, weak)


def length_operator(name: str, x: Any, y: Any) -> Any:
    from lamina.numpy.length_operators import length_operator

    return length_operator(name, x, y)


def is_tracing() -> bool:
    from lamina.core.interpreter import EVALUATOR, stack

    return stack.top is not EVALUATOR


def public_form(function: FunctionType) -> Callable[..., Any]:
    home = function.__module__
    if not home.startswith(_ARRAY_LIBRARIES) or home in _NOT_OF_ARRAYS:
        return hiding_frames(function)
    from lamina.transforms.shortcuts.calls import with_shortcuts

    return with_shortcuts(function)


@functools.cache
def large_evaluator() -> Callable[..., Any]:
    from lamina.transforms.shortcuts.large import evaluator

    return evaluator


@functools.cache
def sharded_evaluator() -> Callable[..., Any]:
    from lamina.transforms.parallel.programs import run_operation

    return run_operation


def scan() -> Callable[..., Any]:
    from lamina.lax.control_flow import scan

    return scan


def constructor(name: str) -> Callable[..., Any]:
    from lamina import pickles

    found: Callable[..., Any] = getattr(pickles, name)
    return found
