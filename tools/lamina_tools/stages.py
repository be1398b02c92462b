"""The text of a program at a stage of compilation."""

from __future__ import annotations

import linecache
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from mlir import ir

from lamina.passes.pipeline import EMIT, STAGES, run_stages
from lamina.targets.conversion import to_llvm_ir
from lamina.targets.cpu import host_target, target_named
from lamina.targets.gpu import detach_kernels, device_assembly, device_llvm_ir, gpu_target
from lamina.targets.machine_code import assembly
from lamina.targets.target import GpuTarget, Target
from lamina_dialects.ir import Function
from lamina_dialects.reader import read_text
from lamina_dialects.syntax import parse_attribute
from lamina_dialects.verifier import InvalidIRError
from lamina_tools.errors import UsageError

_ALL_STAGES = ("traced", *STAGES, "llvm", "asm")
_LOCATION = re.compile(r' loc\((?:unknown|("[^"]*"):(\d+):\d+)\)')


def dump_stages(reference: str, arguments: Sequence[str], stages: Sequence[str], cpu: str) -> str:
    from lamina_tools.tracing import trace_reference  # `opt` has no use for the front end.

    _require_known("stage", stages, _ALL_STAGES)
    target = _target(cpu)
    function = trace_reference(reference, arguments)
    if len(stages) == 1:
        return _stage_text(function, stages[0], target)
    return "\n\n".join(
        f"// ===== {stage} =====\n{_stage_text(function, stage, target)}"
        for stage in stages or _ALL_STAGES
    )


def optimize(file: TextIO, passes: Sequence[str], cpu: str, locations: bool) -> str:
    _require_known("pass", passes, STAGES)
    target = _target(cpu)
    functions = _read(file)
    try:
        module = run_stages(functions, passes, target)
    except InvalidIRError as error:
        raise UsageError(error) from None
    except Exception as error:
        # Valid IR can still hold what an earlier pass would have removed.
        raise UsageError(
            f"{error!r} {' '.join(getattr(error, '__notes__', ()))}. "
            f"Each pass expects the work of those before it: {', '.join(STAGES)}"
        ) from None
    return str(module.operation.get_asm(enable_debug_info=locations)).rstrip()


def _read(file: TextIO) -> list[Function]:
    try:
        functions = read_text(file.read(), file.name)
    except UnicodeDecodeError:
        raise UsageError(f"{file.name} is not UTF-8 text: save it as UTF-8") from None
    except InvalidIRError as error:
        raise UsageError(error) from None
    if not functions:
        raise UsageError(f"{file.name} holds no function")
    return functions


def _require_known(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"unknown {kind} {name!r}: choose from {', '.join(known)}")


def _target(cpu: str) -> Target:
    try:
        if cpu.startswith(("sm_", "gfx")):
            return gpu_target(cpu)
        return host_target() if cpu in ("cpu", "native") else target_named(cpu)
    except ValueError as error:
        raise UsageError(error) from None


def _stage_text(function: Function, stage: str, target: Target) -> str:
    count = _ALL_STAGES.index(stage if stage not in ("llvm", "asm") else EMIT)
    module = run_stages([function], STAGES[:count], target)
    if stage in ("llvm", "asm") and isinstance(target, GpuTarget):
        llvm_ir = device_llvm_ir(detach_kernels(module), target)
        return (llvm_ir if stage == "llvm" else device_assembly(llvm_ir, target)).rstrip()
    if stage == "llvm":
        return to_llvm_ir(module).rstrip()
    if stage == "asm":
        return assembly(to_llvm_ir(module), target).rstrip()
    return _with_source(module)


def _with_source(module: ir.Module) -> str:
    """The module's text, with a line of Python above each run of ops that came from it."""
    lines, previous = [], None
    for line in module.operation.get_asm(enable_debug_info=True, use_local_scope=True).splitlines():
        found = _LOCATION.search(line)
        code = _LOCATION.sub("", line)
        # The location of an op with regions follows its last brace, where it would mislead.
        if found and found[1] and found.groups() != previous and code.lstrip()[0] != "}":
            previous = found.groups()
            file, number = parse_attribute(found[1]), int(found[2])
            indent = code[: len(code) - len(code.lstrip())]
            source = linecache.getline(file, number).strip()
            lines.append(f"{indent}// {Path(file).name}:{number}: {source}")
        lines.append(code)
    return "\n".join(lines)
