"""How many threads a program may use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

MOST_THREADS = 1024


def thread_count() -> int:
    """LAMINA_THREADS, or else the cores that the affinity mask and any CPU quota allow."""
    requested = os.environ.get("LAMINA_THREADS", "").strip()
    if not requested:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(cores or 1, MOST_THREADS, *cpu_quotas())
    if not requested.isdecimal() or not 1 <= int(requested) <= MOST_THREADS:
        raise ValueError(
            f"LAMINA_THREADS must be a whole number from 1 to {MOST_THREADS}, not {requested!r}"
        )
    return int(requested)


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """The limit, in cores, of each control group above this process that has one."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            files: tuple[str, ...] = ("cpu.max",)
        elif "cpu" in controllers.split(","):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        else:
            continue
        leaf = Path(group.lstrip("/"))
        for ancestor in (leaf, *leaf.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            with contextlib.suppress(OSError):  # A container sees only part of the hierarchy.
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if quota.isdecimal():  # No limit is written "max" or "-1".
                    yield math.ceil(int(quota) / int(period))
