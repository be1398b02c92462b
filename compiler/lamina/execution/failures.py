"""The exceptions of a program that cannot be compiled, or that fails as it runs."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from lamina_dialects.ir import Location
from lamina_runtime.convention import Status

_CHECK_ERRORS = {"index": IndexError, "value": ValueError}


class CompilerError(RuntimeError):
    """Lamina failed on a valid program. `reproducer` is its IR, which `lamina opt` reads."""

    def __init__(self, message: str, reproducer: str = "") -> None:
        super().__init__(message)
        self.reproducer = reproducer


class Site(NamedTuple):
    """A check in compiled code."""

    error: str
    message: str  # A `{}` stands for the detail.
    location: Location


def raise_failure(sites: Sequence[Site], status: int, site: int, detail: int) -> NoReturn:
    if status == Status.OUT_OF_MEMORY:
        raise MemoryError("there is not enough memory for this program's intermediate values")
    error, message, location = sites[site]
    message = message.replace("{}", str(detail))
    if location.file:
        source = linecache.getline(location.file, location.line).strip()
        message += f"\n  {location}:  {source}" if source else f"\n  {location}"
    raise _CHECK_ERRORS[error](message)
