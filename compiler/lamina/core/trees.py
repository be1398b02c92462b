"""Nested containers of arrays, by optree. None is an empty node, and dicts go in key order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, TypeVar

import optree

from lamina.core.array import Array
from lamina.core.conversion import to_array
from lamina.core.errors import explain

NAMESPACE = "lamina"  # Keeps our registered nodes apart from those of optree's other users.

Structure: TypeAlias = optree.PyTreeSpec
IsLeaf: TypeAlias = Callable[[Any], bool] | None
Converted = TypeVar("Converted")

register_node: Callable[..., Any] = functools.partial(
    optree.register_pytree_node, namespace=NAMESPACE
)


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def leaf_names(structure: Structure, root: str) -> list[str]:
    """How Python would spell each leaf of a tree called `root`, as in `params['w'][0]`."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def convert_leaves(
    convert: Callable[[object], Converted],
    leaves: Sequence[object],
    names: Callable[[], Sequence[str]],
    fix: str,
) -> list[Converted]:
    """Convert each leaf, and name the first that is not an array."""
    converted: list[Converted] = []
    try:
        for leaf in leaves:
            converted.append(convert(leaf))
    except TypeError:
        kind = getattr(leaf, "dtype", type(leaf).__name__)
        cause = f"`{names()[len(converted)]}` is of type {kind}, which is not a valid array type."
        raise TypeError(explain(cause, fix)) from None
    return converted


def flatten_arrays(tree: Any, root: str) -> tuple[list[Array], Structure]:
    """The leaves as arrays. `root` names the tree if one of them is something else."""
    leaves, structure = flatten(tree)
    fix = "use arrays, numbers and containers of them; register a class with `tree_util`."
    return convert_leaves(to_array, leaves, lambda: leaf_names(structure, root), fix), structure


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


class Partial(functools.partial[Any]):
    """A `functools.partial` whose arguments are leaves of a tree, so it passes through `jit`."""

    def __new__(cls, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        # The base class would merge an inner partial's arguments into ours, making them leaves.
        if type(function) is functools.partial:
            function = function.__call__
        return super().__new__(cls, function, *args, **kwargs)


register_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda function, bound: Partial(function, *bound[0], **bound[1]),
)
