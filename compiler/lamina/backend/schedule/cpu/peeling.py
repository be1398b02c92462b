"""Chooses where to peel loops, as Halide's loop partitioning does.

A pad or a concatenation tests each point for the side that it lies on. Peeling the loop where the
answer changes leaves a prologue, a steady state with no test, and an epilogue. Each part has its
own copy of the body, so a peel is kept only if the code grows little.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from lamina.backend.analysis.affine import Axis, Term, undecided
from lamina.backend.analysis.ranges import Range
from lamina.backend.kernels.kernel import Kernel, cost_of
from lamina.backend.kernels.terms import Choose, reachable
from lamina.backend.rounding import power_above, round_up
from lamina.backend.schedule.budgets import CHEAP_BODY
from lamina.backend.schedule.instances import Extent
from lamina.backend.schedule.nests import Loop
from lamina_dialects.lengths import is_static, typical

MOST_PARTS = 64  # Into which peels along several axes may divide a kernel.
GROWTH, STEADY_GROWTH = 1.5, 3.2  # Of the code. A steady state has a body on each side of it.
SEVERAL = 4  # Vectors that have a steady state, or pieces that are worth peeling exactly.


def peeled(kernel: Kernel, loops: list[Loop[Extent]]) -> list[Loop[Extent]]:
    choices = [term for term in kernel.body_terms if isinstance(term, Choose)]
    if not choices or kernel.running:
        return loops
    size = _size(kernel, [])
    narrow = _in_narrow_pieces(kernel, choices, loops)
    if narrow and _size(kernel, narrow) <= GROWTH * size:
        return narrow
    for number, loop in sorted(enumerate(loops), key=lambda pair: pair[1].width):
        if loop.steps == 1 or loop.segment:
            continue
        growth = STEADY_GROWTH if loop.width > 1 and loop.steps >= SEVERAL else GROWTH
        for trial in _ways_to_peel(choices, loops, number):
            grown = _size(kernel, trial)
            if grown <= growth * size + CHEAP_BODY:
                loops, size = trial, grown
                break
    return loops


def _in_narrow_pieces(
    kernel: Kernel, choices: list[Choose], loops: list[Loop[Extent]]
) -> list[Loop[Extent]] | None:
    """A short vector for each piece of a row, where a whole one would load from several pieces."""
    if not loops or kernel.reductions or kernel.scatter:
        return None
    row = replace(loops[-1], peels=_edges(choices, loops[-1].axis, 1))
    if not is_static(row.axis.extent, *row.peels):
        return None
    widest = power_above(max(stop - start for start, stop in row.parts))
    spared = 2 if row.tail == "predicated" else SEVERAL  # Elsewhere masks cost more.
    is_narrow = len(row.peels) > 1 and 1 < widest <= row.width // spared
    return [*loops[:-1], replace(row, width=widest)] if is_narrow else None


def _ways_to_peel(
    choices: list[Choose], loops: list[Loop[Extent]], number: int
) -> Iterator[list[Loop[Extent]]]:
    """Whole vectors stay aligned. But of many narrow pieces, each vector would hold several."""
    loop = loops[number]
    for unit in (loop.width, 1) if loop.width > 1 and len(choices) >= SEVERAL else (loop.width,):
        peels = _edges(choices, loop.axis, unit)
        trial = [*loops[:number], replace(loop, peels=peels), *loops[number + 1 :]]
        if peels and math.prod(len(x.peels) + 1 for x in trial) <= max(MOST_PARTS, len(peels) + 1):
            yield trial


def _size(kernel: Kernel, loops: list[Loop[Extent]]) -> int:
    parts = [[(x.axis, (start, stop - 1)) for start, stop in x.parts] for x in loops if x.peels]
    return sum(_size_within(kernel, dict(box)) for box in itertools.product(*parts))


def _size_within(kernel: Kernel, bounds: Mapping[Axis, Range]) -> int:
    decided: set[Term] = set()  # These have no code.

    def needed(term: Term) -> Iterable[Term]:
        if isinstance(term, Choose) and not (margins := undecided(term.margins, bounds)):
            decided.add(term)
            return [term.outside if margins is None else term.inside]
        return term.children()

    terms = list(reachable(kernel.body_roots(), needed))
    return 1 + sum(cost_of(term) for term in terms if term not in decided)


def _edges(choices: Iterable[Choose], axis: Axis, unit: int) -> tuple[int, ...]:
    """Where tests along an axis change their answer, rounded out to multiples of `unit`."""
    edges = set()
    for margin in {margin for choice in choices for margin in choice.margins}:
        if len(margin.parts) == 1 and is_static(factor := margin.factor(axis)) and factor:
            edge = -(margin.constant // factor) if factor > 0 else margin.constant // -factor + 1
            edges |= {edge - edge % unit, round_up(edge, unit)}
    inside = (x for x in edges if 0 < typical(x) < typical(axis.extent))
    return tuple(
        {typical(x): x for x in sorted(inside, key=lambda x: (typical(x), str(x)))}.values()
    )
