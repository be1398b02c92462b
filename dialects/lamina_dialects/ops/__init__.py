"""The op table. Importing this package fills `OPS`."""

from lamina_dialects.ops import (
    control,
    elementwise,
    implicit,
    indexing,
    kernels,
    linalg,
    reductions,
    shapes,
    sorting,
    tapes,
)
from lamina_dialects.table import OPS

__all__ = [
    "OPS",
    "control",
    "elementwise",
    "implicit",
    "indexing",
    "kernels",
    "linalg",
    "reductions",
    "shapes",
    "sorting",
    "tapes",
]
