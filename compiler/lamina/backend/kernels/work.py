"""Rough costs of ops, for deciding what to rematerialise and what is worth threads."""

from __future__ import annotations

import math

from lamina.backend.analysis.affine import STATIC_VIEWS
from lamina.backend.analysis.dependences import updates_in_place
from lamina.backend.analysis.extents import (
    estimate,
    greater,
    known_length,
    most,
    points,
    typical_type,
)
from lamina.backend.analysis.loops import LOOPS
from lamina.backend.kernels.costs import instructions
from lamina.backend.kernels.elements import is_walked
from lamina.backend.kernels.kernel import domain, last_computed
from lamina.backend.kernels.sizes import VECTOR, gathers_rows, is_all_tiny, needs_reduction_loop
from lamina.backend.rounding import blocks_in
from lamina.backend.targets.model import Model
from lamina_dialects.ir import Block, Op, Value, constant_of
from lamina_dialects.lengths import Length
from lamina_dialects.ops import OPS
from lamina_dialects.types import Shape

VIEWS = STATIC_VIEWS | {"dynamic_slice", "iota"}
"""Ops that are only index arithmetic."""

LINEAR_ALGEBRA = ("triangular_solve", "cholesky", "lu", "qr", "packed_qr")
"""Ops that `lower-linalg` may leave for a routine."""

GATHER_COST = round(VECTOR * Model.gathered_lane)  # A vector instruction is taken as a cycle.
SHORTLIST_COST = 1024  # For each result of a top-k: the entries that it outlasts.
ASSUMED_STEPS = 16  # Of a loop whose length is not known.
FEWEST_STEPS = 4  # Of a loop, to repay another pass over its arrays before it and after it.


def element_cost(op: Op) -> int:
    """Instructions for one point of an op's domain, apart from its operands'."""
    if OPS[op.name].elementwise:
        return max(1, instructions(op.name, op.operands[-1].dtype))
    if op.name == "segment_ids":
        return 0 if is_walked(op) else GATHER_COST * most(op.operands[0].shape[0]).bit_length()
    if op.name in ("gather", "scatter"):
        indices = op.operands[-len(op.attributes["axes"]) :]
        if gathers_rows(op):
            return 2
        return 1 if all(is_walked(index.op) for index in indices) else GATHER_COST
    return 0 if op.name in VIEWS or not op.operands else 1


def visited_shape(op: Op) -> Shape:
    """The box of points that an op without regions has to visit."""
    if updates_in_place(op) or op.name == "dynamic_update_slice":
        return op.operands[1].shape
    return domain(op)[0]


def kernel_shape(kernel: Op) -> Shape:
    (region,) = kernel.regions
    loops, last = [op for op in region.ops if needs_reduction_loop(op)], last_computed(region)
    return visited_shape(last) if updates_in_place(last) else domain(loops[0] if loops else last)[0]


def known_integer(value: Value) -> int | None:
    constant = constant_of(value)
    return None if constant is None else int(constant)


def repetitions(op: Op, unknown: int = ASSUMED_STEPS) -> int:
    """How many times an op runs its regions, typically."""
    if op.name == "for":
        lower, upper = map(known_length, op.operands[:2])
        return unknown if lower is None or upper is None else max(estimate(upper - lower), 0)
    return unknown if op.name == "while" else int(estimate(op.attributes.get("count", 1)))


def work(op: Op, unknown_steps: int = ASSUMED_STEPS) -> int:
    """Scalar operations, at typical lengths. A vector instruction does many of them."""
    if op.name == "kernel":
        ops = op.regions[0].ops
        size = points(kernel_shape(op))
        cost = sum(element_cost(inner) * min(size, points(domain(inner)[0])) for inner in ops)
        return cost + 2 * sum(min(size, points(value.shape)) for value in op.inputs() + op.results)
    if op.regions:
        inner = sum(block_work(region, unknown_steps) for region in op.regions)
        return repetitions(op, unknown_steps) * (inner + 1)
    if op.name == "call":
        if (key := (work, unknown_steps)) not in op.callee.analyses:
            op.callee.analyses[key] = block_work(op.callee.body, unknown_steps)
        total: int = op.callee.analyses[key]
        return total
    if op.name == "lapack":  # About one pass over its largest result for each row.
        matrix = max(map(typical_type, op.results), key=lambda type: type.size)
        return matrix.size * max(matrix.shape, default=1)
    if op.name in LINEAR_ALGEBRA:
        parts, (*_, rows, columns) = 1 + op.attributes.get("in_pairs", 0), op.operands[0].shape
        return points(op.operands[-1].shape) * min(parts * estimate(rows), estimate(columns))
    if op.name == "sort":
        return points(op.result.shape) * points(op.result.shape).bit_length() ** 2
    if op.name == "fourier":
        return 2 * points(op.result.shape) * int(op.attributes["length"]).bit_length()
    if op.name == "top_k":
        return 2 * points(op.operands[0].shape) + SHORTLIST_COST * points(op.results[0].shape)
    if is_all_tiny(op) and (op.operands or op.results):
        return element_cost(op) * math.prod(domain(op)[0])
    if not op.operands or op.name == "reshape":
        return 0
    return sum(points(value.shape) for value in op.results)


def work_in_call(block: Block, unknown_steps: int) -> Length:
    """In terms of the symbols. Each op's work is taken to grow as its box does."""
    total = 0
    for op in block.ops:
        if op.name == "call":
            if (key := (work_in_call, unknown_steps)) not in op.callee.analyses:
                op.callee.analyses[key] = work_in_call(op.callee.body, unknown_steps)
            total += op.callee.analyses[key]
        elif op.regions and op.name != "kernel":
            times = op.attributes.get("count", unknown_steps if op.name in LOOPS else 1)
            if op.name == "for":
                lower, upper = map(known_length, op.operands[:2])
                times = times if lower is None or upper is None else greater(upper - lower, 0)
            total += times * sum((work_in_call(x, unknown_steps) for x in op.regions), 1)
        elif op.regions or op.operands:
            shapes = [kernel_shape(op)] if op.regions else [x.shape for x in op.operands]
            box = max(shapes, key=points)
            total += blocks_in(work(op), max(points(box), 1)) * math.prod(box)
    return total


def block_work(block: Block, unknown_steps: int = ASSUMED_STEPS) -> int:
    return sum(work(op, unknown_steps) for op in block.ops)
