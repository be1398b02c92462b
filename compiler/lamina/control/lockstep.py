"""Batching a loop or branch whose lanes differ in their path, and yet must meet at collectives.

Every lane takes every step, and keeps the results of only those that it would have taken.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lamina.control.groups import Groups
from lamina.control.switch import Switch
from lamina.control.while_loop import While
from lamina.core.array import Array
from lamina.core.axes import Axis
from lamina.core.errors import explain
from lamina.core.primitive import Mask, Operation
from lamina.primitives.collectives import AllReduce
from lamina.primitives.elementwise import convert, ge, select
from lamina.transforms.batching import Batcher
from lamina_dialects.table import Effect
from lamina_dialects.types import I64, is_tape


def in_lockstep(
    operation: Operation, operands: Sequence[Array], batched: Mask, axis: Axis
) -> tuple[Sequence[Array], Sequence[bool]]:
    with Batcher(axis.size, axis=axis) as batcher:
        lanes = batcher.wrap(operands, batched)
        types = [*operation.result_types(*(x.type for x in lanes)), *(x.type for x in lanes)]
        if any(is_tape(type.dtype) for type in types):
            cause = (
                f"a `{operation.name}` with a collective in it is differentiated inside its map, "
                "and its path may differ between the lanes."
            )
            fix = "make the lanes agree on the path, with `pmax`, or differentiate the whole map."
            raise NotImplementedError(explain(cause, fix))
        if operation.effect is Effect.ORDERED or not isinstance(operation, (Switch, While)):
            cause = (
                f"a `{operation.name}` with a collective in it takes a path that may differ along "
                f"the axis {axis.name!r}."
            )
            raise ValueError(explain(cause, "make the lanes agree on the path, with `pmax`."))
        if isinstance(operation, Switch):
            return batcher.unwrap(_every_branch(operation, lanes))
        return batcher.unwrap(_until_all_stop(operation, lanes, axis))


def _every_branch(switch: Switch, operands: Sequence[Array]) -> Sequence[Array]:
    index, results = convert(operands[0], I64), switch.branches[0](*operands[1:])
    for number, branch in enumerate(switch.branches[1:], 1):
        results = list(
            map(functools.partial(select, ge(index, number)), branch(*operands[1:]), results)
        )
    return results


def _until_all_stop(loop: While, operands: Sequence[Array], axis: Axis) -> Sequence[Array]:
    any_lane = AllReduce(axis.name, axis.size, "or")

    def step(index: Array, given: Groups[Array]) -> list[Array]:
        before = given.carries[1:]
        after = loop.body(index, *given.constants, *before)
        kept = [select(before[0], new, old) for new, old in zip(after, before, strict=True)]
        return [any_lane(kept[0]), *kept]

    given = loop.grouped(operands)
    given = given.with_carries([any_lane(given.carries[0]), *given.carries])
    return loop.with_step(step, given).bind(given.flat)[1:]
