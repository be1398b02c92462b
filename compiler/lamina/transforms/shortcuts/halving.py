"""An order for a large reduction of floats in which NumPy and compiled code are both fast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamina.core.array import Buffer
from lamina.primitives.reductions import UFUNCS, Reduce
from lamina_dialects.ops.reductions import identity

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
