"""The small libraries that JAX's tutorials use."""

from lamina.example_libraries import optimizers

__all__ = ["optimizers"]
