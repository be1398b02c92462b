"""The transformations: `jit`, derivatives and `vmap`.

`forward_mode`, `partial_evaluation`, `transposition` and `batching` each hold an interpreter, and
a cached function from graph to graph by which an operation that holds a graph (see `call`)
implements the matching rule. The other modules give them their public faces, on trees.
"""
