"""Arrays from other libraries. Every `Array` has `__dlpack__`, for the other direction."""

from lamina.numpy import from_dlpack

__all__ = ["from_dlpack"]
