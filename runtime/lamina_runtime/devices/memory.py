"""Device memory, pooled.

A driver takes a long time to allocate, and waits for the device to free. So a block that Python
lets go of is kept for the next request of its size. That is safe even while kernels still use it,
as all work on a device goes through one stream: whoever gets the block next is queued behind them.
"""

from __future__ import annotations

import contextlib
import gc
from collections import defaultdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lamina_runtime.devices.gpu import Gpu

SMALLEST_BLOCK = 512


def block_size(nbytes: int) -> int:
    """There are eight sizes to each doubling, so at most a ninth of a large block is wasted."""
    step = max(SMALLEST_BLOCK, 1 << nbytes.bit_length() >> 4)
    return max(step, -(-nbytes // step) * step)


class DeviceBuffer:
    """Bytes on a GPU. They go back to `shelf` with the last reference."""

    __slots__ = ("address", "gpu", "shelf")

    def __init__(self, gpu: Gpu, address: int, shelf: list[int]) -> None:
        self.gpu, self.address, self.shelf = gpu, address, shelf

    def __del__(self) -> None:
        self.shelf.append(self.address)


class Pool:
    """Takes no lock, as a buffer can die on any thread at any time: list methods are atomic."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.shelves: defaultdict[int, list[int]] = defaultdict(list)

    def allocate(self, nbytes: int) -> DeviceBuffer:
        size = block_size(nbytes)
        shelf = self.shelves[size]
        try:
            address = shelf.pop()
        except IndexError:
            address = self._reserve(size)
        return DeviceBuffer(self.gpu, address, shelf)

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(shelf) for size, shelf in self.shelves.copy().items())

    def trim(self) -> None:
        """Give the idle blocks back to the driver."""
        idle = []
        for shelf in self.shelves.copy().values():
            with contextlib.suppress(IndexError):
                while True:
                    idle.append(shelf.pop())
        self.gpu.wait()
        for address in idle:
            self.gpu.release(address)

    def _reserve(self, size: int) -> int:
        gpu = self.gpu
        if size <= gpu.total_bytes:
            if self.idle_bytes > gpu.total_bytes // 4:  # Other libraries may share the card.
                self.trim()
            if address := gpu.reserve(size):
                return address
            gc.collect()
            self.trim()
            if address := gpu.reserve(size):
                return address
        raise MemoryError(
            f"{gpu.name} is out of memory: {size:,} more bytes are needed, and it has "
            f"{gpu.total_bytes:,} in all.\n"
            "Fix: use smaller arrays, or drop the references to those that are no longer needed."
        )
