"""What passes decide about an op or a function. An annotation never changes a value.

Each is a typed field with a default. The printer, the reader and the verifier all work from that
line: its type gives the attribute's form, and the constraints after the type say where it may be.
"""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Annotated, Any, Final, Literal, NamedTuple, Protocol, Self

from lamina_dialects.attributes import AttributeKind, evaluate_hint, kind_of
from lamina_dialects.layouts import Encoded
from lamina_dialects.lengths import Length, upper
from lamina_dialects.schedules import Steps, is_in_range, suits


class Owner(Protocol):
    """As much of an op as constraints see."""

    @property
    def name(self) -> str: ...

    @property
    def results(self) -> Sized: ...


class Constraint(NamedTuple):
    """A condition on an annotation's value and the op that has it."""

    description: str
    holds: Callable[[Any, Owner], bool]


def only(*names: str) -> Constraint:
    return Constraint(f"be on {' or '.join(names)}", lambda _, op: op.name in names)


POSITIVE = Constraint("be positive", lambda number, _: number > 0)
NOT_NEGATIVE = Constraint("not be negative", lambda number, _: upper(number) >= 0)
POWER_OF_TWO = Constraint("be a power of two", lambda number, _: int(number).bit_count() == 1)
PER_RESULT = Constraint("have an item for each result", lambda x, op: len(x) == len(op.results))
PERMUTATION = Constraint("be a permutation", lambda x, _: sorted(x) == list(range(len(x))))
SUITABLE = Constraint("have only steps that this op takes", lambda x, op: suits(x, op.name))
IN_RANGE = Constraint(
    "have no negative number, counts above 0, and powers of two for widths and threads",
    lambda steps, _: is_in_range(steps),
)


class Record:
    """Annotations that have not been set are read from the class, and so cost nothing."""

    def __bool__(self) -> bool:
        return bool(vars(self))

    def __repr__(self) -> str:
        return repr(vars(self))

    def copy(self) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self))
        return twin

    @classmethod
    def parsed(cls, entries: Mapping[str, Any]) -> Self:
        """From a parsed dictionary. Whatever does not fit is left for `problems` to report."""
        record = cls()
        for key, value in entries.items():
            hint = cls.__annotations__.get(key)
            vars(record)[key] = _declaration(hint)[0].typed(value) if hint else value
        return record

    def problems(self, owner: Owner) -> Iterator[str]:
        for key, value in vars(self).items():
            if key not in type(self).__annotations__:
                yield f"{owner.name} has no annotation {key}"
                continue
            kind, constraints = _declaration(type(self).__annotations__[key])
            if not kind.admits(value):
                yield f"the annotation {key} must be {kind.complaint(value)}"
                continue
            for description, holds in constraints:
                if not holds(value, owner):
                    yield f"the annotation {key} = {value!r} of {owner.name} must {description}"


@functools.cache
def _declaration(text: str) -> tuple[AttributeKind, list[Constraint]]:
    hint = evaluate_hint(text, __name__)
    hint, *constraints = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
    return kind_of(hint), constraints


class Place(NamedTuple):
    """The memory that holds a result."""

    kind: Literal["none", "arena", "input", "yield"]
    number: Length = 0


NOWHERE = Place("none")  # Registers, or memory that the program was given.
ARENA: Final = "arena"  # At this byte of the workspace, or of the thread's part of it in a task.
INPUT: Final = "input"  # In the buffer of this one of the op's inputs, which it takes over.
YIELD: Final = "yield"  # Where the enclosing op wants this result of the block.

NOT_TILED = -1  # In `tiled_results`: every tile adds to the whole result.


class Annotations(Record):
    """Of an op."""

    # The update visits only the elements that it changes, in its operand's buffer.
    in_place: Annotated[bool, only("dynamic_update_slice")] = False
    # Nothing reads the matmul's results below the diagonal.
    upper_triangle: Annotated[bool, only("dot_general")] = False
    # The transpose ends a kernel, and only says where a result's elements are stored.
    reorders: Annotated[bool, only("transpose")] = False
    # Its arrays are tiny, but it is fused and gets loops: the budget for code cannot write it out.
    looped: bool = False
    # Its users may loop over the segments, and then need not search for each position's.
    walked: Annotated[bool, only("segment_ids")] = False
    # How many instances run side by side, each in a SIMD lane.
    width: Annotated[int, only("lanes"), POWER_OF_TWO] = 1
    # Threads may share out the instances.
    independent: Annotated[bool, only("lanes")] = False

    # For each axis of the enclosing `tiles`: the op's loop, and each result's axis, along it.
    tiled: Annotated[tuple[int, ...], only("kernel", "top_k", "lanes")] = ()
    tiled_results: Annotated[tuple[tuple[int, ...], ...], PER_RESULT] = ()
    # Tasks share the one axis in these steps, and not by whole tiles.
    share_unit: Annotated[int, only("tiles"), POSITIVE] = 0
    # Tasks are added, up to so many in all, until the threads have equal numbers of them.
    most_tasks: Annotated[int, only("tiles"), POSITIVE] = 0
    # A scatter's tasks are halved, down to so many, if its indices turn out to be spread out.
    fewest_tasks: Annotated[int, only("tiles"), POSITIVE] = 0

    # On a GPU: the size of the thread blocks that run the op's regions, and of each one's arena.
    threads: Annotated[int, only("lanes", "tiles", "launch"), POSITIVE] = 0
    local_bytes: Annotated[Length, only("lanes", "tiles", "launch"), NOT_NEGATIVE] = 0
    # The whole loop is one kernel, whose blocks have this size and wait for each other.
    persistent: Annotated[int, only("for", "while"), POSITIVE] = 0
    # These results are integers that a GPU's host works out, and that have no buffers.
    on_host: tuple[int, ...] = ()
    # The op has no code for a GPU.
    on_cpu: bool = False

    buffers: Annotated[tuple[Place, ...], PER_RESULT] = ()
    # The byte of the arena from which the places of the ops inside count. So twins have the same.
    origin: Annotated[Length, only("tiles"), NOT_NEGATIVE] = 0
    # The second buffer of each carry that a loop's body does not update in place.
    spares: Annotated[tuple[Place, ...], only("for", "while"), PER_RESULT] = ()
    # For each result of a loop's body, the carry whose buffer it takes.
    rotation: Annotated[tuple[int, ...], only("for", "while"), PER_RESULT, PERMUTATION] = ()

    # How the op's loops run.
    schedule: Annotated[Steps, SUITABLE, IN_RANGE] = ()


class FunctionAnnotations(Record):
    """Of a whole program, or of a function that it calls."""

    # Machine code keeps source locations, which cost compile time.
    located: bool = False
    # Every call is inlined, for a profile of each line.
    flat: bool = False
    # Of a callee: about how often one run of the program calls it.
    runs: Annotated[int, POSITIVE] = 1

    # The lengths that each call gives, in the order of `Context.lengths`, and what holds of them.
    # The caller checks that it does. `Function.symbols` reads these two.
    symbols: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()

    # How many devices share the program, until it has been partitioned for them.
    devices: Annotated[int, POSITIVE] = 0
    argument_layouts: tuple[Encoded, ...] | None = None
    result_layouts: tuple[Encoded, ...] = ()

    # The captured arrays that other programs share, and so must keep their layout.
    pinned: tuple[int, ...] = ()
    # The arguments that the program may write to.
    donated: tuple[int, ...] = ()
    # For each result, the donated argument whose buffer must be its output too, or else -1.
    aliases: tuple[int, ...] = ()

    # The sizes of the shared arena and of each thread's. None until buffers are planned.
    workspace_bytes: Annotated[Length | None, NOT_NEGATIVE] = None
    thread_bytes: Annotated[Length, NOT_NEGATIVE] = 0
    # The ops have their schedules, so one with no steps runs as plain loops.
    scheduled: bool = False
