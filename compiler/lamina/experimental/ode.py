"""Ordinary differential equations, by Dormand and Prince's pair of orders 5 and 4."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import lamina.numpy as jnp
from lamina import lax
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.core.tracebacks import hide_frames_of
from lamina.flatten_util import ravel_pytree
from lamina.lax.arguments import ShapeError
from lamina.numpy.promotion import inexact, promoted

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


class _State(NamedTuple):
    time: Array
    y: Array
    slope: Array
    length: Array  # Of the next step to try.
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

    def field(y: Array, time: Array) -> Array:
        return ravel_pytree(func(unravel(y), time, *args))[0].astype(y.dtype)

    def attempt(state: _State, end: Array) -> _State:
        is_last = state.length >= end - state.time
        step, slopes = jnp.where(is_last, end - state.time, state.length), [state.slope]
        for weights in _STAGES:
            y = state.y + (step * _mixed(weights, slopes)).astype(flat.dtype)
            slopes.append(field(y, state.time + step * sum(weights)))
        allowed = atol + rtol * jnp.maximum(abs(state.y), abs(y))
        error = jnp.sqrt(jnp.mean(abs(step * _mixed(_ERROR, slopes) / allowed) ** 2))
        is_good = error <= 1
        length = step * jnp.clip(jnp.nan_to_num(0.9 * error**-0.2), 0.2, 10)
        # A step that was cut short to meet `end` says little about the next.
        length = jnp.where(is_last & is_good, jnp.maximum(length, state.length), length)
        return _State(
            jnp.where(is_good, jnp.where(is_last, end, state.time + step), state.time),
            jnp.where(is_good, y, state.y),
            jnp.where(is_good, slopes[-1], state.slope),
            lax.stop_gradient(jnp.minimum(length, hmax)).astype(times.dtype),
            state.tries + 1,
        )

    def advance(state: _State, end: Array) -> tuple[_State, Any]:
        def can_go_on(state: _State) -> Array:
            is_stuck = state.time + state.length == state.time
            return (state.time < end) & (state.tries < mxstep) & ~is_stuck

        state = state._replace(tries=jnp.zeros_like(state.tries))
        state = lax.while_loop(can_go_on, lambda state: attempt(state, end), state)
        return state, unravel(jnp.where(state.time == end, state.y, jnp.nan))

    length = lax.stop_gradient(jnp.minimum((times[-1] - times[0]) / 1000, hmax))
    start = _State(times[0], flat, field(flat, times[0]), length, jnp.zeros((), int))
    return lax.scan(advance, start, times)[1]


def _mixed(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    first, *rest = (weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight)
    return sum(rest, first)


hide_frames_of(__name__)
