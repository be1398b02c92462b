"""Exchange arrays on a GPU with other libraries, through DLPack.

NumPy does the delicate part, which is a capsule's lifetime. It handles only host memory, so it is
told that the tensor is on the host and holds plain words. It never reads the elements.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from lamina_runtime.convention import DEVICE_ALIGNMENT
from lamina_runtime.devices.gpu import Gpu
from lamina_runtime.devices.memory import DeviceBuffer

HOST, EXTENSION = 1, 12  # Kinds of device. The second is for those that DLPack has no name for.
NO_ORDERING = -1  # A consumer's stream, when it does not want to wait for the producer.

_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_VERSIONED_HEADER_BYTES = 32


class _Tensor(ctypes.Structure):
    """The first fields of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _Tensor:
    name = _capsule_name(capsule)
    header = _VERSIONED_HEADER_BYTES if name == b"dltensor_versioned" else 0
    return _Tensor.from_address(_capsule_pointer(capsule, name) + header)


def _stand_in(itemsize: int) -> str:
    """A dtype of this size that NumPy can exchange."""
    return "complex128" if itemsize == 16 else f"uint{8 * itemsize}"


def _code(dtype_name: str) -> int:
    return _CODES[dtype_name.rstrip("0123456789")]


class _Loan:
    """Keeps a buffer for a consumer."""

    def __init__(self, buffer: DeviceBuffer, shape: tuple[int, ...], itemsize: int, shared: bool):
        self.buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": np.dtype(_stand_in(itemsize)).str,
            "data": (buffer.address, shared),
        }

    def __del__(self) -> None:
        # The pool takes a block back at once, but the consumer's streams may not be done with it.
        self.buffer.gpu.wait_for_others()


def export(
    buffer: DeviceBuffer,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    stream: int | None,
    max_version: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    """A capsule that shares `buffer` if it can mark it as read-only, and else holds a copy."""
    gpu = buffer.gpu
    shared = not copy and max_version is not None and max_version >= (1, 0)
    if not shared:
        if copy is False:
            raise BufferError("this array cannot be exported without a copy")
        buffer = gpu.duplicate(buffer.address, dtype.itemsize * int(np.prod(shape)))
    if stream != NO_ORDERING:
        gpu.precede(stream or 0)
    loan = _Loan(buffer, shape, dtype.itemsize, shared)
    capsule = np.asarray(loan).__dlpack__(max_version=max_version)
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = gpu.dlpack_device
    tensor.code = _code(dtype.name)
    return capsule


class _Capsule(NamedTuple):
    """A producer that gives a capsule which already exists."""

    capsule: object

    def __dlpack__(self, **options: object) -> Any:
        return self.capsule


class _Borrowed(DeviceBuffer):
    """Another library's memory."""

    __slots__ = ("owner",)

    def __init__(self, gpu: Gpu, owner: np.ndarray[Any, Any]) -> None:
        super().__init__(gpu, owner.ctypes.data, [])
        self.owner = owner

    def __del__(self) -> None:
        self.gpu.wait_for_others()


def adopt(gpu: Gpu, source: Any, copy: bool | None) -> tuple[DeviceBuffer, tuple[int, ...], str]:
    """The elements, shape and dtype's name of another library's array, which is on `gpu`.

    Memory that its owner could still change is copied, unless `copy` is False.
    """
    try:
        capsule = source.__dlpack__(stream=gpu.connection.stream, max_version=(1, 0))
    except TypeError:  # The protocol's way to find that a producer is older than version 1.
        capsule = source.__dlpack__(stream=gpu.connection.stream)
    tensor = _tensor_in(capsule)
    family = next((name for name, code in _CODES.items() if code == tensor.code), None)
    if family is None or tensor.bits < 8:
        raise BufferError(f"DLPack's type {tensor.code}, of {tensor.bits} bits, is not supported")
    dtype_name = family if family == "bool" else f"{family}{tensor.bits}"
    is_versioned = _capsule_name(capsule) != b"dltensor"
    tensor.device_type, tensor.code = HOST, _code(_stand_in(tensor.bits // 8))
    view = np.from_dlpack(_Capsule(capsule))
    if not view.flags.c_contiguous:
        raise BufferError(
            "an array on a GPU must be dense and row-major to be imported.\n"
            "Fix: make it contiguous in its own library first."
        )
    borrowed, is_aligned = _Borrowed(gpu, view), view.ctypes.data % DEVICE_ALIGNMENT == 0
    if copy is False and not is_aligned:
        raise BufferError(f"an array that is not aligned to {DEVICE_ALIGNMENT} bytes needs a copy")
    is_constant = is_versioned and not view.flags.writeable
    if copy is False or (copy is None and is_constant and is_aligned):
        return borrowed, view.shape, dtype_name
    return gpu.duplicate(borrowed.address, view.nbytes), view.shape, dtype_name
