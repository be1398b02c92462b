"""The machine that an artefact is for."""

from __future__ import annotations

from dataclasses import replace

from lamina.targets.cpu import architecture, target_named, this_machine
from lamina.targets.cpu_features import shippable
from lamina.targets.target import GpuTarget, Target
from lamina_runtime.manifest import ArtefactError

# Nearly every x86 machine since 2015 has AVX2 and FMA, and they are most of the speed.
_PORTABLE = {"x86_64": "x86-64-v3", "aarch64": "aarch64"}


def choose_target(target: str, cpu: str | None) -> Target:
    """`target` is "cpu", a GPU or a CPU. `cpu` is "native" or a name, and drives any GPU."""
    try:
        if target.startswith(("sm_", "gfx")):
            from lamina.targets.gpu import gpu_target

            return replace(gpu_target(target), host=_cpu(cpu))
        if target != "cpu" and cpu is not None:
            raise ValueError(f"the target {target!r} is no GPU, so it cannot go with a CPU's name")
        return _cpu(cpu if target == "cpu" else target)
    except ValueError as error:
        others = "; or a GPU such as sm_90 or gfx942" * (target != "cpu" and "CPU " in str(error))
        raise ArtefactError(f"{error}{others}") from None


def host_of(target: Target) -> Target:
    return target.host if isinstance(target, GpuTarget) else target


def is_this_machines(target: Target) -> bool:
    return host_of(target).triple == this_machine().triple


def _cpu(name: str | None) -> Target:
    machine = this_machine()
    if name == "native":
        return shippable(machine)
    return shippable(target_named(name or _PORTABLE[architecture(machine.triple)]))
