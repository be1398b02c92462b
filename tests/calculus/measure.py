"""Measures the error of each function and of its first two derivatives, against mpmath.

As a program it prints the table of docs/numerics.md: `cd tests; python -m calculus.measure`.
"""

import functools
import itertools
from typing import NamedTuple

import mpmath
import numpy as np

import lamina
import lamina.numpy as jnp
from calculus import exact
from calculus.functions import GROUPS

LONG = 10  # How many times the quick slice's points a full measurement has.
WAYS = "eager forward", "eager reverse", "compiled forward", "compiled reverse"


class Error(NamedTuple):
    ulps: float
    story: str


def forward(function, axis):
    def slope(*point):
        def along(x):
            return function(*point[:axis], x, *point[axis + 1 :])

        return lamina.jvp(along, [point[axis]], [jnp.ones_like(point[axis])])[1]

    return slope


def reverse(function, axis):
    def slope(*point):
        value, pull_back = lamina.vjp(function, *point)
        return pull_back(jnp.ones_like(value))[axis]

    return slope


def our_derivatives(function, orders, columns):
    """An array indexed by the point, the order and the way."""

    def in_both_modes(*point):
        modes = forward, reverse
        return [
            [functools.reduce(mode, order, function)(*point) for order in orders] for mode in modes
        ]

    arrays = [jnp.asarray(column) for column in columns]
    return np.array(in_both_modes(*arrays) + lamina.jit(in_both_modes)(*arrays)).T


@np.errstate(all="ignore")
def arguments(function, dtype, count, seed):
    """A column for each argument. Zeros and infinities are in primitives/test_edge_gradients.py."""
    rng, real = np.random.default_rng(seed), np.finfo(dtype).dtype
    columns = np.array([draw(rng, real, count) for draw in function.draws]).astype(dtype)
    if dtype != real:
        columns.imag = [draw(rng, real, count) for draw in function.draws]
        # A quarter lie on an axis, where the branch cuts are.
        columns.real[0, ::8] *= 0
        columns.imag[0, 1::8] *= 0
    return columns[:, (np.isfinite(columns) & (columns != 0)).all(0)]


class Reference:
    """The exact derivatives at one point."""

    def __init__(self, function, given, orders):
        self.function, self.orders, self.info = function, orders, np.finfo(given.dtype)
        self.point = [exact.number(x) for x in given]
        self.values = self.at(self.point)

    def at(self, point):
        found = exact.derivatives(self.function, point, self.orders, float(self.info.tiny))
        return dict(zip(self.orders, found, strict=True))

    def is_judged(self, order):
        """Not beside a lower derivative that nearly overflows, nor a curvature at a subnormal."""
        if len(order) > 1 and min(map(abs, self.point)) < self.info.tiny:
            return False
        lower = (value for other, value in self.values.items() if len(other) < len(order))
        return all(abs(value) < float(self.info.max) / 1024 for value in lower)

    @functools.cached_property
    def neighbours(self):
        """A quarter of a ULP away, which is short of any pole."""
        with mpmath.workprec(200):
            nearer = [x * (1 - mpmath.mpf(float(self.info.eps)) / 4) for x in self.point]
        return [self.at([*self.point[:k], x, *self.point[k + 1 :]]) for k, x in enumerate(nearer)]

    def slack(self, order):
        """How far one ULP of each argument moves the result. No formula can do much better."""
        moved = 4 * sum(abs(near[order] - self.values[order]) for near in self.neighbours)
        if len(set(order)) < 2:
            return moved
        # A mixed derivative matters only beside the Hessian's diagonal.
        diagonal = mpmath.fprod(abs(self.values[axis, axis]) for axis in order)
        return moved + float(self.info.eps) * mpmath.sqrt(diagonal)


def worst_errors(group, name, dtype, count, seed=0):
    """For the value, and for each number of derivatives that the group has a bound for."""
    function, counts = group.functions[name], range(len(group.bounds))
    columns = arguments(function, np.dtype(dtype), count, seed)
    axes = range(len(columns))
    orders = [order for n in counts for order in itertools.combinations_with_replacement(axes, n)]
    worst = [Error(-1, "no point was judged") for _ in counts]
    for given, row in zip(columns.T, our_derivatives(function.ours, orders, columns), strict=True):
        try:
            reference = Reference(function.exact, given, orders)
        except exact.Singular:
            continue
        for order, results in zip(orders, row, strict=True):
            n, wanted = len(order), reference.values[order]
            for way, actual in zip(
                WAYS, results if reference.is_judged(order) else (), strict=False
            ):
                error = exact.ulps(actual, wanted)
                if error > worst[n].ulps and n >= group.slack_from:
                    error = exact.ulps(actual, wanted, reference.slack(order))
                if error > worst[n].ulps:
                    story = f"{name}{order} at {given.tolist()}, {way}: {actual}, not {wanted}"
                    worst[n] = Error(error, story)
    return worst


if __name__ == "__main__":
    for title, group in GROUPS.items():
        for dtype in group.dtypes:
            rows = [
                worst_errors(group, name, dtype, LONG * group.points) for name in group.functions
            ]
            cells = [f"{max(column).ulps:.1f}" for column in zip(*rows, strict=True)]
            print(f"| {title} | {dtype} | {' | '.join(cells)} |", flush=True)
