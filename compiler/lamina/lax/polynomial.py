"""Horner's rule, for the series that special functions and samplers are made of."""

from collections.abc import Iterable

from lamina.core.array import Array
from lamina.lax.shapes import full_like


def polynomial(x: Array, coefficients: Iterable[float]) -> Array:
    """The constant comes first."""
    *lower, highest = coefficients
    value = full_like(x, highest)
    for coefficient in reversed(lower):
        value = value * x + coefficient
    return value
