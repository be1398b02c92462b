"""The whole way from a traced program to machine code in this process."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from mlir import ir

from lamina.execution.device_code import DeviceCode
from lamina.execution.failures import CompilerError, Site
from lamina.passes.pipeline import run_passes
from lamina.targets.conversion import to_llvm_ir
from lamina.targets.machine_code import Library, object_code
from lamina.targets.target import GpuTarget, Target
from lamina_dialects.context import shared_context
from lamina_dialects.ir import Function, Location
from lamina_dialects.printer import print_function
from lamina_runtime.convention import ENTRY

_QUOTED_CHARACTERS = 4000

# An MLIR context never frees the types, attributes and locations that it has seen.
_BUILDS_PER_CONTEXT = 256
_build_numbers = itertools.count(1)


@dataclass(frozen=True)
class MachineCode:
    """A loaded entry point, and what `emit` says that it needs."""

    library: Library
    workspace_bytes: int
    thread_bytes: int
    work: int
    threaded: bool
    sites: tuple[Site, ...]
    functions: tuple[str, ...]  # What the context's table must hold.
    kernels: DeviceCode | None = None  # Of a program for a GPU.

    @property
    def entry(self) -> int:
        return self.library.address(ENTRY)


def build(function: Function, target: Target) -> MachineCode:
    if next(_build_numbers) % _BUILDS_PER_CONTEXT == 0:
        shared_context.cache_clear()
    try:
        return load_module(run_passes(function, target), target)
    except BaseException as fault:
        shared_context.cache_clear()  # A pass that raises leaves its context unfit for use.
        is_ours = isinstance(fault, Exception)
        if not is_ours or isinstance(fault, (MemoryError, NotImplementedError)):
            raise
        text = print_function(function)
        raise CompilerError(
            f"Lamina could not compile {function.name}: {type(fault).__name__}: {fault}\n"
            "This is a fault in Lamina. `lamina.disable_jit()` runs the program without compiling. "
            "Please report it with this exception's `reproducer`, which begins:\n"
            + text[:_QUOTED_CHARACTERS],
            text,
        ) from fault


def load_module(module: ir.Module, target: Target) -> MachineCode:
    """Compile and link a module of the form that `emit` produces."""
    attributes = module.operation.attributes
    needs = {
        name: attributes[f"lamina.{name}"].value
        for name in ("workspace_bytes", "thread_bytes", "work", "threaded")
    }
    sites = tuple(
        Site(
            site["error"].value,
            site["message"].value,
            Location(site["file"].value, site["line"].value),
        )
        for site in attributes["lamina.sites"]
    )
    kernels = None
    if isinstance(target, GpuTarget):
        kernels, target = DeviceCode(module, target), target.host
    listed = attributes["lamina.functions"] if "lamina.functions" in attributes else ()
    functions = tuple(name.value for name in listed)
    library = Library(object_code(to_llvm_ir(module), target), [ENTRY])
    return MachineCode(library, sites=sites, functions=functions, kernels=kernels, **needs)
