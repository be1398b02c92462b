"""Horner's rule, for the short series that keep samplers' formulas from cancelling."""

from lamina import numpy as jnp
from lamina.core.array import Array


def polynomial(x: Array, *coefficients: float) -> Array:
    """The constant comes first."""
    first, *others = coefficients
    return first + x * polynomial(x, *others) if others else jnp.full_like(x, first)
