"""An order for a large reduction of floats in which NumPy and compiled code are both fast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamina.core.array import Buffer
from lamina.core.primitive import Operation
from lamina.core.types import ArrayType
from lamina.primitives.reductions import UFUNCS, Reduce
from lamina_dialects.ops.reductions import identity
from lamina_dialects.types import F32, F64

SMALLEST_HALVED = 1 << 18
# NumPy is quick along rows of these lengths, and threads can share them.
ROW_LENGTHS = range(32, 8193)
STEPS_PER_KERNEL = 3


@dataclass(frozen=True)
class Halving(Reduce):
    """Combine the two halves of an axis until one element is left. That is as accurate as pairs."""

    @property
    def ufunc(self) -> np.ufunc:
        return UFUNCS[self.combine]

    def evaluate(self, x: Buffer) -> Any:
        return self.total(x, self.ufunc, lambda y: y)

    def total(self, x: Any, combine: Callable[..., Any], store: Callable[[Any], Any]) -> Any:
        """For an ndarray or an `Array`. Compiled code keeps in memory what is given to `store`."""
        remaining = [extent for axis, extent in enumerate(x.shape) if axis not in self.axes]
        steps = 0
        for axis in self.axes:
            before, odd_ones = (slice(None),) * axis, []
            while (half := x.shape[axis] // 2) > 0:
                if x.shape[axis] % 2:
                    odd_ones.append(x[*before, -1:])
                x = combine(x[*before, :half], x[*before, half : 2 * half])
                steps += 1
                x = x if steps % STEPS_PER_KERNEL else store(x)
            x = functools.reduce(combine, odd_ones, x)
        return combine(x, float(identity(self.combine, x.dtype))).reshape(remaining)


def chosen_form(operation: Operation, types: Sequence[ArrayType]) -> Operation:
    """What stands for an operation. It may round otherwise, so only the types decide."""
    if type(operation) is Reduce and types[0].dtype in (F32, F64):
        shape, axes = types[0].shape, operation.axes
        is_by_rows = axes == tuple(range(len(shape) - len(axes), len(shape)))
        length = math.prod(shape[axis] for axis in axes)
        if types[0].size >= SMALLEST_HALVED and not (is_by_rows and length in ROW_LENGTHS):
            return Halving(operation.combine, axes)
    return operation
