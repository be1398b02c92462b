"""The primitives, a file per family. Each has its evaluation, jvp, transpose and batching rule.

Families use each other in their rules, so they import each other as modules.
"""
