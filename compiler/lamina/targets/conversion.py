"""From the upstream dialects that `emit` produces to LLVM IR."""

from __future__ import annotations

from mlir import ir
from mlir.dialects.llvm import translate_module_to_llvmir
from mlir.passmanager import PassManager

CONVERSIONS = (
    "convert-scf-to-cf",
    "convert-vector-to-llvm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
)


def to_llvm_ir(module: ir.Module) -> str:
    """Convert `module` to the `llvm` dialect, in place, and give its LLVM IR."""
    manager = PassManager.parse(f"builtin.module({','.join(CONVERSIONS)})", module.context)
    manager.enable_verifier(False)  # LLVM verifies the result, and faster.
    manager.run(module.operation)
    return str(translate_module_to_llvmir(module.operation))
