"""Moving trees of arrays between NumPy and devices."""

from __future__ import annotations

from typing import Any

import numpy as np

from lamina.core.array import Array
from lamina.core.devices import HOST, Device
from lamina.core.errors import explain
from lamina.core.trees import broadcast_prefix, flatten, flatten_arrays


def devices(backend: str | None = None) -> list[Device]:
    """The devices of one platform, or of the default one."""
    if backend not in (None, HOST.platform):
        raise RuntimeError(explain(f"Unknown backend {backend!r}.", f"use {HOST.platform!r}."))
    return [HOST]


def device_count(backend: str | None = None) -> int:
    return len(devices(backend))


def default_backend() -> str:
    return HOST.platform


def device_put(x: Any, device: Any = None) -> Any:
    """The same tree, with each leaf as an `Array` on `device`."""
    arrays, structure = flatten_arrays(x, "x")
    for target in broadcast_prefix(device, structure, "the device"):
        if target is not None and target not in devices():
            raise ValueError(explain(f"{target!r} is not a device.", "use one of `devices()`."))
    return structure.unflatten(arrays)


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
