"""Common divisors and multiples of integers."""

from __future__ import annotations

from lamina import lax
from lamina.core.array import Array
from lamina.core.errors import explain
from lamina.numpy.promotion import binary
from lamina.numpy.shapes import broadcast_arrays
from lamina.numpy.ufuncs import ufunc
from lamina.primitives.elementwise import select
from lamina_dialects.types import INTEGERS

__all__ = ["gcd", "lcm"]


def _gcd(x: Array, y: Array) -> Array:
    if x.dtype not in INTEGERS:
        raise ValueError(explain(f"common divisors and multiples need integers, not {x.dtype}."))

    def step(pair: list[Array]) -> list[Array]:
        larger, smaller = pair
        return [select(smaller == 0, larger, smaller), lax.rem(larger, smaller)]

    found: Array = lax.while_loop(lambda pair: pair[1].any(), step, broadcast_arrays(x, y))[0]
    return abs(found)


gcd = ufunc(binary("gcd", _gcd), identity=0)
lcm = ufunc(binary("lcm", lambda x, y: abs(lax.div(x, _gcd(x, y))) * abs(y)))
