"""What the iterative solvers share: their arguments, scaling, verdict and derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import lamina.numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.lax.arguments import ShapeError
from lamina.lax.solves import TreeFunction, linear_solve
from lamina.numpy.linalg.norms import magnitude
from lamina.numpy.packing import Packing
from lamina.numpy.promotion import like, widened
from lamina.scipy.sparse.linalg.krylov import Operator, Outcome, System, square
from lamina.transforms.derivatives import linear_transpose
from lamina.transforms.jit import eval_shape


class _Report(NamedTuple):
    info: Array
    is_close: Array  # Whether the true residual is near the goal, or as small as rounding allows.


def _judge(x: Array, own: _Report, first: _Report) -> Array:
    """A derivative has no `info`. If it fails where the first solve did not, NaN must say so."""
    return jnp.where(own.is_close | (first.info != 0), x, math.nan)


def _as_function(operator: Any, name: str) -> TreeFunction:
    if callable(operator):
        return operator  # type: ignore[no-any-return]
    shape = getattr(operator, "shape", None)
    if shape is None:
        cause = f"`{name}` must be a matrix or a function, not a {type(operator).__name__}."
        raise TypeError(explain(cause))
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ShapeError(explain(f"`{name}` must be a square matrix, but has the shape {shape}."))
    return lambda x: operator @ x


def _normalised(operator: Operator, probe: Array) -> tuple[Operator, Array]:
    """The operator scaled so that it roughly keeps the size of vectors, and the factor."""
    factor = 1 / magnitude(operator(probe))
    return lambda x: factor * operator(x), factor


def _head_start(matvec: Operator, b: Array, guess: Array) -> tuple[Array, Array]:
    """A guess and its residual. One so far off that its rounding would swamp `b` gives way to 0."""
    missing = b - matvec(guess)
    is_far = abs(missing).max(initial=0) * jnp.finfo(b.dtype).eps ** 0.5 >= abs(b).max(initial=0)
    return jnp.where(is_far, 0, guess), jnp.where(is_far, b, missing)


def _in_float32(operator: Operator, model: Array) -> Operator:
    return lambda x: widened(operator(like(x, model)))


def _narrowed(x: Array, report: _Report, model: Array) -> tuple[Array, _Report]:
    """A solution rounded to half precision, which it may overflow."""
    x = like(x, model)
    return x, report._replace(info=jnp.maximum(report.info, ~jnp.isfinite(x).all()))


def solve_system(
    method: Callable[[System], Outcome],
    A: Any,
    b: Any,
    x0: Any,
    tol: ArrayLike,
    atol: ArrayLike,
    maxiter: ArrayLike | None,
    M: Any,
    hermitian: bool = False,
) -> tuple[Any, Array]:
    function = _as_function(A, "A")
    packing = Packing.of(b, "b", eval_shape(function, b))
    given, matvec = packing.pack(b, "b"), packing.on_arrays(function, "A")
    forward = None if M is None else packing.on_arrays(_as_function(M, "M"), "M")
    most_steps = 10 * given.size if maxiter is None else maxiter
    precision = float(jnp.finfo(given.dtype).eps)

    def solve(
        matvec: Operator,
        b: Array,
        precondition: Operator | None = forward,
        guess: Array | None = None,
        atol: ArrayLike = 0,
    ) -> tuple[Array, _Report]:
        if (wide := widened(b)) is not b:  # Sums of squares soon overflow in half precision.
            precondition = precondition and _in_float32(precondition, b)
            x, report = solve(_in_float32(matvec, b), wide, precondition, guess, atol)
            return _narrowed(x, report, b)
        missing = b
        if guess is not None:
            guess, missing = _head_start(matvec, b, like(guess, b))
        unit = magnitude(missing)
        missing, size = missing / unit, jnp.sqrt(square(b / magnitude(b))) * (magnitude(b) / unit)
        goal = (jnp.maximum(tol * size, atol / unit) ** 2).astype(unit.dtype)
        scaled, factor = _normalised(matvec, missing)
        inverse = _normalised(precondition, missing)[0] if precondition else lambda x: x
        x, converged, steps = method(System(scaled, inverse, missing, goal, most_steps))

        # A residual that is kept by recurrence can drift far from the true one.
        drift = jnp.maximum(4 * goal, precision * size**2)
        is_close = square(missing - scaled(x)) <= drift
        x = x * (unit * factor) if guess is None else guess + x * (unit * factor)
        converged &= is_close & jnp.isfinite(x).all()
        return x, _Report(jnp.where(converged, 0, jnp.maximum(steps, 1)), is_close)

    def solve_given(matvec: Operator, b: Array) -> tuple[Array, _Report]:
        return solve(matvec, b, forward, None if x0 is None else packing.pack(x0, "x0"), atol)

    def solve_transposed(vecmat: Operator, b: Array) -> tuple[Array, _Report]:
        if forward is None:
            return solve(vecmat, b)
        if hermitian:
            return solve(vecmat, b, lambda x: forward(x.conj()).conj())
        return solve(vecmat, b, lambda x: linear_transpose(forward, x)(x)[0])

    # The guess and `atol` belong to this b. Derivatives solve for others, of any size.
    is_general = x0 is None and isinstance(atol, (int, float)) and atol == 0
    symmetric = hermitian and not jnp.iscomplexobj(given)
    x, report = linear_solve(
        matvec,
        given,
        solve if is_general else solve_given,
        solve,
        None if symmetric else solve_transposed,
        symmetric,
        has_aux=True,
        judge=_judge,
    )
    return packing.unpack(x), report.info
