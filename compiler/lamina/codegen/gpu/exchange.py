"""Combines what the threads of a block hold: by shuffles in a warp, else in shared memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from lamina.codegen.code import Carries
from lamina.codegen.cpu.accumulators import State
from lamina.codegen.gpu.layout import Layout
from lamina.codegen.gpu.team import Team
from lamina.codegen.memory import advance, load, store
from lamina.codegen.register import Reg

Merge: TypeAlias = Callable[[State, State], State]

MOST_BYTES = 8 << 10  # Of shared memory, for one round.


def merge_reducers(team: Team, layout: Layout, states: list[State], merge: Merge) -> list[State]:
    """The first reducer of each owner gets the whole of each state."""
    distance, end = layout.reducer_distance, layout.reducer_distance * layout.reducers
    while distance < min(end, team.code.gpu.warp):
        others = [[team.code.shuffle(part, "xor", distance) for part in state] for state in states]
        states, distance = list(map(merge, states, others)), 2 * distance
    groups = max(end // distance, 1)
    if groups == 1:
        return states
    nbytes = groups * layout.owners * _nbytes(states[0])
    together = max(MOST_BYTES // nbytes, 1)
    return [
        merged
        for first in range(0, len(states), together)
        for merged in _across_warps(team, layout, groups, states[first : first + together], merge)
    ]


def _nbytes(state: State) -> int:
    return sum(part.width * part.dtype.itemsize for part in state)


def _across_warps(
    team: Team, layout: Layout, groups: int, states: list[State], merge: Merge
) -> list[State]:
    code, size, slots = team.code, len(states[0]), groups * layout.owners
    owner, reducer = layout.position(team.thread)
    parts, members = [part for state in states for part in state], layout.reducers // groups
    with team.scratch(slots * _nbytes(parts)) as table:
        columns = [advance(table, slots * _nbytes(parts[:number])) for number in range(len(parts))]

        def places(group: Reg) -> list[Reg]:
            slot = group * layout.owners + owner
            pairs = zip(columns, parts, strict=True)
            return [advance(column, slot * part.width, part.dtype) for column, part in pairs]

        def take_in(group: Reg, totals: Carries) -> Carries:
            pairs = zip(places(group), parts, strict=True)
            theirs = [load(place, part.dtype, part.width) for place, part in pairs]
            return [
                part
                for at in range(0, len(parts), size)
                for part in merge(totals[at : at + size], theirs[at : at + size])
            ]

        team.barrier()
        code.when(
            (reducer % members).eq(0), lambda: list(map(store, parts, places(reducer / members)))
        )
        team.barrier()
        totals = code.branch(
            reducer.eq(0), lambda: code.loop(1, groups, 1, take_in, parts), lambda: parts
        )
    return [totals[at : at + size] for at in range(0, len(totals), size)]


def running_totals(team: Team, threads: int, state: State, merge: Merge) -> State:
    """Each thread's state merged with those before it, in its group of `threads` neighbours."""
    lane, distance = team.thread % team.code.gpu.warp, 1
    while distance < threads:
        earlier = [team.code.shuffle(part, "idx", (lane - distance).max(0)) for part in state]
        has_earlier = lane % threads >= distance
        state, distance = list(map(has_earlier.select, merge(earlier, state), state)), 2 * distance
    return state
