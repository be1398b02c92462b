"""Nested containers of arrays, by optree. None is an empty node, and dicts go in key order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import optree

from lamina.core.array import Array
from lamina.core.conversion import to_array
from lamina.core.errors import explain

NAMESPACE = "lamina"  # Keeps our registered nodes apart from those of optree's other users.

Structure: TypeAlias = optree.PyTreeSpec
IsLeaf: TypeAlias = Callable[[Any], bool] | None


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def leaf_names(structure: Structure, root: str) -> list[str]:
    """How Python would spell each leaf of a tree called `root`, as in `params['w'][0]`."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def flatten_arrays(tree: Any, root: str) -> tuple[list[Array], Structure]:
    """The leaves as arrays. `root` names the tree if one of them is something else."""
    leaves, structure = flatten(tree)
    arrays = []
    for index, leaf in enumerate(leaves):
        try:
            arrays.append(to_array(leaf))
        except TypeError:
            name = leaf_names(structure, root)[index]
            kind = getattr(leaf, "dtype", type(leaf).__name__)
            cause = f"{name} is of type {kind}, which is not a valid array type."
            fix = "use arrays, numbers and containers of them; register a class with `tree_util`."
            raise TypeError(explain(cause, fix)) from None
    return arrays, structure


def broadcast_prefix(prefix: Any, structure: Structure, what: str) -> list[Any]:
    """A leaf of `prefix` for each leaf of a tree, of which it may give just the top levels.

    In the prefix, None is a leaf.
    """
    specifications, top = flatten(prefix, lambda node: node is None)
    try:
        subtrees = top.flatten_up_to(structure.unflatten(range(structure.num_leaves)))
    except ValueError:
        cause = f"{what} must be a tree prefix of its value, but {prefix} does not fit {structure}."
        fix = "give one entry for each argument or result, or a single one for all."
        raise ValueError(explain(cause, fix)) from None
    return [
        specification
        for specification, subtree in zip(specifications, subtrees, strict=True)
        for _ in flatten(subtree)[0]
    ]
