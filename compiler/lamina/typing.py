"""Types for annotating code that takes arrays."""

from lamina.core.array import ArrayLike as ArrayLike
from lamina.lax.arguments import DTypeLike as DTypeLike
