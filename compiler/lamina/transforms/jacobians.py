"""Whole Jacobians: one derivative for each element of a basis, all in one batch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from lamina.core.array import Array
from lamina.core.primitive import Tangent
from lamina.core.trees import Structure, flatten_arrays
from lamina.core.types import ArrayType
from lamina.primitives import elementwise, shapes
from lamina.primitives.tangents import instantiate
from lamina.transforms.batching import Batcher
from lamina.transforms.derivatives import (
    linearized,
    require_dtypes,
    require_reversible,
    run_forward,
    with_arguments_fixed,
)
from lamina.transforms.functions import Function, wraps


class _Basis(Batcher):
    """A batch with one lane for each element of some arrays."""

    def __init__(self, types: Sequence[ArrayType]) -> None:
        edges = list(itertools.accumulate((type.size for type in types), initial=0))
        super().__init__(edges[-1], "a Jacobian is being taken")
        self.symbolic = False  # Only tangents are batched, so the function may branch on values.
        self.spans = list(zip(types, itertools.pairwise(edges), strict=True))

    def vectors(self) -> list[Array]:
        """In each lane, arrays that are 1 at that lane's element and 0 elsewhere."""
        vectors = []
        for type, (start, _) in self.spans:
            grid = (self.size, type.size)
            is_own = elementwise.eq(
                shapes.iota(grid, 0), elementwise.add(shapes.iota(grid, 1), start)
            )
            ones = elementwise.convert(is_own, type.dtype, type.weak)
            vectors.append(shapes.reshape(ones, (self.size, *type.shape)))
        return self.wrap(vectors, [True] * len(vectors))

    def blocks(self, derivative: Tangent, of: ArrayType, basis_last: bool) -> list[Array]:
        """A derivative that was found in every lane, cut into one block for each basis array."""
        stacked = self.stack(instantiate(derivative, of))
        blocks = []
        for type, span in self.spans:
            block = shapes.slice_axis(stacked, 0, *span)
            if basis_last:
                block = shapes.move_axis(block, 0, of.ndim)
            shape = of.shape + type.shape if basis_last else type.shape + of.shape
            blocks.append(shapes.reshape(block, shape))
        return blocks


def _assemble(
    rows: Sequence[Sequence[Array]],
    outputs: Structure,
    inputs: Structure,
    argnums: int | Sequence[int],
    aux: tuple[Any, ...],
) -> Any:
    inputs = inputs if isinstance(argnums, Sequence) else inputs.child(0)
    jacobian = outputs.unflatten(map(inputs.unflatten, rows))
    return (jacobian, *aux) if aux else jacobian


def jacfwd(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """The Jacobian, a column at a time. Cheaper than `jacrev` when inputs are the fewer."""

    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, chosen = with_arguments_fixed(fun, argnums, args, kwargs)
        primals, inputs = flatten_arrays(tuple(chosen), "args")
        types = [primal.type for primal in primals]
        require_dtypes(types, "jacfwd", "inputs", holomorphic, complex_too=False)
        with _Basis(types) as basis:
            forward = run_forward(function, inputs, primals, basis.vectors(), has_aux)
        outputs = forward.typed.types
        if holomorphic:
            require_dtypes(outputs, "jacfwd", "outputs", holomorphic, complex_too=True)
        pairs = zip(forward.tangents, outputs, strict=True)
        rows = [basis.blocks(tangent, type, basis_last=True) for tangent, type in pairs]
        return _assemble(rows, forward.structure, inputs, argnums, forward.aux)

    return jacobian


def jacrev(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The Jacobian, a row at a time. Cheaper than `jacfwd` when outputs are the fewer."""

    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, chosen = with_arguments_fixed(fun, argnums, args, kwargs)
        forward, linear, residuals = linearized(function, chosen, has_aux)
        require_reversible(linear, "jacrev", holomorphic, allow_int)
        with _Basis(linear.outputs.types) as basis:
            cotangents = linear.pull_back(residuals, basis.vectors())
        pairs = zip(cotangents, linear.inputs.types, strict=True)
        columns = [basis.blocks(cotangent, type, basis_last=False) for cotangent, type in pairs]
        rows = [[column[row] for column in columns] for row in range(len(forward.results))]
        return _assemble(rows, forward.structure, linear.inputs.structure, argnums, forward.aux)

    return jacobian


jacobian = jacrev


def hessian(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """All second derivatives, by forward mode over reverse mode."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
