"""Sparse arrays, whose cost follows the entries that they store. See docs/sparse.md."""

from lamina.sparse.arrays import COO, CSR, SparseArray
from lamina.sparse.functions import log_softmax, sddmm, softmax

__all__ = ["COO", "CSR", "SparseArray", "log_softmax", "sddmm", "softmax"]
