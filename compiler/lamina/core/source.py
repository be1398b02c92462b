"""Finding the line of the user's program that Lamina is working for."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from types import FrameType

from lamina_dialects.ir import Location

# Lamina, and the libraries through which it calls itself.
_INTERNAL_PACKAGES = frozenset({"lamina", "optree", "opt_einsum", "numpy", "contextlib"})
_is_internal: dict[str, bool] = {}


class _Replay(threading.local):
    # While a graph is replayed, new ops belong to the line that made the op being replayed.
    location: Location | None = None


replay = _Replay()


def user_location() -> Location | None:
    if (location := replay.location) is not None:
        return location
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        internal = _is_internal.get(file)
        if internal is None:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            internal = _is_internal[file] = package in _INTERNAL_PACKAGES
        if not internal:
            return Location(file, frame.f_lineno)
        frame = frame.f_back
    return None


def quote(location: Location) -> str:
    """A location with the text of its line, as errors show it."""
    text = linecache.getline(location.file, location.line).strip()
    place = f"{os.path.basename(location.file)}:{location.line}"
    return f"{place}:  {text}" if text else place
