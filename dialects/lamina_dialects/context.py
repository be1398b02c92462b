"""The MLIR context that knows the dialect."""

from __future__ import annotations

import functools

from mlir import ir
from mlir._mlir_libs import _mlirDialectsIRDL as irdl  # `mlir.dialects` adds unused builders.

from lamina_dialects.irdl import declare_dialect


@functools.cache
def shared_context() -> ir.Context:
    """The process's one context: making another costs as much as a small compile."""
    context = ir.Context()
    context.allow_unregistered_dialects = True
    # Python passes gain nothing from MLIR's threads, which would not survive a fork.
    context.enable_multithreading(False)
    irdl.load_dialects(ir.Module.parse(declare_dialect(), context))
    return context
