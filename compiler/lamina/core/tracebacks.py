"""Leaving Lamina's own frames out of tracebacks, unless `traceback_filtering` is "off".

An exception loses them as it leaves a transformed function, and again before Python prints it.
Its cause keeps them, so a fault in the compiler can still be traced.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from lamina.core.settings import settings

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

OWN_PACKAGES = frozenset({"lamina", "lamina_dialects", "lamina_runtime"})
HELPING_PACKAGES = frozenset({"optree", "opt_einsum", "numpy", "contextlib"})


def package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _filter(error: BaseException) -> None:
    if settings.traceback_filtering == "off":
        return
    kept, is_hidden, entry = [], False, error.__traceback__
    while entry is not None:
        package = package_of(entry.tb_frame.f_globals)
        is_hidden = package in OWN_PACKAGES or (is_hidden and package in HELPING_PACKAGES)
        if not is_hidden:
            kept.append(entry)
        entry = entry.tb_next
    rebuilt = None
    for old in reversed(kept):
        rebuilt = TracebackType(rebuilt, old.tb_frame, old.tb_lasti, old.tb_lineno)
    error.__traceback__ = rebuilt


def hiding_frames(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorates a function that users call."""

    @functools.wraps(function)
    def boundary(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _filter(error)
            raise  # A bare `raise` does not add this frame again.

    return boundary


def filter_uncaught_exceptions() -> None:
    """Wrapping every array function would slow each call, so their frames go only when printed."""
    print_in_main, print_in_thread = sys.excepthook, threading.excepthook

    def in_main(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        _filter(error)
        print_in_main(kind, error, error.__traceback__)

    def in_thread(report: threading.ExceptHookArgs) -> None:
        if (error := report.exc_value) is not None:
            _filter(error)
            fields = report.exc_type, error, error.__traceback__, report.thread
            report = threading.ExceptHookArgs(fields)
        print_in_thread(report)

    sys.excepthook, threading.excepthook = in_main, in_thread
