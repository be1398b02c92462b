"""What stands for an op on large arrays. It may round otherwise, so only the types decide."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from lamina.core.primitive import Operation
from lamina.core.settings import settings
from lamina.core.types import ArrayType
from lamina.primitives.reductions import Reduce
from lamina.transforms.call import Call
from lamina.transforms.eager import graph_of
from lamina.transforms.shortcuts.halving import Halving
from lamina_dialects.types import F32, F64

SMALLEST_HALVED = 1 << 18
SHORTEST_RUN = 32  # On fewer elements, NumPy's inner loop takes less time than calling it.
LONGEST_RUN = 8192  # Some versions of NumPy cut a longer reduction into pieces.

# The elements for which NumPy or SciPy takes about as long as a compile, even in a single call.
_COMPILED_FROM = {"erf": 1 << 20, "erfc": 1 << 20, "erf_inv": 1 << 20, "scatter": 1 << 20}


def chosen_form(operation: Operation, types: Sequence[ArrayType]) -> Operation:
    if type(operation) is Reduce:
        is_halved = _is_better_halved(operation, types[0])
        return Halving(operation.combine, operation.axes) if is_halved else operation
    if operation.name in _COMPILED_FROM and not isinstance(operation, Call):
        visited = types[operation.name == "scatter"]
        if visited.dtype in (F32, F64) and visited.size >= _COMPILED_FROM[operation.name]:
            return _compiled_call(operation, settings.key, *types)
    return operation


def _is_better_halved(reduce: Reduce, x: ArrayType) -> bool:
    if x.dtype not in (F32, F64) or x.size < SMALLEST_HALVED or not reduce.axes:
        return False
    kept = x.shape[reduce.axes[-1] + 1 :]
    is_by_rows = reduce.axes == tuple(range(reduce.axes[0], x.ndim))
    run = math.prod(x.shape[reduce.axes[0] :] if is_by_rows else kept or x.shape[-1:])
    # Only along rows is NumPy's sum both accurate and shared by threads.
    is_slow_sum = reduce.combine == "add" and not (is_by_rows and run <= LONGEST_RUN)
    return run < SHORTEST_RUN or is_slow_sum


@functools.lru_cache(maxsize=64)
def _compiled_call(operation: Operation, options: object, *types: ArrayType) -> Call:
    return Call(graph_of(operation, types), operation.name)
