"""The one calling convention of compiled programs.

    int32_t lamina_main(Context *context, void **buffers);

`buffers` holds the inputs and then the outputs: dense, row-major and aligned to their element,
with a bool as a byte that is 0 or 1. Outputs never overlap inputs. The entry returns
`context->status`. Code embeds no address, so all that it needs from outside is in the context.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum

ENTRY = "lamina_main"

ALIGNMENT = 64
"""Of the workspace, in bytes: a cache line, and the widest vector."""


class Status(IntEnum):
    """How a call ended. Loops poll the status alone, and leave when it is not OK."""

    OK = 0
    CHECK_FAILED = 1
    INTERRUPTED = 2
    OUT_OF_MEMORY = 3


class Context(ctypes.Structure):
    """What one call of a program may use. `Context.site.offset` and the like give the layout."""

    _fields_ = (
        ("status", ctypes.c_int32),
        # With CHECK_FAILED: which of the program's sites, and the number for its message.
        ("site", ctypes.c_int32),
        ("detail", ctypes.c_int64),
        # The program's `workspace_bytes`, then its `thread_bytes` for each of `threads`.
        ("workspace", ctypes.c_void_p),
        # void **: the data of the captured constants.
        ("constants", ctypes.c_void_p),
        # void parallel(Context *, void (*task)(void *closure, int64_t index, int64_t worker),
        #               void *closure, int64_t count)
        # Runs each index below `count`. `worker` is below `threads`, and the caller is worker 0.
        # A task never calls `parallel`.
        ("parallel", ctypes.c_void_p),
        ("pool", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        # Memory for tapes, whose size is known only at run time.
        ("allocate", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        # void **: LAPACK routines and callbacks.
        ("functions", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("communicator", ctypes.c_void_p),
    )
