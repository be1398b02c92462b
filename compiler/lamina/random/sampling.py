"""What samplers share: reading their arguments, and the draws that the rest are made from.

Half-precision samples are drawn and transformed in float32, and rounded once at the end.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from lamina import lax
from lamina import numpy as jnp
from lamina.core.array import Array
from lamina.core.conversion import scalar, to_array
from lamina.core.dtypes import canonical_dtype
from lamina.core.errors import explain
from lamina.lax.arguments import DTypeLike, ShapeError, as_shape, broadcast_shapes
from lamina.numpy.promotion import inexact, require_real, widened
from lamina.primitives.elementwise import Bitcast, convert
from lamina.random.keys import enciphered_counts, single_key, split
from lamina.transforms.jit import jit
from lamina.transforms.vmap import vmap
from lamina_dialects.types import BF16, F16, F32, FLOATS, INTEGERS, U64, DType, Shape

# As a caller gives them. `sampler` turns them into an `Array` and a tuple.
Parameter: TypeAlias = Any
SampleShape: TypeAlias = Any
Arguments = ParamSpec("Arguments")


def working(dtype: DType) -> DType:
    return F32 if dtype in (F16, BF16) else dtype


def sample_dtype(
    user: str, dtype: DTypeLike, default: DTypeLike, allowed: Collection[DType]
) -> DType:
    found = canonical_dtype(default if dtype is None else dtype)
    if found not in allowed:
        listed = ", ".join(sorted(map(str, allowed)))
        raise ShapeError(explain(f"`{user}` cannot draw the dtype {found}.", f"use {listed}."))
    return found


def sample_shape(user: str, shape: SampleShape, *parameters: Shape) -> Shape:
    """The shape that was asked for, or else that of the parameters."""
    if shape is None:
        return broadcast_shapes(*parameters)
    wanted = as_shape(shape)
    if broadcast_shapes(wanted, *parameters) != wanted:
        listed = ", ".join(map(str, parameters))
        cause = f"the parameters of `{user}`, of shapes {listed}, do not broadcast to {wanted}."
        raise ShapeError(explain(cause, "end `shape` with the parameters' own shape."))
    return wanted


def sampler(
    default: DTypeLike = float, allowed: Collection[DType] = FLOATS
) -> Callable[[Callable[Arguments, Array]], Callable[Arguments, Array]]:
    """Check a formula's arguments, compile it, and round its result to `dtype`.

    The formula gets a raw key, a tuple for `shape` and a true dtype. An argument annotated as a
    `Parameter` arrives as floats of at least 32 bits, and any other is static.
    """

    def decorate(formula: Callable[Arguments, Array]) -> Callable[Arguments, Array]:
        name, signature = formula.__name__, inspect.signature(formula)
        arrays = [key for key, hint in formula.__annotations__.items() if hint == "Parameter"]
        untyped: Callable[..., Array] = formula

        def draw(key: Array, parameters: dict[str, Array], options: tuple[Any, ...]) -> Array:
            dtype = dict(options)["dtype"]
            for parameter, x in parameters.items():
                require_real(name, x)
                real = dtype if dtype in FLOATS else inexact(x.dtype)
                parameters[parameter] = widened(convert(x, working(real)))
            return convert(untyped(key, **parameters, **dict(options)), dtype)

        draw.__name__ = name
        compiled = jit(draw, static_argnums=2)

        @functools.wraps(formula)
        def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = bound.arguments
            key = single_key(given.pop("key"), name)
            parameters = {parameter: to_array(given.pop(parameter)) for parameter in arrays}
            shapes = [x.shape for x in parameters.values()]
            given["shape"] = sample_shape(name, given["shape"], *shapes)
            given["dtype"] = sample_dtype(name, given["dtype"], default, allowed)
            result: Array = compiled(key, parameters, tuple(given.items()))
            return result

        return function

    return decorate


def random_bits(key: Array, shape: Shape, dtype: DType) -> Array:
    assert dtype in INTEGERS
    high, low = enciphered_counts(key, shape)
    if dtype.itemsize < 8:
        return convert(high ^ low, dtype)
    return lax.bitwise_or(lax.shift_left(convert(high, U64), scalar(32, U64)), convert(low, U64))


def unit(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in [0, 1): a random mantissa under the exponent of 1, less 1."""
    dtype = working(dtype)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    mantissa = random_bits(key, shape, unsigned) >> 8 * dtype.itemsize - np.finfo(dtype).nmant
    return Bitcast(dtype)(mantissa | np.ones((), dtype).view(unsigned)) - 1


def positive_unit(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in (0, 1). Adding the least normal number changes only a zero."""
    return unit(key, shape, dtype) + float(np.finfo(working(dtype)).tiny)


def signed_unit(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in (-1, 1)."""
    return 2 * unit(key, shape, dtype) + float(np.finfo(working(dtype)).epsneg - 1)


def standard_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    return math.sqrt(2) * lax.erf_inv(signed_unit(key, shape, dtype))


def standard_exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    return -jnp.log1p(-unit(key, shape, dtype))


def each_with_own_key(
    draw: Callable[..., Sequence[Array]], key: Array, *parameters: Array
) -> list[Array]:
    """`draw(key, *scalars)` for each element. Each is a lane, so loops only as long as it needs."""
    shape, size = parameters[0].shape, parameters[0].size
    results = vmap(draw)(split(key, size), *map(jnp.ravel, parameters))
    return [result.reshape(shape) for result in results]
