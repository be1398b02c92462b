"""The op table. Importing this package fills `OPS`."""

from lamina_dialects.ops import (
    callbacks,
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
    "callbacks",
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
