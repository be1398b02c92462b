"""The `lamina` MLIR dialect: its types, op table, builders, verifier and text.

Only `context` and `reader` load MLIR, so tracing and eager code never pay for that import.
"""
