"""Runs a program with each buffer beside a page that faults when touched."""

import ctypes
import mmap

import numpy as np

from lamina.execution.backend import build
from lamina_runtime.convention import Context, Status

PAGE = mmap.PAGESIZE
NO_ACCESS = 0
_libc = ctypes.CDLL(None)
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Task, ctypes.c_void_p, ctypes.c_int64)
def _backwards(_context, task, closure, count):
    """Tasks must give the same result in any order."""
    for index in reversed(range(count)):
        task(closure, index, 0)


def guarded(shape, dtype, at_end):
    """An array of garbage that ends, or else starts, at a guard page."""
    nbytes = int(np.prod(shape)) * dtype.itemsize
    inner = nbytes + -nbytes % PAGE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    pages[:] = 0xFF
    for offset in (0, PAGE + inner):
        address = ctypes.c_void_p(pages.ctypes.data + offset)
        assert _libc.mprotect(address, ctypes.c_size_t(PAGE), NO_ACCESS) == 0
    start = PAGE + (inner - nbytes if at_end else 0)
    return pages[start : start + nbytes].view(dtype).reshape(shape)


def run_guarded(function, target, arguments, at_end):
    """The results and then the arguments, as the call left them; or None if a check failed."""
    code, types = build(function, target), function.body.type
    inputs, outputs = ([guarded(*type, at_end) for type in group] for group in types)
    for buffer, argument in zip(inputs, arguments, strict=True):
        buffer[...] = argument
    workspace = guarded((code.workspace_bytes + code.thread_bytes,), np.dtype("u1"), at_end)
    parallel = ctypes.cast(_backwards, ctypes.c_void_p)
    context = Context(workspace=workspace.ctypes.data, parallel=parallel, threads=1)
    pointers = [buffer.ctypes.data for buffer in inputs + outputs]
    entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(code.entry)
    status = entry(ctypes.byref(context), (ctypes.c_void_p * len(pointers))(*pointers))
    return [buffer.copy() for buffer in outputs + inputs] if status == Status.OK else None
