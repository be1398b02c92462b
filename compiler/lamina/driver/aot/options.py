"""The machines that an artefact is for, and the other choices of its maker."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from lamina.backend.targets.cpu import architecture, target_named, this_machine
from lamina.backend.targets.cpu_features import shippable
from lamina.backend.targets.target import GpuTarget, Target
from lamina_runtime.errors import ArtefactError
from lamina_runtime.threads import MOST_THREADS

# Best first. Nearly every x86 machine since 2015 has AVX2, and AVX-512 can be twice as fast.
_PORTABLE = {"x86_64": ("x86-64-v4", "x86-64-v3"), "aarch64": ("aarch64",)}

# LAPACK would add 24 MB and allocations to an artefact, and up to here it saves little time.
_LARGEST_WITHOUT_LAPACK = 128


@dataclass(frozen=True)
class Options:
    variants: tuple[Target, ...]  # The first call takes the first of them that its CPU can run.
    threads: int | None = None
    freestanding: bool = False
    cmake: bool = False

    @property
    def target(self) -> Target:
        """The one that needs least."""
        return self.variants[-1]


def choose_options(
    target: str,
    cpu: str | None,
    threads: int | None = None,
    freestanding: bool = False,
    cmake: bool = False,
) -> Options:
    """`target` is "cpu", a GPU or a CPU. `cpu` is "native" or a name, and drives any GPU."""
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MOST_THREADS):
        raise ArtefactError(f"threads must be from 1 to {MOST_THREADS}, not {threads!r}")
    if freestanding and threads not in (None, 1):
        raise ArtefactError(f"freestanding code cannot start {threads} threads, or any")
    variants = _variants(target, cpu)
    if not isinstance(variants[0], GpuTarget):
        size = sys.maxsize if freestanding else _LARGEST_WITHOUT_LAPACK
        variants = [replace(each, largest_own_spectrum=size) for each in variants]
    elif freestanding:
        raise ArtefactError(f"freestanding code cannot open the driver of the GPU {target}")
    return Options(tuple(variants), 1 if freestanding else threads, freestanding, cmake)


def _variants(target: str, cpu: str | None) -> list[Target]:
    if target == "cpu":
        return _cpus(cpu)
    named = this_machine() if target == "native" else any_target(target)
    if isinstance(named, GpuTarget):
        return [replace(named, host=_cpus(cpu)[-1])]
    if cpu is not None:
        raise ArtefactError(f"the target {target!r} is no GPU, so it cannot go with a CPU's name")
    return [shippable(named)]


def any_target(name: str) -> Target:
    """A CPU or a GPU by its name."""
    if not name.startswith(("sm_", "gfx")):
        return _named(target_named, name, "; or a GPU such as sm_90 or gfx942")
    from lamina.backend.targets.gpu import gpu_target

    return _named(gpu_target, name)


def host_of(target: Target) -> Target:
    return target.host if isinstance(target, GpuTarget) else target


def is_this_machines(target: Target) -> bool:
    return host_of(target).triple == this_machine().triple


def _cpus(name: str | None) -> list[Target]:
    machine = this_machine()
    if name == "native":
        return [shippable(machine)]
    names = [name] if name else _PORTABLE[architecture(machine.triple)]
    return [shippable(_named(target_named, each)) for each in names]


def _named(find: Callable[[str], Target], name: str, others: str = "") -> Target:
    try:
        return find(name)
    except ValueError as error:
        raise ArtefactError(f"{error}{others}") from None
