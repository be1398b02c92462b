"""The traces of a function, which all its jitted wrappers share, so `jit(f)(x)` traces once.

They hang on the function itself. A trace may lead back to its function, through a custom rule or a
callback, and then a table with weak keys would keep both for ever.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from types import FunctionType
from typing import Any

from lamina.transforms.functions import Function, Traced

MOST_TRACES = 2048  # Of one function. The oldest is then forgotten.

_ATTRIBUTE = "_lamina_traces"
_all: weakref.WeakValueDictionary[int, Traces] = weakref.WeakValueDictionary()


class Traces(dict[Hashable, Traced]):
    owner: weakref.ref[Function] | None = None  # `functools.wraps` copies a function's attributes.

    def keep(self, key: Hashable, traced: Traced) -> None:
        self[key] = traced
        for oldest in list(self)[:-MOST_TRACES]:
            self.pop(oldest, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Traces, ()  # Some picklers save a function with its attributes.


def traces_of(function: Function) -> Traces:
    if not isinstance(function, FunctionType):  # Any other callable may change.
        return Traces()
    traces: Traces | None = vars(function).get(_ATTRIBUTE)
    if traces is None or traces.owner is None or traces.owner() is not function:
        traces = vars(function)[_ATTRIBUTE] = Traces()
        traces.owner, _all[id(traces)] = weakref.ref(function), traces
    return traces


def forget_all_traces() -> None:
    for reference in _all.valuerefs():
        if traces := reference():
            traces.clear()
