"""Lamina beside JAX and Numba. `python -m benchmarks --help` says how to run them."""
