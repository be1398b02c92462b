"""Chooses the values that are stored. Every other one is rematerialised wherever it is used.

This is Halide's choice between `compute_root` and inlining. One sweep forwards adds up what each
element costs. One sweep backwards then meets each op after all its uses, so it knows how often the
op would be computed, and stores it if that costs more than a store and a load.
"""

from __future__ import annotations

import collections
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from lamina.backend.analysis.affine import STATIC_VIEWS
from lamina.backend.analysis.dependences import updates_in_place
from lamina.backend.analysis.extents import estimate, known_length, points
from lamina.backend.analysis.ranges import DISCRETE
from lamina.backend.kernels.elements import RULES, is_walked
from lamina.backend.kernels.sizes import (
    DEEPEST,
    REDUCTIONS,
    SHORT_AXIS,
    VECTOR,
    gathers_rows,
    is_all_tiny,
    is_tiny,
    needs_reduction_loop,
    reduced_size,
    widens_integers,
)
from lamina.backend.kernels.work import VIEWS, element_cost
from lamina.backend.targets.model import Model
from lamina_dialects.ir import Block, Op, Value
from lamina_dialects.ops import OPS
from lamina_dialects.reshapes import long_axes, squeezed
from lamina_dialects.types import BOOL

BROADCAST_BUDGET = 3  # Operations, for an element that a broadcast would compute many times.
MOST_USES = 32
FEW_PIECES = 3  # Of a join, as in a pad.
MOST_COPIES = SHORT_AXIS**2  # Of a term, when short reductions are written out inside each other.
ALWAYS = sys.maxsize  # Repeats that no computation is worth.

SAME_POINT = 0


class _Use(NamedTuple):
    """One way in which a root's kernel reaches a value."""

    root: Op
    path: int  # Equal paths give equal indices. SAME_POINT is the kernel's own index.
    repeats: int  # How many times each element is wanted.
    copies: int = 1  # How many times its code is written.


@dataclass
class Root:
    """An op that gets loops of its own, with what is computed in them and what they read."""

    ops: list[Op] = field(default_factory=list)
    reads: dict[Value, bool] = field(default_factory=dict)  # True if only at the same point.


def _is_fusible(op: Op) -> bool:
    if op.regions or is_all_tiny(op):
        return False
    if op.name == "reshape":
        return None not in op.indexing.operands[0]
    return OPS[op.name].elementwise or op.name in RULES or op.name in ("scatter", "check")


def find_roots(block: Block, model: Model) -> tuple[list[Op], dict[Op, Root]]:
    """The ops that remain in the block, and the kernel of each that needs one."""
    return _Finder(block, model.reload).run()


class _Finder:
    def __init__(self, block: Block, budget: int) -> None:
        self.block, self.budget = block, budget
        self.position = {op: number for number, op in enumerate(block.ops)}
        self.fusible = {op for op in block.ops if _is_fusible(op)}
        self.stored = set(block.results)
        self.uses: dict[Value, dict[_Use, None]] = collections.defaultdict(dict)
        self.paths: dict[tuple[int, Op, int], int] = {}
        self.updaters: dict[Value, Op] = {}
        self.costs: dict[Value, int] = {}
        self.counted: set[Value] = set()  # Integers and masks that are computed from an iota.
        self.gathered: set[Value] = set()  # Computed from the result of a gather.

    def run(self) -> tuple[list[Op], dict[Op, Root]]:
        self.survey()
        remaining: list[Op] = []
        roots: dict[Op, Root] = {}
        for op in reversed(self.block.ops):
            is_root = op in self.fusible and self.is_root(op)
            # A reshape that has to be stored is another name for its operand's buffer.
            if op not in self.fusible or (is_root and op.name == "reshape"):
                self.stored.update(op.inputs())
            elif is_root:
                roots[op] = Root([op])
                self.pass_on(op, [_Use(op, SAME_POINT, 1)], is_root=True)
            else:
                uses = self.uses.pop(op.result, {})
                for user in dict.fromkeys(use.root for use in uses):
                    roots[user].ops.append(op)
                self.pass_on(op, list(uses), is_root=False)
                continue
            remaining.append(op)
        for value, uses in self.uses.items():
            for use in uses:
                reads = roots[use.root].reads
                reads[value] = reads.get(value, True) and use.path == SAME_POINT
        return remaining[::-1], roots

    def survey(self) -> None:
        """Find each element's cost, with the producers that would be rematerialised with it."""
        users = collections.Counter(value for op in self.block.ops for value in set(op.operands))
        depths: dict[Value, int] = {}
        for op in self.block.ops:
            if op not in self.fusible or not op.results:
                continue
            if op.name == "gather" or not self.gathered.isdisjoint(op.operands):
                self.gathered.add(op.result)
            is_discrete = op.result.dtype in DISCRETE and op.name != "gather"
            if op.name == "iota" or (is_discrete and not self.counted.isdisjoint(op.operands)):
                self.counted.add(op.result)
            if op.name == "dynamic_update_slice" and not _is_mostly_new(op):
                op.annotations.in_place = True
            if op.name == "segment_ids":
                self.stored.add(op.operands[0])
            if updates_in_place(op):
                self.updaters.setdefault(op.operands[0], op)
                self.stored.add(op.operands[0])
                if self.parts_read(op) > 1:  # Each would have to be set aside.
                    self.stored.add(_untransposed(op.operands[1]))
            depth = 1 + max([depths.get(value, 0) for value in op.operands], default=0)
            # A stored view would only be a copy, so a chain is cut a little later if it can be.
            if depth > DEEPEST + DEEPEST // 4 * (op.name in VIEWS) or _has_own_loops(op):
                self.stored.add(op.result)
                continue
            cost = element_cost(op)
            for value in dict.fromkeys(op.operands):
                own = self.costs.get(value, 1 if value.shape else 0)
                cost += own if users[value] == 1 or own <= self.budget else 1
            self.costs[op.result] = cost * _written_out(op)
            depths[op.result] = depth

    def parts_read(self, update: Op) -> int:
        """How many other parts of an array, as large as its update, that is computed from."""
        array, new = update.operands[:2]
        count, seen, pending = 0, set[Op](), [new]
        while pending and len(seen) < MOST_USES:
            op = pending.pop().op
            if op in self.fusible and op not in seen and op.result not in self.stored:
                seen.add(op)
                is_part = array in op.operands and not _is_window(op, update)
                count += is_part and points(op.result.shape) >= points(new.shape)
                pending += [operand for operand in op.operands if operand is not array]
        return count

    def is_root(self, op: Op) -> bool:
        if not op.results or op.result in self.stored:
            return True
        uses = self.uses[op.result]
        if not uses:
            return False
        if len(uses) > MOST_USES or self.outlives_operand(op):
            return True
        if is_tiny(op.result.shape) and not (op.annotations.looped and op.result.shape):
            return True
        if max(use.copies for use in uses) * _written_out(op) > MOST_COPIES:
            return True
        cost, repeats = self.costs[op.result], max(use.repeats for use in uses)
        if op.name == "dot_general" and repeats > 1 and points(op.result.shape) <= MOST_COPIES:
            return True  # Its user's vectors would run along the repeats, and leave it scalar.
        if is_walked(op) or widens_integers(op):
            return repeats >= ALWAYS
        if op.result in self.counted and op.result.dtype == BOOL and cost <= 2 * self.budget:
            return repeats >= ALWAYS  # Its users can then leave out what it hides.
        if gathers_rows(op):
            return repeats > SHORT_AXIS
        if op.name in VIEWS:
            # With its pivot row or column set aside, a loop can update its carry in place.
            is_pivot = op.name == "dynamic_slice" and op.operands[0] in self.block.arguments
            return (
                is_pivot
                and repeats > SHORT_AXIS
                and SHORT_AXIS * points(op.result.shape) < points(op.operands[0].shape)
            )
        if repeats > SHORT_AXIS and (repeats >= ALWAYS or cost > BROADCAST_BUDGET):
            return True
        return cost * (len(uses) - 1) > self.budget

    def outlives_operand(self, op: Op) -> bool:
        """Whether reading an operand later, in a user's kernel, would stop its update in place."""
        for operand in op.operands:
            if (updater := self.updaters.get(operand)) is not None:
                for use in self.uses[op.result]:
                    if use.root is updater and use.path == SAME_POINT and _is_window(op, updater):
                        continue
                    if self.position[use.root] >= self.position[updater]:
                        return True
        return False

    def is_plain_index(self, op: Op, number: int) -> bool:
        """Gathers that wait for each other are faster in separate passes, which overlap more."""
        index = op.operands[number]
        is_index = op.name == "gather" and number > 0 and index not in self.gathered
        return is_index and squeezed(index.shape) == squeezed(op.result.shape)

    def pass_on(self, op: Op, uses: list[_Use], *, is_root: bool) -> None:
        for number, operand in enumerate(op.operands):
            onward = self.uses[operand]
            if _keeps_point(op, number, is_root=is_root) or self.is_plain_index(op, number):
                onward.update(dict.fromkeys(uses))
                continue
            repeats, copies = _repeats(op, number), _written_out(op)
            for use in uses:
                path = self.paths.setdefault((use.path, op, number), len(self.paths) + 1)
                wanted = min(use.repeats * repeats, ALWAYS)
                onward[_Use(use.root, path, wanted, use.copies * copies)] = None


def _untransposed(value: Value) -> Value:
    return value.op.operands[0] if value.op and value.op.name == "transpose" else value


def peels(op: Op) -> int:
    """Of a long join of many pieces. Unpeeled, its loop would load from them all at each point."""
    if op.name != "concatenate" or len(op.operands) <= FEW_PIECES:
        return 0
    return (len(op.operands) - 1) * (estimate(op.result.shape[op.attributes["axis"]]) > VECTOR)


def _has_own_loops(op: Op) -> bool:
    return needs_reduction_loop(op) or updates_in_place(op) or peels(op) > 0 or op.name == "copy"


def _written_out(op: Op) -> int:
    """The elements of an operand that one element's code names."""
    return reduced_size(op) if op.name in REDUCTIONS and not needs_reduction_loop(op) else 1


def _is_mostly_new(update: Op) -> bool:
    """Whether writing all of an updated array costs little more than writing the window."""
    array, window, *starts = update.operands
    is_fill = array.op is not None and array.op.name == "broadcast"
    is_large = is_fill or 2 * points(window.shape) >= points(array.shape)
    return is_large and None not in map(known_length, starts)


def _is_window(read: Op, update: Op) -> bool:
    """Whether `read` gives just the elements that `update` replaces."""
    if update.name != "dynamic_update_slice" or read.result.shape != update.operands[1].shape:
        return False
    starts = update.operands[2:]
    if read.name == "slice" and set(read.attributes["strides"]) == {1}:
        return bool(read.attributes["starts"] == tuple(map(known_length, starts)))
    return read.name == "dynamic_slice" and read.operands[1:] == starts


def _keeps_point(op: Op, number: int, *, is_root: bool) -> bool:
    """Whether an op reads an operand at its own index, unit axes aside."""
    if OPS[op.name].elementwise or op.name in ("check", "copy"):
        return op.operands[number].type.rank > 0
    if op.name in ("reduce", "arg_reduce"):
        return needs_reduction_loop(op)  # Its kernel then has the operand's loops.
    if op.name == "dynamic_update_slice":
        return number == (1 if is_root and updates_in_place(op) else 0)
    if op.name not in STATIC_VIEWS or op.operands[0].type.size != op.result.type.size:
        return False
    long = long_axes(op.operands[0].shape)
    return tuple(op.indexing.following[0][axis] for axis in long) == long_axes(op.result.shape)


def _repeats(op: Op, number: int) -> int:
    """How many of an op's points read each element of an operand."""
    size = max(points(op.operands[number].shape), 1)
    if op.name == "dot_general":
        source = op.operands[number].op
        if source is not None and source.name == "broadcast" and needs_reduction_loop(op):
            size = max(points(source.operands[0].shape), 1)
        repeats = points(op.result.shape) * reduced_size(op) // size
        return ALWAYS if repeats > SHORT_AXIS and needs_reduction_loop(op) else repeats
    if op.name == "gather" and number == 0:
        return ALWAYS  # Each load beneath it would become a gather too.
    if op.name == "cumulative" and not needs_reduction_loop(op):
        return reduced_size(op)
    return points(op.result.shape) // size if op.name in ("broadcast", "windows") else 1
