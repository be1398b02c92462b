"""Derivatives to 60 bits or more, from mpmath's values alone, so no rule is written twice."""

import functools
import itertools
import math

import mpmath
import numpy as np

# Neighbouring floats are 2^-53 apart, so a step this much shorter crosses no pole or cut.
STEP = mpmath.ldexp(1, -90)
MOST_BITS = 8000


class Singular(Exception):
    """The point is a pole or a branch point, or outside the function's domain."""


def number(x):
    """A zero part of a complex number becomes a tiny one, which says what side of a cut it is."""
    if not np.iscomplexobj(x):
        return mpmath.mpf(float(x))
    nearly_zero = mpmath.ldexp(min(float(abs(x)), 1), -120)
    return mpmath.mpc(
        *(p or math.copysign(1, p) * nearly_zero for p in (float(x.real), float(x.imag)))
    )


def derivatives(function, point, orders, least):
    """Each order lists the arguments to differentiate in. Sizes below `least` need not be right.

    The precision rises until rounding is lost beside each central difference.
    """
    steps = [STEP * x / max(abs(x), 1) for x in point]
    # A point and its step must add exactly, and mpmath's complex functions cancel near 0.
    sizes = [abs(mpmath.mag(x)) if x.imag else max(mpmath.mag(x), 0) for x in point]
    bits = 320 + max(sizes)

    @functools.cache
    def value(offsets, bits):
        try:
            found = function(*(x + n * h for x, n, h in zip(point, offsets, steps, strict=True)))
        except (ValueError, ZeroDivisionError) as pole:
            raise Singular from pole
        if not mpmath.isfinite(found) or (found.imag and not point[0].imag):
            raise Singular
        return found

    def difference(order, bits):
        with mpmath.workprec(bits):
            terms = []
            for signs in itertools.product((1, -1), repeat=len(order)):
                offsets = [0] * len(point)
                for axis, sign in zip(order, signs, strict=True):
                    offsets[axis] += sign
                terms.append(math.prod(signs) * value(tuple(offsets), bits))
            width = math.prod(2 * steps[axis] for axis in order)
            found, noise = sum(terms) / width, mpmath.ldexp(abs(terms[0] / width), 64 - bits)
        if noise > max(abs(found), least) and bits < MOST_BITS:
            return difference(order, 2 * bits)
        return found

    return [difference(order, bits) for order in orders]


def ulps(actual, exact, slack=0):
    """The error in units of the last place, to which `slack` is added.

    A complex number has the last place of its magnitude. An error below the normal range counts
    as none, and so does any result that is not finite where the exact one nearly overflows.
    """
    info = np.finfo(actual.dtype)
    tiny, largest = float(info.tiny), float(info.max)
    if abs(exact) > largest / 4 and not np.isfinite(actual):
        return 0
    if not np.isfinite(actual):
        return math.inf
    error = abs(mpmath.mpmathify(actual.item()) - exact)
    if error < tiny:
        return 0
    place = mpmath.ldexp(1, mpmath.frexp(max(abs(exact), tiny))[1] - info.nmant - 1)
    return float(error / (place + slack))
