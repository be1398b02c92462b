"""Factorisations of one real or complex matrix, mostly by a matmul's micro-kernel."""
