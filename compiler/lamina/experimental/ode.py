"""Ordinary differential equations, by Dormand and Prince's pair of orders 5 and 4."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import lamina.numpy as jnp
from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.core.graph import Graph, chosen, merged
from lamina.core.primitive import Mask
from lamina.core.staging import trace
from lamina.core.tracebacks import hide_frames_of
from lamina.core.types import ArrayType
from lamina.custom_derivatives import SymbolicZero, custom_jvp
from lamina.flatten_util import ravel_pytree
from lamina.lax.arguments import ShapeError
from lamina.numpy.promotion import inexact, promoted
from lamina.transforms.derivatives import jvp, vjp
from lamina.transforms.functions import name_of
from lamina.transforms.vmap import vmap

__all__ = ["odeint"]

# Each stage's weights for the slopes before it. The last stage is at the step's result.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_ROUNDINGS = 64  # What the probe lets pass, in its own error and in the length of a step.

Field = Callable[[Array, Array], Array]  # The slope of a vector at a time.


class _State(NamedTuple):
    y: Array
    slope: Array
    probe: Array
    length: Array  # Of the next step to try.


class _Progress(NamedTuple):
    """From one reported time to the next."""

    state: _State
    elapsed: Array  # Since the first of them, so that a late start does not round steps away.
    tries: Array


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: ArrayLike,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """The solution of `dy/dt = func(y, t, *args)` at the rising times `t`. NaN where it failed.

    Derivatives, forward or reverse, follow the steps that were taken.
    """
    (times,) = promoted(t, to=inexact)
    if times.ndim != 1 or not times.size:
        cause = f"`odeint` needs a vector of times, not an array of shape {times.shape}."
        raise ShapeError(explain(cause, "pass the start and each time to report, in order."))
    flat, unravel = ravel_pytree(y0)
    if not jnp.issubdtype(flat.dtype, jnp.inexact):
        cause = f"`odeint` needs a state of floats, not of {flat.dtype}."
        raise TypeError(explain(cause, "write `1.0` for `1`, or use `.astype(float)`."))

    def field(y: Array, time: Array) -> list[Array]:
        slope = ravel_pytree(func(unravel(y), time, *args))[0]
        if slope.size != y.size:
            cause = f"`func` gives {slope.size} slopes for a state of {y.size} elements."
            raise ShapeError(explain(cause, "return a tree with the shapes of `y0`."))
        if jnp.iscomplexobj(slope) and not jnp.iscomplexobj(y):
            cause = "`func` gives complex slopes for a real state."
            raise TypeError(explain(cause, "make `y0` complex, as with `y0 + 0j`."))
        return [slope.astype(y.dtype)]

    types = ArrayType(flat.shape, flat.dtype), ArrayType((), times.dtype)
    graph, parameters = trace(field, types, f"odeint is tracing `{name_of(func)}`", lambda: "yt")
    solver = _Solver(graph, rtol, atol, mxstep, hmax)
    solve = custom_jvp(lambda *operands: solver.solve(None, *operands))
    solve.defjvp(solver.solve_jvp, symbolic_zeros=True)
    return vmap(unravel)(solve(flat, times, *parameters))


@dataclass(frozen=True)
class _Solver:
    """Steps that suit a solution need not suit its derivatives: at rest, it shows no error.

    So under differentiation a probe goes along, which stands for them, and steps must suit it too.
    """

    graph: Graph  # The slope, from the traced values that `func` reads, a vector and a time.
    rtol: float
    atol: float
    most_tries: float
    longest: float

    def solve_jvp(self, primals: Sequence[Array], tangents: Sequence[Any]) -> Any:
        varies = tuple(not isinstance(tangent, SymbolicZero) for tangent in tangents)

        def solve(*varied: Array) -> Array:
            return self.solve(varies[2:], *merged(varies, varied, chosen(primals, varies, False)))

        return jvp(solve, chosen(primals, varies), chosen(tangents, varies))

    def solve(self, varies: Mask | None, y0: Array, times: Array, *parameters: Array) -> Array:
        """A row for each time. Under differentiation, `varies` marks parameters with a tangent."""
        eps = jnp.finfo(times.dtype).eps

        def field(y: Array, time: Array) -> Array:
            return self.graph(*parameters, y, time)[0]

        def attempt(progress: _Progress, start: Array, span: Array) -> _Progress:
            state, time, left = progress.state, start + progress.elapsed, span - progress.elapsed
            is_last = state.length >= left
            step = jnp.where(is_last, left, state.length)
            y, slope, miss = _step(field, state.y, state.slope, time, step)
            allowed = self.atol + self.rtol * jnp.maximum(abs(state.y), abs(y))
            # A jump in the slope cannot be placed more closely than a time is rounded.
            error = _size(miss / (allowed + eps * progress.elapsed * abs(slope - state.slope)))
            probe = state.probe
            if varies is not None:
                known = lax.stop_gradient((state, time, step, parameters))
                probe, its_error = self._probed(varies, *known)
                # Where the derivatives jump, no step would be short enough.
                can_shrink = step > _ROUNDINGS * eps * span
                error = jnp.maximum(error, jnp.where(can_shrink, its_error, 0))
            is_good = error <= 1
            length = step * jnp.clip(jnp.nan_to_num(0.9 * error**-0.2), 0.2, 10)
            # A step that was cut short to meet the end says little about the next.
            length = jnp.where(is_last & is_good, jnp.maximum(length, state.length), length)
            length = lax.stop_gradient(jnp.minimum(length, self.longest)).astype(times.dtype)
            before = state.y, state.slope, state.probe, progress.elapsed
            after = y, slope, probe, jnp.where(is_last, jnp.inf, progress.elapsed + step)
            y, slope, probe, elapsed = map(functools.partial(jnp.where, is_good), after, before)
            return _Progress(_State(y, slope, probe, length), elapsed, progress.tries + 1)

        def can_go_on(progress: _Progress) -> Array:
            """Even an empty span takes a step, which carries the derivative by its end."""
            moves = progress.elapsed + progress.state.length > progress.elapsed
            return (progress.tries == 0) | (moves & (progress.tries < self.most_tries))

        def advance(state: _State, interval: tuple[Array, Array]) -> tuple[_State, Array]:
            start, span = interval
            first = _Progress(state, jnp.zeros_like(span), jnp.zeros((), int))
            state, elapsed, _ = lax.while_loop(can_go_on, lambda p: attempt(p, start, span), first)
            has_arrived = jnp.isinf(elapsed) & (span >= 0)
            y = jnp.where(has_arrived, state.y, jnp.nan)
            return state._replace(y=y, length=jnp.where(has_arrived, state.length, 0)), y

        length = lax.stop_gradient(jnp.minimum(jnp.ptp(times) / 1000, self.longest))
        state = _State(y0, field(y0, times[0]), _pattern(y0), length)
        return jnp.vstack([y0, lax.scan(advance, state, (times[:-1], jnp.diff(times)))[1]])

    def _probed(
        self, varies: Mask, state: _State, time: Array, step: Array, parameters: Sequence[Array]
    ) -> tuple[Array, Array]:
        """The probe after a step, and its error as a share of what is allowed.

        Its slope is its pullback through the field, so it has the time scales of the derivatives,
        and needs no forward mode. What the parameters get of that pullback is integrated too.
        """
        size, fixed = state.y.size, chosen(parameters, varies, False)

        def field(joint: Array, time: Array) -> Array:
            slope, pull_back = vjp(
                lambda y, *varied: self.graph(*merged(varies, varied, fixed), y, time)[0],
                joint[:size],
                *chosen(parameters, varies),
            )
            turn, *shares = pull_back(joint[size : 2 * size])
            totals = [jnp.sum(share * _pattern(share)).real for share in shares]
            return jnp.hstack([slope, turn, *totals]).astype(joint.dtype)

        joint = jnp.hstack([state.y, state.probe, jnp.zeros(sum(varies), state.y.dtype)])
        joint, _, miss = _step(field, joint, field(joint, time), time, step)
        tolerance = jnp.maximum(self.rtol, _ROUNDINGS * jnp.finfo(joint.dtype).eps)
        error = _size((miss / (tolerance * (1 + abs(joint))))[size:])
        probe = joint[size : 2 * size] / _size(joint[size : 2 * size])
        is_usable = jnp.isfinite(error)  # An infinite slope is the derivative's to report.
        return jnp.where(is_usable, probe, state.probe), jnp.where(is_usable, error, 0)


def _step(
    field: Field, start: Array, slope: Array, time: Array, step: Array
) -> tuple[Array, Array, Array]:
    """The vector after one step, its slope, and the estimate of its error."""
    slopes = [slope]
    for weights in _STAGES:
        y = start + (step * _mixed(weights, slopes)).astype(start.dtype)
        slopes.append(field(y, time + step * sum(weights)))
    return y, slopes[-1], step * _mixed(_ERROR, slopes)


def _mixed(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    first, *rest = (weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight)
    return sum(rest, first)


def _size(x: Array) -> Array:
    return jnp.sqrt(jnp.mean(abs(x) ** 2))


def _pattern(like: Array) -> Array:
    """Numbers of about 1, with no symmetry that an equation is likely to share."""
    return jnp.cos(jnp.arange(like.size) ** 1.5).reshape(like.shape).astype(like.dtype)


hide_frames_of(__name__)
