"""A matmul's micro-kernel, on strips of real or complex elements that are as wide as it is.

A complex product is a real one of twice the depth, as in Van Zee's 1m method. The left factor is
read where it lies, each part as a step of the depth. Each row of the right factor is copied, and
followed by itself times `i`. That takes no more multiplications than complex arithmetic does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lamina.backend.emit.code import Carries
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.memory import advance, store
from lamina.backend.emit.register import Reg
from lamina.backend.routines.factorisations.elements import Elements, dtype_of
from lamina.backend.routines.matmul.micro_kernels import Arguments, Feature, TypedMicroKernel
from lamina.backend.schedule.legality import all_of, allow, require
from lamina_dialects.ir import Op
from lamina_dialects.schedules import MicroKernel
from lamina_dialects.types import BOOL

DEPTH = 192  # Of one real matmul.


class Left(NamedTuple):
    """A left factor, with the micro-kernel's tables. Each part is a step of the depth."""

    pointer: Reg
    row_table: Reg
    depth_table: Reg
    is_conjugated: bool = False


@dataclass(frozen=True)
class StripKernel(Elements):
    kernel: TypedMicroKernel

    @staticmethod
    def of(op: Op) -> StripKernel:
        steps, real = op.annotations.schedule, op.operands[0].dtype
        allow(steps, MicroKernel, "a solve or factorisation")
        given, dtype = all_of(steps, MicroKernel), dtype_of(op)
        require(given and not given[0].dots, "it needs a micro-kernel without dots")
        kernel = TypedMicroKernel.of(given[0], real, real)
        return StripKernel(dtype, kernel.width * real.itemsize // dtype.itemsize, kernel)

    @property
    def across(self) -> int:
        """Vectors in a row."""
        return self.kernel.across

    @property
    def columns(self) -> int:
        return self.across * self.width

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    @property
    def depth(self) -> int:
        """The most for one matmul."""
        return DEPTH // self.parts

    def call(self, stem: str, body: Callable[..., None], *given: Reg | int) -> None:
        """Call a library routine. Its code may depend on a strip's shape, but not on the size."""
        code = next(x.code for x in given if isinstance(x, Reg))
        name = f"{stem}_{self.across}x{self.width}x{self.dtype}"
        arguments = list(map(code.index, given))
        code.call(code.library_routine(name, [x.dtype for x in arguments], body), arguments)

    def places(self, strip: Reg, row: Reg | int) -> list[Reg]:
        """Of the vectors of a row."""
        start = advance(strip, row * self.columns, self.dtype)
        return [advance(start, at, self.dtype) for at in range(0, self.columns, self.width)]

    def load_row(self, strip: Reg, row: Reg) -> list[Reg]:
        return [self.load(place) for place in self.places(strip, row)]

    def store_row(self, vectors: Carries, strip: Reg, row: Reg | int) -> None:
        for vector, place in zip(vectors, self.places(strip, row), strict=True):
            store(vector, place)

    def depth_offsets(self, offsets: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """A table of the depth, from the offset in bytes of each element."""
        return np.add.outer(offsets, np.arange(self.parts) * self.real.itemsize)

    def multiply(
        self, frame: Frame, left: Left, right: Reg, target: Reg, rows: Reg, depth: Reg, adds: Reg
    ) -> None:
        """Store `left @ right` in rows of the strip `target`, or add it."""
        code = frame.code
        with frame.scratch(DEPTH * self.row_bytes * self.is_complex) as doubled:
            if self.is_complex:
                sign = code.constant(-1 if left.is_conjugated else 1, self.real)
                self.call("double_rows", self._double_rows, right, doubled, depth, sign)
            arguments = Arguments(
                left=left.pointer,
                right=doubled if self.is_complex else right,
                target=target,
                row_table=left.row_table,
                rows=rows,
                columns=code.index(self.kernel.columns),
                depth=depth * self.parts,
                depth_table=left.depth_table,
                right_step=code.index(self.row_bytes),
                adds=adds,
                keeps_zeros=code.constant(False, BOOL),
            )
            self.kernel.multiply(arguments, [Feature.ADDS])

    def _double_rows(self, strip: Reg, doubled: Reg, rows: Reg, sign: Reg) -> None:
        def one_row(row: Reg) -> None:
            vectors = self.load_row(strip, row)
            self.store_row(vectors, doubled, 2 * row)
            self.store_row([self.times_i(x) * sign for x in vectors], doubled, 2 * row + 1)

        strip.code.each(0, rows, 1, one_row)
