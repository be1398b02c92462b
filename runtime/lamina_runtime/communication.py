"""How a program that runs on several devices reaches the others.

Its first input is its device's number, an int64. `Context.communicator` points at a record whose
first word is the function `void exchange(Context *, const Exchange *)`. That does nothing once the
status is not OK, and sets it to PEER_FAILED if another device will never come.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum


class Pattern(IntEnum):
    GATHER = 0  # Row `i` of the result is the piece of member `i`.
    TRANSPOSE = 1  # Each sends a piece for every member, and gets its own from each.
    PERMUTE = 2  # The result is the piece of `source`, or zeros if that is outside the group.


class Exchange(ctypes.Structure):
    """One movement of bytes, in each group of `size` devices whose numbers are `stride` apart."""

    _fields_ = (
        ("pattern", ctypes.c_int64),
        ("stride", ctypes.c_int64),
        ("size", ctypes.c_int64),
        ("sent", ctypes.c_int64),  # Addresses in the host's memory.
        ("received", ctypes.c_int64),
        ("nbytes", ctypes.c_int64),  # Of one piece.
        ("source", ctypes.c_int64),
        ("destination", ctypes.c_int64),
    )
