"""Modified Bessel functions of orders 0 and 1: a power series, and far out an asymptotic one."""

from __future__ import annotations

import functools
import math

from lamina.core.array import Array
from lamina.lax.polynomial import polynomial
from lamina.lax.special.definition import Special, by_precision
from lamina.primitives.elementwise import select, sign
from lamina.primitives.transcendental import exp, rsqrt


def _bessel(order: int, is_scaled: bool, x: Array) -> Array:
    size = abs(x)
    # The series is in a variable that stays below 1, so that no coefficient underflows.
    limit, terms = by_precision(x, 10, 20), by_precision(x, 18, 37)
    rising = (
        (limit / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order))
        for k in range(terms)
    )
    near = polynomial((x / limit) ** 2, rising)
    falling = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, by_precision(x, 10, 27)):
        falling.append(falling[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    far = polynomial(1 / size, falling) * rsqrt(size)
    if order:
        near, far = near * x / 2, far * sign(x)
    if is_scaled:
        return select(size <= limit, near * exp(-size), far)
    root = exp(size / 2)  # exp(x) overflows a little before the result does.
    return select(size <= limit, near, far * root * root)


bessel_i0 = Special("i0", functools.partial(_bessel, 0, False), [lambda _, x: bessel_i1(x)])
bessel_i1: Special = Special("i1", functools.partial(_bessel, 1, False), [])
bessel_i0e = Special("i0e", functools.partial(_bessel, 0, True), [])
bessel_i1e = Special("i1e", functools.partial(_bessel, 1, True), [])
