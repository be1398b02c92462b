"""Seeing a tree of arrays as one array, so that a solver needs only arithmetic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import lamina.numpy as jnp
from lamina.core.array import Array
from lamina.core.conversion import type_of
from lamina.core.dtypes import promote
from lamina.core.errors import explain
from lamina.core.trees import Structure, flatten, flatten_arrays
from lamina.lax.arguments import ShapeError
from lamina.numpy.promotion import inexact
from lamina_dialects.types import DType, Shape


@dataclass(frozen=True)
class Packing:
    """A single leaf keeps its shape, and several are laid end to end. All take one dtype."""

    name: str
    structure: Structure
    shapes: list[Shape]
    dtype: DType

    @staticmethod
    def of(tree: Any, name: str, image: Any) -> Packing:
        """For trees like `tree`, in an inexact dtype that also holds the leaves of `image`."""
        leaves, structure = flatten_arrays(tree, name)
        if not leaves:
            raise ValueError(explain(f"`{name}` holds no arrays."))
        types = map(type_of, leaves + flatten(image)[0])
        dtype, _ = promote((type.dtype, type.weak) for type in types)
        return Packing(name, structure, [leaf.shape for leaf in leaves], inexact(dtype))

    def pack(self, tree: Any, what: str) -> Array:
        leaves, structure = flatten_arrays(tree, what)
        shapes = [leaf.shape for leaf in leaves]
        if (structure, shapes) != (self.structure, self.shapes):
            cause = (
                f"{what} and {self.name} must have matching tree structures and shapes, but "
                f"{structure} of {shapes} is not {self.structure} of {self.shapes}."
            )
            raise ShapeError(explain(cause))
        leaves = [leaf.astype(self.dtype) for leaf in leaves]
        return leaves[0] if len(leaves) == 1 else jnp.concatenate([x.ravel() for x in leaves])

    def unpack(self, packed: Array) -> Any:
        if len(self.shapes) == 1:
            return self.structure.unflatten([packed])
        ends = list(itertools.accumulate(map(math.prod, self.shapes)))
        pieces = zip(jnp.split(packed, ends[:-1]), self.shapes, strict=True)
        return self.structure.unflatten([piece.reshape(shape) for piece, shape in pieces])

    def on_arrays(self, function: Callable[[Any], Any], name: str) -> Callable[[Array], Array]:
        """A function from trees to trees, as one of packed arrays."""
        return lambda packed: self.pack(function(self.unpack(packed)), f"the result of {name}")
