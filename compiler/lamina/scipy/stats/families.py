"""What distributions share: reading parameters, shifting and scaling, and the support."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from lamina import numpy as jnp
from lamina.core.array import Array, ArrayLike
from lamina.core.errors import explain
from lamina.core.naming import PickledByName
from lamina.core.tracebacks import hiding_methods_frames
from lamina.numpy.promotion import inexact, promoted

# A function of the standard variable and then the shape parameters.
Formula: TypeAlias = Callable[..., Array]


@dataclass(frozen=True)
@hiding_methods_frames
class _Family(PickledByName):
    """Methods take `x`, the shape parameters, and then those of `placing`, by place or by name.

    A parameter out of its range gives NaN.
    """

    placing: ClassVar[tuple[str, ...]] = "loc", "scale"

    name: str
    shapes: str  # The names of the shape parameters.
    log_density: Formula
    support: Callable[..., tuple[Any, Any]] = lambda *shapes: (-math.inf, math.inf)
    is_valid: Callable[..., Any] | None = None  # By default, every shape parameter is positive.
    lower: Formula | None = None  # The probability up to a value, and that beyond it.
    upper: Formula | None = None
    log_lower: Formula | None = None
    log_upper: Formula | None = None

    def _read(self, args: tuple[ArrayLike, ...], named: dict[str, ArrayLike]) -> list[Array]:
        """The value, the shape parameters, `loc`, and `scale` or NaN where any is invalid."""
        names = ["x", *self.shapes.split(), *self.placing]
        named = {"x" if name in ("k", "q") else name: value for name, value in named.items()}
        given, remaining = dict(zip(names, args, strict=False)) | named, set(names[len(args) :])
        if len(args) > len(names) or not remaining - {*self.placing} <= named.keys() <= remaining:
            raise TypeError(explain(f"the functions of `{self.name}` take {', '.join(names)}."))
        values = [given[name] for name in names if name not in self.placing]
        values += [given.get("loc", 0), given.get("scale", 1)]
        x, *shapes, loc, scale = promoted(*values, to=inexact)
        valid = scale > 0
        for condition in [self.is_valid(*shapes)] if self.is_valid else [s > 0 for s in shapes]:
            valid = valid & condition
        return [x, *shapes, loc, jnp.where(valid, scale, math.nan)]

    def _standard(self, z: Array) -> Array:
        return z

    def _tail(self, is_upper: bool, is_log: bool, *args: ArrayLike, **named: ArrayLike) -> Array:
        x, *shapes, loc, scale = self._read(args, named)
        z = self._standard((x - loc) / scale)
        plain, log = (self.upper, self.log_upper) if is_upper else (self.lower, self.log_lower)
        other = self.lower if is_upper else self.upper
        if is_log and log:
            value = log(z, *shapes)
        elif is_log and plain and other:
            near = plain(z, *shapes)
            value = jnp.where(near < 0.5, jnp.log(near), jnp.log1p(-other(z, *shapes)))
        elif plain:
            value = plain(z, *shapes)
        elif log:
            value = jnp.exp(log(z, *shapes))
        else:
            raise NotImplementedError(explain(f"`{self.name}` has only its density."))
        low, high = self.support(*shapes)
        ends = (-math.inf, 0) if is_log else (0, 1)
        value = jnp.where((z < low) | (z == -math.inf), ends[is_upper], value)
        return jnp.where((z > high) | (z == math.inf), ends[not is_upper], value)

    def cdf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._tail(False, False, *args, **named)

    def sf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._tail(True, False, *args, **named)

    def logcdf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._tail(False, True, *args, **named)

    def logsf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._tail(True, True, *args, **named)

    def _log_density(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        x, *shapes, loc, scale = self._read(args, named)
        z, (low, high) = (x - loc) / scale, self.support(*shapes)
        is_outside = (z < low) | (z > high) | jnp.isinf(z) | (self._standard(z) < z)
        return jnp.where(is_outside, -math.inf, self.log_density(z, *shapes) - jnp.log(scale))


@dataclass(frozen=True)
@hiding_methods_frames
class Continuous(_Family):
    quantile: Formula | None = None
    upper_quantile: Formula | None = None

    def logpdf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._log_density(*args, **named)

    def pdf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return jnp.exp(self._log_density(*args, **named))

    def _inverse(self, formula: Formula | None, *args: ArrayLike, **named: ArrayLike) -> Array:
        if formula is None:
            raise NotImplementedError(explain(f"`{self.name}` has no quantile function."))
        q, *shapes, loc, scale = self._read(args, named)
        return jnp.where((q < 0) | (q > 1), math.nan, loc + scale * formula(q, *shapes))

    def ppf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._inverse(self.quantile, *args, **named)

    def isf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._inverse(self.upper_quantile, *args, **named)


@dataclass(frozen=True)
@hiding_methods_frames
class Discrete(_Family):
    placing = ("loc",)

    def _standard(self, z: Array) -> Array:
        return jnp.floor(z)

    def logpmf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return self._log_density(*args, **named)

    def pmf(self, *args: ArrayLike, **named: ArrayLike) -> Array:
        return jnp.exp(self._log_density(*args, **named))
