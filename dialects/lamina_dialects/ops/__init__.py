"""The op table. Importing this package fills `OPS`."""

from lamina_dialects.ops import control, elementwise, indexing, kernels, reductions, shapes
from lamina_dialects.table import OPS

__all__ = ["OPS", "control", "elementwise", "indexing", "kernels", "reductions", "shapes"]
