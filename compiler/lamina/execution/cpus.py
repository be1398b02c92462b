"""The CPU devices: threads of this process, or else the ranks of its MPI job."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lamina.core.devices import HOST, Device
from lamina_runtime.threads import MOST_THREADS

if TYPE_CHECKING:
    from lamina.execution.processes import Job

job: Job | None = None  # Set by `distributed.initialize`.


@dataclass(frozen=True, repr=False)
class Rank(Device):
    """The one device of a process in an MPI job."""

    @property
    def process_index(self) -> int:
        return self.id


def cpu_devices() -> list[Device]:
    if job is not None:
        return [_device(Rank, rank) for rank in range(job.size)]
    count = os.environ.get("LAMINA_CPU_DEVICES", "").strip() or "1"
    if not count.isdecimal() or not 1 <= int(count) <= MOST_THREADS:
        raise ValueError(
            f"LAMINA_CPU_DEVICES must be a whole number from 1 to {MOST_THREADS}, not {count!r}"
        )
    return [HOST, *(_device(Device, number) for number in range(1, int(count)))]


def is_local(device: Device) -> bool:
    return not isinstance(device, Rank) or (job is not None and device.id == job.rank)


@functools.cache
def _device(kind: type[Device], number: int) -> Device:
    return kind(HOST.platform, number)
