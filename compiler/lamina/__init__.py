"""Lamina: a staged array compiler with the API of JAX."""
