"""Integrals of sampled values."""

from lamina.numpy import trapezoid

__all__ = ["trapezoid"]
