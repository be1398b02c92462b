"""The facts about a machine that passes decide by."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A kind of CPU. The thread count is not here: it must never change a result's bits."""

    triple: str
    cpu: str
    features: str  # LLVM's form: "+avx2,+fma,-avx512f".
    vector_bytes: int
    vector_registers: int

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"
