"""Checking derivatives against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamina.core.conversion import type_of
from lamina.core.dtypes import float0
from lamina.core.trees import is_float0
from lamina.primitives.tangents import has_tangent
from lamina.transforms.derivatives import jvp, vjp
from lamina.tree_util import tree_leaves, tree_map
from lamina_dialects.types import real_dtype

# By the width of a float in bytes. A central difference errs by step² and by rounding / step.
_STEPS = {2: 5e-2, 4: 2e-3, 8: 1e-5}
_TOLERANCES = {2: 1e-1, 4: 2e-3, 8: 1e-5}


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless all derivatives up to `order`, in any mix of modes, are right.

    Each is compared with a central difference of step `eps`, in a fixed random direction.
    """
    if not set(modes) <= {"fwd", "rev"} or order < 1:
        raise ValueError(f'order must be positive and modes "fwd" or "rev", not {order}, {modes}')
    random = np.random.default_rng(0)

    def direction(tree: Any) -> Any:
        return tree_map(functools.partial(_random_tangent, random), tree)

    def check(f: Callable[..., Any], args: tuple[Any, ...], order: int, path: str) -> None:
        value = f(*args)
        width = min(map(_float_width, tree_leaves((args, value))), default=8)
        tangents = direction(args)
        expected = _central_difference(f, args, tangents, eps or _STEPS[width])

        def compare(found: Any, wanted: Any, what: str) -> None:
            for actual, desired in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
                np.testing.assert_allclose(
                    _wide(actual),
                    _wide(desired),
                    atol=_TOLERANCES[width] if atol is None else atol,
                    rtol=_TOLERANCES[width] if rtol is None else rtol,
                    err_msg=f"{what}{path}",
                )

        if "fwd" in modes:
            primal, tangent = jvp(f, args, tangents)
            compare(primal, value, "the primal of JVP")
            compare(tangent, expected, "the tangent of JVP")
            if order > 1:
                check(
                    lambda *xs: _varying(jvp(f, xs, tangents)[1]), args, order - 1, f" of JVP{path}"
                )
        if "rev" in modes:
            primal, pullback = vjp(f, *args)
            cotangent = direction(value)
            compare(primal, value, "the primal of VJP")
            found, wanted = _pairing(pullback(cotangent), tangents), _pairing(cotangent, expected)
            compare(found, wanted, "the cotangent of VJP")
            if order > 1:
                check(
                    lambda *xs: _varying(vjp(f, *xs)[1](cotangent)),
                    args,
                    order - 1,
                    f" of VJP{path}",
                )

    check(f, tuple(args), order, "")


def _varies(leaf: Any) -> bool:
    return not is_float0(leaf) and has_tangent(type_of(leaf))


def _varying(tree: Any) -> list[Any]:
    return list(filter(_varies, tree_leaves(tree)))


def _float_width(leaf: Any) -> int:
    return real_dtype(type_of(leaf).dtype).itemsize if _varies(leaf) else 8


def _wide(leaf: Any) -> Any:
    return np.asarray(leaf, complex) if _varies(leaf) else np.zeros(np.shape(leaf))


def _random_tangent(random: np.random.Generator, leaf: Any) -> Any:
    if not _varies(leaf):
        return np.zeros(np.shape(leaf), float0)
    dtype = type_of(leaf).dtype
    real, imag = random.standard_normal((2, *np.shape(leaf)))
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real, dtype)


def _central_difference(f: Callable[..., Any], args: Any, tangents: Any, step: float) -> Any:
    def moved(distance: float) -> Any:
        def move(leaf: Any, tangent: Any) -> Any:
            if not _varies(leaf):
                return leaf
            return np.asarray(np.asarray(leaf) + distance * tangent, tangent.dtype)

        return f(*tree_map(move, args, tangents))

    return tree_map(
        lambda up, down: (_wide(up) - _wide(down)) / (2 * step), moved(step), moved(-step)
    )


def _pairing(cotangent: Any, tangent: Any) -> float:
    pairs = zip(tree_leaves(cotangent), tree_leaves(tangent), strict=True)
    return float(sum(np.sum(_wide(first) * _wide(second)).real for first, second in pairs))
