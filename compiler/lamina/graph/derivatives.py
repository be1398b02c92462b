"""Derivatives, by `vjp` of the steps that a call has already taken.

Replaying steps repeats no assignment and no draw, and the compiler merges the repeated arithmetic.
What is read from a variable is a leaf: no derivative flows back through an assignment.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.core.errors import explain
from lamina.graph.axes import Axis, DerivedAxis
from lamina.graph.evaluation import Evaluation, Step
from lamina.graph.shapes import broadcast
from lamina.graph.state import Storage
from lamina.graph.tensor import Tensor, TensorLike, as_tensor
from lamina.primitives.tangents import has_tangent
from lamina.transforms.derivatives import vjp
from lamina.transforms.vmap import vmap

__all__ = ["deriv"]


def deriv(f: Tensor, x: Tensor, error: TensorLike | None = None) -> Tensor:
    """The derivative of the sum of `error * f` by `x`, with `x`'s axes. `error` defaults to 1."""
    f = as_tensor(f)
    weights = [] if error is None else [broadcast(error, f.axes, f)]
    return _Gradient("deriv", as_tensor(x).axes, [f, x, *weights])


def jacobian(f: Tensor, x: Tensor) -> Tensor:
    """Its axes are new ones, since `f` and `x` may share theirs."""
    f, x = as_tensor(f), as_tensor(x)
    axes = [DerivedAxis(Axis().name, [axis], sum) for axis in (*f.axes, *x.axes)]
    return _Jacobian("jacobian", axes, [f, x])


class _Gradient(Tensor):
    def evaluate(self, run: Evaluation, inputs: Sequence[Step]) -> Step:
        (f, x, *weights), wanted = inputs, self.operands[1]
        # One backward pass serves all the variables. What no output needs is dropped later.
        key = ("deriv", f, None if isinstance(wanted, Storage) else x, *weights)
        if key not in run.steps:
            replay = _Replay(f, None if isinstance(wanted, Storage) else x)
            run.steps[key] = run.apply(replay.cotangents, [*replay.inputs, *weights])
        shares, own = run.steps[key], _reads_of(wanted, x)
        places = [place for place, step in enumerate(_first(shares, weights)) if own(step)]
        return run.apply(lambda values: _total(values, places, x.value), [shares])


class _Jacobian(Tensor):
    def evaluate(self, run: Evaluation, inputs: Sequence[Step]) -> Step:
        (f, x), wanted = inputs, self.operands[1]
        replay, own = _Replay(f, None if isinstance(wanted, Storage) else x), _reads_of(wanted, x)
        places = [place for place, step in enumerate(replay.inputs) if own(step)]

        def function(*values: Array) -> Array:
            basis = jnp.eye(f.value.size).reshape(f.value.size, *f.value.shape)
            row = vmap(lambda error: _total(replay.cotangents(*values, error), places, x.value))
            rows: Array = row(basis)
            return rows.reshape(self.axes.lengths)

        return run.apply(function, replay.inputs)


def _first(shares: Step, weights: Sequence[Step]) -> Sequence[Step]:
    return shares.inputs[: len(shares.inputs) - len(weights)]


def _reads_of(tensor: Tensor, step: Step) -> Callable[[Step], bool]:
    if not has_tangent(step.value.type):
        cause = f"there is no derivative by {tensor}, whose dtype is {step.value.dtype}."
        raise TypeError(explain(cause, "give it a floating-point dtype."))
    return lambda other: other is step or other.storage is tensor


def _total(shares: Sequence[Array], places: Sequence[int], like: Array) -> Array:
    return sum((shares[place] for place in places), jnp.zeros_like(like))


class _Replay:
    """A step as a function of the leaves that it rests on, and of `cut` if that is among them."""

    def __init__(self, result: Step, cut: Step | None) -> None:
        found, pending = {result}, [result]
        while pending:
            if (step := pending.pop()) is not cut:
                pending += [earlier for earlier in set(step.inputs) if earlier not in found]
                found.update(step.inputs)
        ordered = sorted(found, key=operator.attrgetter("number"))
        self.result = result
        self.inputs = [step for step in ordered if step is cut or step.function is None]
        self.steps = [step for step in ordered if step is not cut and step.function is not None]

    def __call__(self, *arrays: Array) -> Any:
        values = dict(zip(self.inputs, arrays, strict=True))
        for step in self.steps:
            assert step.function is not None
            values[step] = step.function(*map(values.__getitem__, step.inputs))
        return values[self.result]

    def cotangents(self, *arrays: Array) -> Any:
        """One for each input. The result's own cotangent may follow those."""
        value, pull_back = vjp(self, *arrays[: len(self.inputs)])
        (error,) = arrays[len(self.inputs) :] or [jnp.ones_like(value)]
        return pull_back(error.astype(value.dtype))
