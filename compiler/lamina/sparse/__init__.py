"""Sparse arrays, whose cost follows the entries that they store. See docs/sparse.md."""

from lamina.core.tracebacks import hide_frames_of
from lamina.sparse.arrays import COO, CSR, SparseArray
from lamina.sparse.functions import log_softmax, sddmm, softmax

__all__ = ["COO", "CSR", "SparseArray", "log_softmax", "sddmm", "softmax"]


hide_frames_of(__name__)
