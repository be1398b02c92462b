"""Finding the line of the user's program that Lamina is working for."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from types import FrameType

from lamina.core.tracebacks import HELPING_PACKAGES, OWN_PACKAGES, package_of
from lamina_dialects.ir import Location

_is_internal: dict[str, bool] = {}


class _Replay(threading.local):
    # While a graph is replayed, new ops belong to the line that made the op being replayed.
    location: Location | None = None


replay = _Replay()


def is_internal(frame: FrameType) -> bool:
    """Whether it runs Lamina, or a library through which Lamina calls itself."""
    file = frame.f_code.co_filename
    if file not in _is_internal:
        _is_internal[file] = package_of(frame.f_globals) in OWN_PACKAGES | HELPING_PACKAGES
    return _is_internal[file]


def user_location() -> Location | None:
    if (location := replay.location) is not None:
        return location
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not (_is_internal.get(file) or is_internal(frame)):  # The first test saves a call.
            # A command calls the user's function itself, so none of their lines is above it.
            is_command = package_of(frame.f_globals) == "lamina_tools"
            return None if is_command else Location(file, frame.f_lineno)
        frame = frame.f_back
    return None


def quote(location: Location) -> str:
    """A location with the text of its line, as errors show it."""
    text = linecache.getline(location.file, location.line).strip()
    place = f"{os.path.basename(location.file)}:{location.line}"
    return f"{place}:  {text}" if text else place
