"""The facts about a machine that passes decide by."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from lamina.backend.targets.model import GpuModel, Model


@dataclass(frozen=True)
class Target:
    """A kind of processor. The thread count is not here: it must never change a result's bits."""

    triple: str
    cpu: str
    features: str  # LLVM's form: "+avx2,+fma,-avx512f".
    vector_bytes: int
    vector_registers: int
    model: Model = field(default=Model(), kw_only=True)
    # Up to so many rows, or columns, `eigh` and the SVD are generated code and not LAPACK.
    largest_own_spectrum: int = field(default=0, kw_only=True)

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @cached_property
    def has_fma(self) -> bool:
        return self.has("fma") or self.has("neon")

    @cached_property
    def has_quick_gather(self) -> bool:
        """AMD's is microcode, which takes a quarter longer than a load for each lane."""
        return not self.cpu.startswith("znver")

    @cached_property
    def has_cheap_masks(self) -> bool:
        """Whether a masked load or store costs no more than a plain one."""
        return self.has("avx512bw")


@dataclass(frozen=True)
class GpuTarget(Target):
    """A kind of GPU, and the CPU that drives it. The vector facts are those of one thread."""

    host: Target
    warp: int
    multiprocessors: int
    has_blas: bool = False
    has_mma: bool = False  # NVIDIA's tensor cores.
    model: GpuModel = field(default=GpuModel(), kw_only=True)
    largest_own_spectrum: int = field(default=32, kw_only=True)

    @cached_property
    def has_fma(self) -> bool:
        return True

    @property
    def usual_block(self) -> int:
        return max(self.model.largest_block // 2, self.warp)

    @property
    def least_gemm(self) -> int:
        """The multiplications from which a matmul repays a call of the vendor's."""
        return 8 * self.model.launch_work * self.multiprocessors
