"""Choosing devices, and moving trees of arrays between them."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from lamina.core.array import Array
from lamina.core.conversion import borrow, to_array
from lamina.core.devices import HOST, Device
from lamina.core.dtypes import canonical_dtype
from lamina.core.errors import explain
from lamina.core.interpreter import Tracer, stack
from lamina.core.trees import broadcast_prefix, flatten, flatten_arrays
from lamina.core.types import ArrayType
from lamina.execution.gpus import BACKENDS, GpuDevice, gpu_devices, gpu_with_dlpack_name
from lamina.primitives.transfer import transfer
from lamina.transforms.offload import DeviceArray, moved
from lamina_runtime.devices import dlpack


def devices(backend: str | None = None) -> list[Device]:
    """The devices of one backend, such as "gpu". The default backend is the CPU's."""
    if backend in (None, HOST.platform):
        return [HOST]
    if backend not in BACKENDS:
        choices = ", ".join(map(repr, (HOST.platform, *BACKENDS)))
        raise RuntimeError(explain(f"Unknown backend {backend!r}.", f"use one of {choices}."))
    return [*gpu_devices(backend)]


def device_count(backend: str | None = None) -> int:
    return len(devices(backend))


def default_backend() -> str:
    return HOST.platform


def default_device(device: Device) -> contextlib.AbstractContextManager[None]:
    """A block in which new arrays go to `device`. That must be the first CPU, as it always is."""
    if device is not HOST:
        cause = f"{device!r} cannot be the default device."
        raise NotImplementedError(explain(cause, "move the inputs there with `device_put`."))
    return contextlib.nullcontext()


def as_device(device: object) -> Device:
    if device is not HOST and not isinstance(device, GpuDevice):
        fix = 'use one of `devices()`, or of `devices("gpu")`.'
        raise ValueError(explain(f"{device!r} is not a device.", fix))
    return device


def chosen_device(device: object, backend: str | None) -> Device | None:
    """What the options of `jit` ask for."""
    if device is not None and backend is not None:
        raise ValueError(explain("`device` and `backend` cannot both be given.", "drop `backend`."))
    if backend is not None:
        return devices(backend)[0]
    return None if device is None else as_device(device)


def device_put(x: Any, device: Any = None) -> Any:
    """The same tree, with each leaf as an `Array` on `device`, or else where it already is."""
    leaves, structure = flatten(x)
    targets = broadcast_prefix(device, structure, "the device")
    if not stack.top.symbolic:  # An upload is a copy already.
        pairs = zip(leaves, targets, strict=True)
        x = structure.unflatten(
            borrow(leaf) if type(leaf) is np.ndarray and isinstance(target, GpuDevice) else leaf
            for leaf, target in pairs
        )
    return structure.unflatten(map(placed, flatten_arrays(x, "x")[0], targets))


def placed(array: Array, device: object) -> Array:
    """One array on `device`, which may be None."""
    if device is None:
        return array
    target = as_device(device)
    if isinstance(array, Tracer) or (stack.top.symbolic and target is not HOST):
        return transfer(array, _marker(target))
    return moved(array, target)


@functools.cache
def _marker(device: Device) -> Array:
    marker = to_array(False)
    return marker if device is HOST else moved(marker, device)


def from_dlpack(source: Any, copy: bool | None) -> Any:
    """Another library's array: an `Array` if it is on a GPU, or else a view of it in NumPy."""
    if (device := gpu_with_dlpack_name(tuple(source.__dlpack_device__()))) is None:
        return np.from_dlpack(source)
    memory, shape, name = dlpack.adopt(device.gpu, source, copy)
    array = DeviceArray(memory, ArrayType(shape, np.dtype(name)), device)
    return array.astype(canonical_dtype(array.dtype))


def device_get(x: Any) -> Any:
    """The same tree, with each `Array` as a NumPy array."""
    leaves, structure = flatten(x)
    return structure.unflatten(np.asarray(x) if isinstance(x, Array) else x for x in leaves)


def block_until_ready(x: Any) -> Any:
    """Wait until every array in the tree has been computed, and return the tree."""
    for leaf in flatten(x)[0]:
        if isinstance(leaf, Array):
            leaf.block_until_ready()
    return x
