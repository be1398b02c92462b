"""Give each array that is not tiny a place in memory.

An update, a loop or a branch takes over the buffer of an array that nothing reads afterwards,
and otherwise a `copy` is put before it. A block's results are made where its op wants them: in
the caller's outputs, or in a loop's spare buffer. The rest share one arena by their lifetimes.

The decisions become each op's `buffers` annotation, a place for each result, and a loop's
`spares`, for the carries that its body does not update in place.

The host of a GPU program holds nothing in registers, so there tiny arrays get places too.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from lamina.codegen.kernels.kernel import describe
from lamina.codegen.kernels.places import (
    ARENA,
    INPUT,
    NOWHERE,
    YIELD,
    Place,
    is_driven_by_host,
    tile_shape,
)
from lamina.codegen.kernels.sizes import is_tiny
from lamina.passes.fusion.groups import overwritten
from lamina.passes.fusion.overwriting import can_overwrite
from lamina.targets.target import GpuTarget, Target
from lamina_dialects.ir import Block, Function, Op, Value
from lamina_dialects.types import Shape
from lamina_runtime.convention import ALIGNMENT

PAGE = 4096
COPIED_BY_A_THREAD = 32  # Elements, in less time than a launch takes.
WORTH_OVERWRITING = 16 << 10  # Bytes. Two smaller arrays fit the cache as well as one.


def plan_buffers(function: Function, target: Target) -> bool:
    planner = _Planner()
    planner.bind(function.body, {}, on_host=isinstance(target, GpuTarget))
    shared, per_thread = _Arena(), _Arena()
    planner.allocate(function.body, shared, per_thread)
    function.annotations.update(workspace_bytes=shared.size, thread_bytes=per_thread.size)
    return True


@dataclass(eq=False)
class _Buffer:
    """Memory that a block may write. Values that it holds in turn, or by other names, share it."""

    until: int = -1  # The last op of the block that reads it.
    origin: tuple[Op, int] | None = None  # The result that first fills it, while it has no place.


@dataclass
class _Arena:
    size: int = 0
    staggers: bool = True  # Streams a whole number of pages apart fight over a cache's sets.
    taken: list[tuple[int, int]] = field(default_factory=list)

    def take(self, nbytes: int) -> tuple[int, int]:
        nbytes += -nbytes % ALIGNMENT
        if self.staggers and nbytes % PAGE == 0:
            nbytes += 5 * ALIGNMENT
        start = 0
        for low, high in self.taken:
            if low - start >= nbytes:
                break
            start = high
        bisect.insort(self.taken, (start, start + nbytes))
        self.size = max(self.size, start + nbytes)
        return start, start + nbytes


class _Planner:
    def __init__(self) -> None:
        self.buffers: dict[Block, list[_Buffer]] = {}

    def bind(
        self, block: Block, given: Mapping[Value, _Buffer], *kept: _Buffer | None, on_host: bool
    ) -> None:
        """Decide which values share buffers, in a block that may write the `given` ones."""
        _Binder(self, block, dict(given), on_host).run(kept)

    def allocate(
        self,
        block: Block,
        arena: _Arena,
        per_thread: _Arena,
        lanes: int = 1,
        tile: Shape | None = None,
    ) -> None:
        starting: dict[Op, list[tuple[int, int]]] = {}
        for buffer in self.buffers[block]:
            if buffer.origin is not None:
                starting.setdefault(buffer.origin[0], []).append((buffer.origin[1], buffer.until))
        ending: dict[int, list[tuple[int, int]]] = {}
        for position, op in enumerate(block.ops):

            def take(result: int, until: int, op: Op = op, position: int = position) -> Place:
                value = op.results[result]
                shape = value.shape if tile is None else tile_shape(op, result, tile)
                extent = arena.take(math.prod(shape) * value.dtype.itemsize * lanes)
                ending.setdefault(max(until, position), []).append(extent)
                return Place(ARENA, extent[0])

            for result, until in starting.get(op, ()):
                _set_place(op, "buffers", result, take(result, until))
            for result, spare in enumerate(op.annotations.get("spares", ())):
                if spare != NOWHERE:
                    _set_place(op, "spares", result, take(result, position))
            inner = per_thread if op.attributes.get("tasks", 1) > 1 else arena
            inner = _Arena(staggers=False) if "threads" in op.annotations else inner
            for region in op.regions if op.name != "kernel" else ():
                self.allocate(
                    region,
                    inner,
                    per_thread,
                    lanes * op.annotations.get("width", 1),
                    op.attributes["sizes"] if op.name == "tiles" else None,
                )
            if "threads" in op.annotations:
                op.annotations["local_bytes"] = inner.size
            for extent in ending.pop(position, ()):
                arena.taken.remove(extent)


def _set_place(op: Op, key: str, result: int, place: Place) -> None:
    places = list(op.annotations.get(key) or [tuple(NOWHERE)] * len(op.results))
    places[result] = tuple(place)
    op.annotations[key] = tuple(places)


class _Binder:
    """Walks one block. Values that are missing from `owned` are read-only here."""

    def __init__(
        self, planner: _Planner, block: Block, owned: dict[Value, _Buffer], on_host: bool
    ) -> None:
        self.planner, self.block, self.owned, self.on_host = planner, block, owned, on_host
        self.buffers = planner.buffers[block] = []
        self.original = block.ops
        self.last_reader: dict[Value, Op | None] = {v: op for op in block.ops for v in op.inputs()}
        self.last_reader.update(dict.fromkeys(block.results))
        self.order = {op: number for number, op in enumerate([*block.ops, None])}
        self.renumbered: list[int] = []  # Where each original op went, once copies were put in.
        self.now = 0
        block.ops = []
        for value, buffer in owned.items():
            self.hold(value, buffer)

    def run(self, kept: tuple[_Buffer | None, ...] | None, *, spare: bool = False) -> None:
        """With no `kept`, the results are only looked at, so they stay where they are made."""
        self.kept = kept or ()
        for op in self.original:
            self.visit(op)
            self.now += 1
            self.renumbered.append(len(self.block.ops))
            self.block.ops.append(op)
        if kept is not None:
            self.deliver(kept, spare)
        self.renumbered.append(len(self.block.ops))
        for buffer in self.buffers:
            buffer.until = self.renumbered[buffer.until]

    def hold(self, value: Value, buffer: _Buffer) -> None:
        self.owned[value] = buffer
        last = self.order[self.last_reader[value]] if value in self.last_reader else self.now
        buffer.until = max(buffer.until, last)

    def fresh(self, op: Op, result: int) -> _Buffer:
        buffer = _Buffer(origin=(op, result))
        self.buffers.append(buffer)
        self.hold(op.results[result], buffer)
        return buffer

    def copy(self, value: Value, user: Op | None = None) -> Value:
        source = user or value.op
        op = Op("copy", [value], location=source.location if source else None)
        self.block.ops.append(op)
        self.fresh(op, 0)
        return op.result

    def take_over(self, op: Op, result: int, value: Value) -> None:
        _set_place(op, "buffers", result, Place(INPUT, op.inputs().index(value)))
        if value in self.owned:
            self.hold(op.results[result], self.owned[value])

    def is_spent(self, value: Value) -> bool:
        """Whether the current op is the last to read a buffer that this block may write."""
        return value in self.owned and self.owned[value].until <= self.now

    def sharers(self, value: Value, among: list[Value]) -> list[Value]:
        return [other for other in among if self.owned.get(other) is self.owned[value]]

    def visit(self, op: Op) -> None:
        on_host = self.on_host and is_driven_by_host(op)
        results = [n for n, value in enumerate(op.results) if on_host or not is_tiny(value.shape)]
        for result in range(len(op.results)) if self.on_host else ():
            if result not in results:
                self.fresh(op, result)
        if op.name in ("for", "while"):
            self.visit_loop(op, results, on_host)
        elif op.name in ("switch", "launch"):
            self.visit_switch(op, results, on_host)
        elif op.name == "reshape" and results and (on_host or not is_tiny(op.operands[0].shape)):
            self.take_over(op, 0, op.operands[0])
        elif results and overwritten(op):
            self.visit_update(op)
        elif op.name not in ("constant", "captured"):
            for result in results:
                self.overwrite_or_fresh(op, result)
        if op.name == "lanes":
            if op.annotations.get("width", 1) > 1:
                _copy_carries_out(op.regions[0])
            self.planner.bind(op.regions[0], {}, on_host=on_host)
        elif op.name == "tiles":
            self.visit_tile(op.regions[0])

    def overwrite_or_fresh(self, op: Op, result: int) -> None:
        made = op.results[result]
        is_worthwhile = made.type.nbytes >= WORTH_OVERWRITING and "tiled" not in op.annotations
        inputs = op.inputs() if is_worthwhile and not self.on_host else []
        spent = [value for value in inputs if value.type == made.type and self.is_spent(value)]
        # A carry's buffer is best for its own next value, and would cost any other value a copy.
        homes = [
            home
            for home, final in zip(self.kept, self.block.results, strict=False)
            if spent and made in _sources(final, self.original[self.now + 1 :])
        ]
        for value in sorted(spent, key=lambda value: self.owned[value] not in homes):
            is_free = self.owned[value] in homes or self.owned[value] not in self.kept
            if (
                is_free
                and self.sharers(value, inputs) == [value]
                and can_overwrite(op, result, value)
            ):
                self.take_over(op, result, value)
                return
        self.fresh(op, result)

    def visit_tile(self, body: Block) -> None:
        if overwritten(body.ops[-1]):  # Then it is the only kernel, and `tiles` has taken over.
            self.planner.buffers[body] = []
            _set_place(body.ops[-1], "buffers", 0, Place(YIELD, 0))
        else:
            self.planner.bind(body, {}, on_host=False)

    def visit_update(self, op: Op) -> None:
        kernel = op.regions[0].ops[0] if op.name == "tiles" else op
        update = kernel.regions[0].ops[-1]
        array = update.operands[0]
        is_safe = self.is_spent(array) and self.sharers(array, op.inputs()) == [array]
        if is_safe:
            described = describe(kernel.regions[0])
            reads = [load.index for load in described.loads if load.array is array]
            same = [] if described.scatter else [described.stores[0].index]
            is_safe = all(index in same for index in reads)
        if not is_safe:
            array = update.operands[0] = self.copy(array, op)
        self.take_over(op, 0, array)

    def visit_loop(self, op: Op, results: list[int], on_host: bool) -> None:
        first, body = len(op.operands) - len(op.results), op.regions[-1]
        carries = body.arguments[len(body.arguments) - len(op.results) :]
        for result in results:
            value = op.operands[first + result]
            if not self.is_spent(value) or len(self.sharers(value, op.inputs())) > 1:
                value = op.operands[first + result] = self.copy(value, op)
        for result in results:
            self.take_over(op, result, op.operands[first + result])
        current = {carries[result]: _Buffer() for result in results}
        for test in op.regions[:-1]:
            _Binder(self.planner, test, {}, on_host).run(None)
        binder = _Binder(self.planner, body, dict(current), on_host)
        binder.run(tuple(map(current.get, carries)), spare=True)
        for result in results:
            if binder.owned[body.results[result]] is not current[carries[result]]:
                _set_place(op, "spares", result, Place(ARENA))

    def copy_before_launch(self, op: Op, results: list[int]) -> None:
        """One block would be slow to copy a large array that it only updates."""
        (region,), largest = op.regions, COPIED_BY_A_THREAD * op.annotations["threads"]
        for result in results:
            for value in _sources(region.results[result], region.ops):
                if value.type.size > largest and not self.is_spent(value):
                    region.substitute({value: self.copy(value, op)})

    def visit_switch(self, op: Op, results: list[int], on_host: bool) -> None:
        """A `launch` is planned as a branch that is always taken."""
        if op.name == "launch":
            self.copy_before_launch(op, results)
        inputs = op.inputs()
        tied: dict[int, Value] = {}
        for result in results:
            for value in (
                v for branch in op.regions for v in _sources(branch.results[result], branch.ops)
            ):
                if self.is_spent(value) and not self.sharers(value, list(tied.values())):
                    tied[result] = value
                    break
        for branch in op.regions:
            kept = {result: _Buffer() for result in tied}
            given = {v: kept[result] for result in tied for v in self.sharers(tied[result], inputs)}
            homes = map(kept.get, range(len(op.results)))
            self.planner.bind(branch, given, *homes, on_host=on_host)
        for result in results:
            if result in tied:
                self.take_over(op, result, tied[result])
            else:
                self.fresh(op, result)

    def deliver(self, kept: tuple[_Buffer | None, ...], spare: bool) -> None:
        """Bring each result to where it is wanted: in its `kept` buffer, or else its own place.

        A loop's own place is a spare. A branch's is the kept buffer itself, if it has one.
        """
        results = self.block.results
        homes = dict(enumerate(kept))
        moving = [
            number
            for number, value in enumerate(results)
            if (self.on_host or not is_tiny(value.shape))
            and self.owned.get(value, value) is not homes.get(number)
        ]
        for number in [] if spare else moving:
            if results[number] in self.owned and self.owned[results[number]] in kept:
                results[number] = self.copy(results[number])  # Another result may land on it.
        for number in moving:
            buffer = self.owned.get(results[number])
            if buffer is None or buffer.origin is None or (homes.get(number) and not spare):
                results[number] = self.copy(results[number])
                buffer = self.owned[results[number]]
            assert buffer.origin is not None
            _set_place(buffer.origin[0], "buffers", buffer.origin[1], Place(YIELD, number))
            buffer.origin = None


def _copy_carries_out(body: Block) -> None:
    """Keep loops out of the results of vector lanes, where each access would be a gather."""
    for number, value in enumerate(body.results):
        if value.op in body.ops and value.op.name in ("for", "while") and not is_tiny(value.shape):
            body.ops.append(Op("copy", [value], location=value.op.location))
            body.results[number] = body.ops[-1].result


def _sources(value: Value, ops: list[Op]) -> list[Value]:
    """The values from outside `ops` whose buffers could become `value` by updates in place."""
    inside, found, pending = set(ops), [], [value]
    while pending:
        value = pending.pop()
        op = value.op
        if op is None or op not in inside:
            found.append(value)
        elif op.name in ("switch", "launch"):
            result = op.results.index(value)
            pending += {
                v: 0 for branch in op.regions for v in _sources(branch.results[result], branch.ops)
            }
        elif op.name == "reshape":
            pending.append(op.operands[0])
        elif taken := overwritten(op):
            pending.append(taken[op.results.index(value)])
    return found
