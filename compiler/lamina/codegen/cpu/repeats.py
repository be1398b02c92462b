"""Finds kernels that differ only in their buffers, so that they can share one function.

A Python loop over layers or time steps unrolls into many of them.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from lamina.codegen.kernels.algebra import stored_bounds
from lamina.codegen.kernels.work import work
from lamina_dialects.ir import Block, Op, Value
from lamina_dialects.table import Effect

LEAST_WORK = 256  # Less is quicker to do, and to compile, than to call.


def is_inlined(value: Value) -> bool:
    """Whether a kernel holds an input as a number in its code."""
    return value.op is not None and value.op.name == "constant" and value.type.size == 1


def find_repeats(body: Block) -> dict[Op, int]:
    """A number for each kind of kernel that occurs more than once, by kernel."""
    alike = collections.defaultdict(list)
    for op in _kernels(body):  # Most differ at a glance, which spares reading them.
        alike[op.name, len(op.regions[0].ops), *op.regions[0].type.results].append(op)
    kinds = collections.defaultdict(list)
    for op in (op for ops in alike.values() if len(ops) > 1 for op in ops):
        if work(op) >= LEAST_WORK:
            kinds[_fingerprint(op)].append(op)
    return {op: kind for kind, ops in enumerate(kinds.values()) if len(ops) > 1 for op in ops}


def _kernels(block: Block) -> Iterator[Op]:
    for op in block.ops:
        if op.name in ("kernel", "tiles"):
            yield op
        else:
            for region in op.regions:
                yield from _kernels(region)


def _fingerprint(kernel: Op) -> str:
    numbers = {value: number for number, value in enumerate(kernel.inputs())}
    parts: list[Any] = [kernel.attributes]
    for value in numbers:
        known = value.op.attributes["value"].tobytes() if value.op and is_inlined(value) else None
        parts.append((value.type, known, stored_bounds(value)))

    def describe(block: Block) -> None:
        for op in block.ops:
            place = op.location if op.effect != Effect.PURE else None
            parts.append((op.name, op.attributes, op.annotations, place))
            parts.append([numbers[value] for value in op.operands])
            for region in op.regions:
                numbers.update((value, len(numbers)) for value in region.arguments)
                describe(region)
            numbers.update((value, len(numbers)) for value in op.results)
            if op.name == "constant":
                parts.append(op.attributes["value"].tobytes())
        parts.append([numbers[value] for value in block.results])

    describe(kernel.regions[0])
    return repr(parts)
