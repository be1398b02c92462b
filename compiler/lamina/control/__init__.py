"""The primitives that hold graphs: loops, branches, lanes and checkpoints, a file for each.

`loop` has the rules that all loops share, and `residuals` decides what reverse mode saves.
"""
