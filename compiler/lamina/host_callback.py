"""Taps: callbacks that pass their argument on, and whose failures do not stop the program."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO

import numpy as np

from lamina.callbacks import observe
from lamina.core.errors import explain
from lamina.transforms.functions import Function
from lamina.transforms.placement import device_get

__all__ = ["TapFunctionException", "id_print", "id_tap", "outfeed_receiver"]


class TapFunctionException(Exception):
    """Taps raised while a receiver was open. The cause is the first of their exceptions."""


@dataclass(eq=False)
class _Receiver:
    thread: int = field(default_factory=threading.get_ident)
    failures: int = 0
    first_failure: Exception | None = None


_receivers: list[_Receiver] = []  # Those that are open, oldest first.


@contextlib.contextmanager
def outfeed_receiver(*, receiver_name: str = "") -> Iterator[None]:
    """Taps may run within this block. If any raises, leaving it raises `TapFunctionException`."""
    receiver = _Receiver()
    _receivers.append(receiver)
    try:
        yield
    finally:
        _receivers.remove(receiver)
    if receiver.failures:
        name = f" {receiver_name!r}" if receiver_name else ""
        raise TapFunctionException(
            f"{receiver.failures} of the taps in the outfeed_receiver{name} raised; "
            f"the first gave {receiver.first_failure!r}"
        ) from receiver.first_failure


def id_tap(func: Function, arg: Any, *, result: Any = None, **kwargs: Any) -> Any:
    """Run `func(arg, **kwargs)` on the host, with NumPy arrays. Give `result`, or else `arg`."""
    if not callable(func):
        cause = f"`id_tap` needs a function first, but was given a {type(func).__name__}."
        raise TypeError(explain(cause, "write `id_tap(function, value)`."))
    observe("id_tap", functools.partial(_deliver, func, kwargs), [arg], {})
    return arg if result is None else result


def id_print(
    arg: Any,
    *,
    result: Any = None,
    output_stream: TextIO | None = None,
    threshold: int = 1024,
    **kwargs: Any,
) -> Any:
    """A tap that prints the keywords, then `arg`. Arrays longer than `threshold` are shortened."""

    def show(value: Any) -> None:
        labels = " ".join(f"{key}: {label}" for key, label in sorted(kwargs.items()))
        lines = [labels] * bool(labels) + [_described(value, threshold)]
        (output_stream or sys.stdout).write("\n".join(lines) + "\n")

    return id_tap(show, arg, result=result)


def _deliver(func: Function, kwargs: dict[str, Any], value: Any) -> None:
    # A thread with no receiver of its own works for whoever opened the latest.
    receivers, thread = _receivers.copy(), threading.get_ident()
    receivers = [receiver for receiver in receivers if receiver.thread == thread] or receivers
    if not receivers:
        fix = "make the call inside `with host_callback.outfeed_receiver():`."
        raise ValueError(explain("a tap ran, but outfeed_receiver is not started.", fix))
    receiver = receivers[-1]
    try:
        func(device_get(value), **kwargs)
    except Exception as failure:
        if not receiver.failures:
            receiver.first_failure = failure
        receiver.failures += 1


def _described(value: Any, threshold: int) -> str:
    if isinstance(value, dict):
        items, brackets = [f"{key}={_described(x, threshold)}" for key, x in value.items()], "{}"
    elif isinstance(value, tuple | list):
        items = [_described(item, threshold) for item in value]
        brackets = "()" if isinstance(value, tuple) else "[]"
    elif isinstance(value, np.ndarray):
        return np.array2string(value, threshold=threshold)
    else:
        return str(value)
    return " ".join([brackets[0], "\n".join(items).replace("\n", "\n  "), brackets[1]])
