"""Looking at values inside `jit`, `grad`, `vmap` and loops, as the program reaches them."""

from __future__ import annotations

import string
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from lamina.callbacks import observe
from lamina.core.errors import explain
from lamina.core.tracebacks import hide_frames_of
from lamina.lax.arguments import refuse
from lamina.transforms.functions import Function

__all__ = ["callback", "print"]


def callback(
    callback: Function,
    /,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> None:
    """Run `callback(*args, **kwargs)` on the host: in program order, whatever `ordered` says."""
    refuse(partitioned=partitioned or None)
    observe("debug.callback", callback, args, kwargs)


def print(
    fmt: str, /, *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> None:
    """Print `fmt.format(*args, **kwargs)`, once the arguments have their values."""
    refuse(partitioned=partitioned or None)
    if not isinstance(fmt, str):
        cause = f"`debug.print` needs a format string first, but got a {type(fmt).__name__}."
        raise TypeError(explain(cause, 'write `debug.print("{}", x)`.'))
    try:
        _Rehearsal().vformat(fmt, args, kwargs)
    except (IndexError, KeyError) as missing:
        cause = f"the format {fmt!r} has a field that its arguments do not fill: {missing}."
        raise type(missing)(explain(cause, "pass an argument for each field.")) from None

    def write(*args: Any, **kwargs: Any) -> None:
        sys.stdout.write(fmt.format(*args, **kwargs) + "\n")

    observe("debug.print", write, args, kwargs)


class _Rehearsal(string.Formatter):
    """Matches fields with arguments that have no values yet."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(
        self, used_args: set[int | str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        if unused := [key for key in (*range(len(args)), *kwargs) if key not in used_args]:
            cause = f"the format of `debug.print` has no field for the argument {unused[0]!r}."
            raise ValueError(explain(cause, "give it a `{}`, and do not use an f-string."))


hide_frames_of(__name__)
