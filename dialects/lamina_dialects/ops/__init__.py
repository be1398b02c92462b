"""The op table. Importing this package fills `OPS`."""

from lamina_dialects.ops import (
    callbacks,
    collectives,
    control,
    elementwise,
    fourier,
    implicit,
    indexing,
    kernels,
    linalg,
    profiling,
    reductions,
    shapes,
    sorting,
    tapes,
)
from lamina_dialects.table import OPS

__all__ = [
    "OPS",
    "callbacks",
    "collectives",
    "control",
    "elementwise",
    "fourier",
    "implicit",
    "indexing",
    "kernels",
    "linalg",
    "profiling",
    "reductions",
    "shapes",
    "sorting",
    "tapes",
]
