"""Dtypes that NumPy lacks, and questions about dtypes."""

from lamina.core.dtypes import canonical_dtype as canonicalize_dtype
from lamina.core.dtypes import float0, prng_key
from lamina.numpy import bfloat16, finfo, iinfo, issubdtype, result_type

__all__ = [
    "bfloat16", "canonicalize_dtype", "finfo", "float0", "iinfo", "issubdtype", "prng_key",
    "result_type",
]  # fmt: skip
