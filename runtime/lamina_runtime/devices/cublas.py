"""cuBLAS, where it is installed."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path

from lamina_runtime.devices.drivers import bind, first_library
from lamina_runtime.devices.gpu import Blas, DeviceError

NAMES = ("libcublas.so.13", "libcublas.so.12")


@functools.cache
def load_cublas() -> ctypes.CDLL | None:
    """From NVIDIA's wheel, or else from the system."""
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations or () if package else ()
    from_wheels = (
        str(path) for name in NAMES for root in folders for path in Path(root).glob(f"*/lib/{name}")
    )
    return first_library([*from_wheels, *NAMES])


def start_cublas(stream: int) -> Blas:
    """A new handle, on the device that is active."""
    library, handle, pointer = load_cublas(), ctypes.c_void_p(), ctypes.c_void_p
    if library is None:
        raise DeviceError("this program needs cuBLAS.\nFix: run `pip install nvidia-cublas`.")
    status = bind(library, "cublasCreate_v2", pointer)(ctypes.byref(handle))
    if status := status or bind(library, "cublasSetStream_v2", pointer, pointer)(handle, stream):
        raise DeviceError(f"cuBLAS could not start: its status is {status}")
    return Blas(library.cublasGemmStridedBatchedEx, handle.value or 0)
