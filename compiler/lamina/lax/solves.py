"""`custom_root` and `custom_linear_solve`: any solver, with the derivatives of its equation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from lamina.core.array import Array
from lamina.core.dtypes import promote
from lamina.core.errors import explain
from lamina.core.graph import Graph, Variable, without_dead_nodes
from lamina.core.staging import trace, trace_closed
from lamina.core.trees import Structure, flatten_arrays, leaf_names
from lamina.core.types import ArrayType
from lamina.lax.arguments import ShapeError
from lamina.primitives.elementwise import absolute, bitwise_not, convert, gt, stop_gradient
from lamina.primitives.indexing import Check
from lamina.primitives.shapes import full
from lamina.primitives.tangents import has_tangent, instantiate
from lamina.transforms.derivatives import linearize
from lamina.transforms.forward_mode import push_forward
from lamina.transforms.implicit import (
    Invertible,
    LinearSolve,
    Root,
    for_tangents,
    may_have_an_offset,
    transposed,
)
from lamina_dialects.table import Effect
from lamina_dialects.types import I64

__all__ = ["custom_linear_solve", "custom_root", "root"]

TreeFunction: TypeAlias = Callable[[Any], Any]
Solver: TypeAlias = Callable[[TreeFunction, Any], Any]
# From a derivative's solution, its auxiliary result and that of the first solve: what to keep.
Judge: TypeAlias = Callable[[Any, Any, Any], Any]


class _Problem:
    """Traces the functions of one problem, whose vectors are all trees like the argument `name`."""

    def __init__(self, vector: Any, name: str) -> None:
        self.name = name
        self.leaves, self.structure = flatten_arrays(vector, name)
        self.parameters: list[Array] = []  # The tracers that any of the functions close over.
        self.auxiliary: Structure | None = None
        self._counts: dict[Graph, int] = {}

    def trace(
        self, what: str, function: Callable[..., Sequence[Array]], types: Sequence[ArrayType]
    ) -> Graph:
        activity = f"`{what}` is being traced"
        graph, self.parameters = trace(function, types, activity, captured=self.parameters)
        graph = without_dead_nodes(graph)
        self._counts[graph] = len(self.parameters)
        return graph

    def trace_map(
        self,
        what: str,
        function: TreeFunction,
        types: Sequence[ArrayType],
        has_aux: bool = False,
        results: Sequence[ArrayType] | None = None,
    ) -> Graph:
        """The graph of a function from a vector to a vector, with any auxiliary leaves last."""

        def flat(*leaves: Array) -> list[Array]:
            result, extra = function(self.structure.unflatten(leaves)), None
            if has_aux:
                if not isinstance(result, (tuple, list)) or len(result) != 2:
                    cause = f"with has_aux, `{what}` must return a pair: a solution and anything."
                    raise TypeError(explain(cause))
                result, extra = result
            extras, structure = flatten_arrays(extra, "aux")
            if has_aux and self.auxiliary is None:
                self.auxiliary = structure
            return self.read(result, f"{what}() output", results) + extras

        return self.trace(what, flat, types)

    def read(self, vector: Any, what: str, types: Sequence[ArrayType] | None) -> list[Array]:
        """The leaves of a vector, converted to `types` if they are given."""
        leaves, structure = flatten_arrays(vector, what)
        fix = f"use a value with the structure and shapes of `{self.name}`."
        if structure != self.structure:
            cause = (
                f"{what} pytree structure must match {self.name}, "
                f"but {structure} is not {self.structure}."
            )
            raise TypeError(explain(cause, fix))
        names = leaf_names(structure, self.name)
        for name, leaf, model in zip(names, leaves, self.leaves, strict=True):
            if leaf.shape != model.shape:
                cause = (
                    f"{what} shapes must match, but {leaf.type} stands for {name}: {model.type}."
                )
                raise ShapeError(explain(cause, fix))
        if types is None:
            return leaves
        for name, leaf, type in zip(names, leaves, types, strict=True):
            if leaf.dtype.kind == "c" and type.dtype.kind != "c":
                raise TypeError(explain(f"{what} is complex, but {name} is real."))
        return [convert(x, type.dtype, type.weak) for x, type in zip(leaves, types, strict=True)]

    def shared(self, graph: Graph) -> Graph:
        """A traced graph that also takes the parameters which later functions brought."""
        count = self._counts[graph]
        return _with_unused(graph, count, _types(self.parameters[count:]))

    def judged(self, solver: Graph, judge: Judge, reported: Sequence[ArrayType]) -> Graph:
        """A shared solver that takes the first solve's auxiliary results after its parameters."""
        count, end = len(self.parameters), len(self.parameters) + len(reported)

        def solve(*arguments: Array) -> list[Array]:
            assert self.auxiliary is not None
            solution, own = self.result(solver(*arguments[:count], *arguments[end:]))
            kept = judge(solution, own, self.auxiliary.unflatten(arguments[count:end]))
            return self.read(kept, "the solution", solver.input_types[count:])

        return trace_closed(solve, _with_unused(solver, count, reported).input_types)

    def require_inexact(self, what: str, types: Sequence[ArrayType]) -> None:
        for name, type in zip(leaf_names(self.structure, self.name), types, strict=True):
            if not has_tangent(type):
                cause = f"{what} must be real or complex, but is {type} at {name}."
                raise TypeError(explain(cause, "convert it with `astype(float)`."))

    def result(self, leaves: Sequence[Array]) -> Any:
        solution = self.structure.unflatten(leaves[: len(self.leaves)])
        if self.auxiliary is None:
            return solution
        return solution, self.auxiliary.unflatten(leaves[len(self.leaves) :])


def _types(leaves: Sequence[Array]) -> list[ArrayType]:
    return [leaf.type for leaf in leaves]


def _with_unused(graph: Graph, place: int, types: Sequence[ArrayType]) -> Graph:
    inputs = [*graph.inputs[:place], *map(Variable, types), *graph.inputs[place:]]
    return Graph(inputs, graph.nodes, graph.outputs)


def _transposed_or_refused(graph: Graph, parameter_count: int, cause: str, fix: str) -> Graph:
    try:
        return transposed(graph, parameter_count)
    except TypeError as error:
        reason = str(error).partition("\n")[0]
        raise TypeError(explain(f"{cause} In detail, {reason}", fix)) from error


def _refuse_an_offset(product: Graph, closure: Sequence[Array]) -> None:
    """Transposition drops an added value without a word, so this applies `matvec` to zero."""
    if product.effect is Effect.ORDERED or not may_have_an_offset(product, len(closure)):
        return
    message = (
        "`matvec` is not linear in its argument: it does not take zero to zero.\n"
        "Fix: move the offset into `b`, or use `custom_root`."
    )
    zeros = (instantiate(None, type) for type in product.input_types[len(closure) :])
    for image in product(*map(stop_gradient, closure), *zeros):
        # An infinite entry makes NaN of a zero, and that is for the solver to report.
        is_zero = bitwise_not(gt(absolute(image), 0))
        Check("value", message)(is_zero, full(image.shape, 0, I64))


def custom_root(
    f: TreeFunction,
    initial_guess: Any,
    solve: Solver,
    tangent_solve: Solver,
    has_aux: bool = False,
) -> Any:
    """The `x` with `f(x) = 0`, differentiable in whatever `f` closes over.

    `solve(f, initial_guess)` finds it, and is never differentiated. With `has_aux` it returns
    `(x, aux)`, and so does this. `tangent_solve(g, y)` gives the `x` with `g(x) = y`, where `g` is
    `f` linearised at the root: `y / g(1.0)` serves for a scalar. It must be linear in `y`.
    """
    problem = _Problem(initial_guess, "initial_guess")
    structure, size = problem.structure, len(problem.leaves)
    solver = problem.trace_map("solve", lambda x: solve(f, x), _types(problem.leaves), has_aux)
    types = solver.output_types[:size]
    problem.require_inexact("the root", types)
    residual = problem.trace_map("f", f, types)
    closure = list(problem.parameters)

    def solve_linearised(*leaves: Array) -> list[Array]:
        _, linear = linearize(lambda *x: residual(*closure, *x), *leaves[:size])

        def g(x: Any) -> Any:
            return structure.unflatten(linear(*problem.read(x, "the argument of g", types)))

        found = tangent_solve(g, structure.unflatten(leaves[size:]))
        return problem.read(found, "tangent_solve() output", types)

    inverse = problem.trace("tangent_solve", solve_linearised, types + residual.output_types)
    solver, function, inverse = map(problem.shared, (solver, residual, inverse))
    count = len(problem.parameters) + size

    def push(*arguments: Array) -> list[Array]:
        fixed = [*[None] * (count - size), *arguments[count:]]
        _, tangents = push_forward(function, arguments[:count], fixed)
        return list(map(instantiate, tangents, function.output_types))

    @functools.cache
    def jacobian() -> Graph:
        return without_dead_nodes(trace_closed(push, function.input_types + types))

    def solve_transposed() -> Graph:
        cause = "reverse mode transposes `tangent_solve`, but it is not linear in `y`."
        fix = "use `linalg.solve`, `cg` or `gmres` in it, or wrap it in `custom_linear_solve`."
        return for_tangents(_transposed_or_refused(inverse, count, cause, fix), count)

    forward = Invertible(jacobian, lambda: for_tangents(inverse, count))
    backward = Invertible(lambda: transposed(jacobian(), count), solve_transposed)
    operation = Root(function, solver, count - size, forward, backward, slice(size))
    return problem.result(operation.bind([*problem.parameters, *problem.leaves]))


root = custom_root


def custom_linear_solve(
    matvec: TreeFunction,
    b: Any,
    solve: Solver,
    transpose_solve: Solver | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The `x` with `matvec(x) = b`, differentiable in `b` and in whatever `matvec` closes over.

    `solve(matvec, b)` finds it, and is never differentiated. Reverse mode also needs
    `transpose_solve(vecmat, b)`, where `vecmat` is the transpose of `matvec`, unless that is
    `symmetric`. With `has_aux` both return `(x, aux)`, and so does this.
    """
    return linear_solve(matvec, b, solve, solve, transpose_solve, symmetric, has_aux)


def linear_solve(
    matvec: TreeFunction,
    b: Any,
    solve: Solver,
    tangent_solve: Solver,
    transpose_solve: Solver | None,
    symmetric: bool,
    has_aux: bool,
    judge: Judge | None = None,
) -> Any:
    """`custom_linear_solve`, for a `solve` that suits only this `b`, such as a warm-started one.

    A derivative's solve has no way to return its auxiliary result, so `judge` may act on that.
    """
    problem = _Problem(b, "b")
    product = problem.trace_map("matvec", matvec, _types(problem.leaves))
    types = [
        ArrayType(given.shape, *promote([(given.dtype, given.weak), (found.dtype, found.weak)]))
        for given, found in zip(_types(problem.leaves), product.output_types, strict=True)
    ]
    problem.require_inexact("the solution", types)
    if not types == _types(problem.leaves) == product.output_types:
        product = problem.trace_map("matvec", matvec, types, results=types)
    closure = list(problem.parameters)
    cause = "`matvec` is not linear in its argument."
    fix = "for other equations, use `custom_root`."
    transpose = _transposed_or_refused(product, len(closure), cause, fix)
    _refuse_an_offset(product, closure)

    def vecmat(x: Any) -> Any:
        leaves = problem.read(x, "the argument of vecmat", types)
        return problem.structure.unflatten(transpose(*closure, *leaves))

    def traced(what: str, solver: Solver, function: TreeFunction) -> Graph:
        return problem.trace_map(what, functools.partial(solver, function), types, has_aux, types)

    solvers = [traced("solve", solve, matvec)]
    solvers.append(solvers[0] if tangent_solve is solve else traced("solve", tangent_solve, matvec))
    if transpose_solve is not None:
        solvers.append(traced("transpose_solve", transpose_solve, matvec if symmetric else vecmat))
    elif symmetric:
        solvers.append(solvers[1])
    product, solver, inverse, *inverse_transposed = map(problem.shared, [product, *solvers])
    count = len(problem.parameters)
    handed_on = slice(0) if judge is None else slice(len(types), None)
    reported = solver.output_types[handed_on]

    def invertible(apply: Callable[[], Graph], solvers: Sequence[Graph]) -> Invertible:
        @functools.cache
        def solve() -> Graph:
            graph = solvers[0] if solvers else _refuse()
            graph = graph if judge is None else problem.judged(graph, judge, reported)
            return for_tangents(graph, count + len(reported))

        return Invertible(functools.cache(lambda: _with_unused(apply(), count, reported)), solve)

    forward = invertible(lambda: product, [inverse])
    backward = invertible(
        lambda: product if symmetric else transposed(product, count), inverse_transposed
    )
    operation = LinearSolve(product, solver, count, forward, backward, handed_on)
    return problem.result(operation.bind([*problem.parameters, *problem.read(b, "b", types)]))


def _refuse() -> NoReturn:
    cause = "transpose_solve required for reverse-mode derivatives of `custom_linear_solve`."
    raise TypeError(explain(cause, "pass `transpose_solve`, or `symmetric=True` if `matvec` is."))
