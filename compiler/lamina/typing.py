"""Names for annotations."""

from lamina.core.array import ArrayLike
from lamina.lax.arguments import DTypeLike

__all__ = ["ArrayLike", "DTypeLike"]
