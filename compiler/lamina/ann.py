"""Approximate nearest neighbours: the top-k functions of `lax`, under their earlier home."""

from lamina.lax import approx_max_k, approx_min_k

__all__ = ["approx_max_k", "approx_min_k"]
