"""The one calling convention of compiled programs.

    int32_t lamina_main(Context *context, void **buffers);

`buffers` holds the inputs and then the outputs: dense, row-major and aligned to their element,
with a bool as a byte that is 0 or 1. Outputs never overlap inputs. The entry returns
`context->status`. Code embeds no address, so all that it needs from outside is in the context.

A program for a GPU has the same entry, which runs on the host. The pointers in `buffers`,
`constants` and `workspace` are then the device's, and it reaches the device through `DeviceTable`.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum

ENTRY = "lamina_main"

ALIGNMENT = 64
"""Of the workspace, in bytes: a cache line, and the widest vector."""

DEVICE_ALIGNMENT = 16
"""Of every buffer on a device, in bytes: the widest load."""


class Status(IntEnum):
    """How a call ended. Loops poll the status alone, and leave when it is not OK."""

    OK = 0
    CHECK_FAILED = 1
    INTERRUPTED = 2
    OUT_OF_MEMORY = 3
    DEVICE_FAILED = 4  # The detail is the driver's error code.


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
        # DeviceTable *, for a program that runs on a GPU.
        ("device", ctypes.c_void_p),
    )


class DeviceTable(ctypes.Structure):
    """How a GPU program's entry reaches its device. All of it happens in order, on one stream.

    Each function returns nothing. If one fails it sets the context's status, and the entry may
    still call others before it sees that.
    """

    _fields_ = (
        # void launch(Context *, int64_t kernel, int64_t blocks, int64_t threads, void **arguments)
        # `kernel` counts along the module's `lamina.kernels`. Grid and block have one dimension.
        # Each argument is the address of 8 bytes: a device pointer or an int64.
        ("launch", ctypes.c_void_p),
        # void copy(Context *, void *destination, void *source, int64_t nbytes), for all three.
        # `to_host` waits. If Ctrl-C sets the context's status meanwhile, it writes INTERRUPTED to
        # the `record` from outside the stream, which is what ends a kernel's loops.
        ("to_host", ctypes.c_void_p),
        # The source may be reused as soon as this returns.
        ("to_device", ctypes.c_void_p),
        ("on_device", ctypes.c_void_p),
        # void gemm(Context *, Gemm *). Called only if the program's target has `has_blas`.
        ("gemm", ctypes.c_void_p),
        # Device memory laid out like the context's status, site and detail, and at least 64 bytes
        # long. It must be zero on entry, and stays so unless the call fails. A program whose
        # kernels can fail or loop for long reads it into the context before it returns; any other
        # returns without waiting.
        ("record", ctypes.c_void_p),
        # The program's `host_bytes` of host memory, for ops that have no kernel.
        ("host_workspace", ctypes.c_void_p),
        # Whatever the functions need, such as the loaded kernels.
        ("state", ctypes.c_void_p),
    )


class GemmType(IntEnum):
    """The factors' type. Halves accumulate in float32, and float32 is never rounded to TF32."""

    FLOAT32 = 0
    FLOAT64 = 1
    FLOAT16 = 2
    BFLOAT16 = 3


class Gemm(ctypes.Structure):
    """`c = op(a) @ op(b)`, `batch` times, in BLAS's column-major terms: `c` is `m` by `n`.

    Steps between the matrices of a batch count elements, and may be 0 for `a` and `b`.
    """

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("a", "b", "c")),
        # Two GemmTypes. The result's is the factors', or FLOAT32 if they are halves.
        *((name, ctypes.c_int64) for name in ("factor_type", "result_type")),
        *((name, ctypes.c_int64) for name in ("transpose_a", "transpose_b", "m", "n", "k")),
        *((name, ctypes.c_int64) for name in ("lda", "ldb", "ldc")),
        *((name, ctypes.c_int64) for name in ("batch", "step_a", "step_b", "step_c")),
    )
