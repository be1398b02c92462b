"""Compile programs of the dialect, and call them. MLIR and LLVM load at the first compile."""

from lamina.execution.cache import compile
from lamina.execution.executable import Executable
from lamina.execution.failures import CompilerError

__all__ = ["CompilerError", "Executable", "compile"]
