"""Analyses that `schedule` makes and `emit` needs again: kernels' terms, and which ops are twins.

Twins differ only in their buffers and numbers. A Python loop over layers or time steps unrolls into
many of them, which can then share one schedule and one function.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import cast

from lamina.backend.kernels.algebra import stored_bounds
from lamina.backend.kernels.kernel import Kernel, describe, describe_op
from lamina.backend.kernels.sizes import is_tiny, needs_reduction_loop
from lamina.backend.schedule.legality import require
from lamina_dialects.ir import Function, Op, Value, constant_of
from lamina_dialects.lengths import is_static
from lamina_dialects.ops import OPS
from lamina_dialects.structure import structure
from lamina_dialects.syntax import print_attribute
from lamina_dialects.types import FLOATS, Shape
from lamina_dialects.verifier import InvalidIRError

# These give the same bits whether or not a float operand is known as they are compiled.
INDIFFERENT = frozenset({"add", "sub", "mul", "fma", "select", "eq", "ne", "lt", "le", "gt", "ge"})
LENGTH = "length"  # The bound of a loop whose function is told how far to run.


def kernel_of(op: Op, function: Function) -> Kernel:
    """Of a `kernel` op, or of any other that is written as one."""
    if (Kernel, op) not in function.analyses:
        has_inner_steps = any(each.annotations.schedule for each in with_inner_ops(op)[1:])
        require(not has_inner_steps, "the ops inside a kernel have no loops of their own")
        function.analyses[Kernel, op] = describe(op.regions[0]) if op.regions else describe_op(op)
    kernel: Kernel = function.analyses[Kernel, op]
    if (tiled := op.annotations.tiled) and max(tiled) >= len(kernel.axes):
        problem = f"the annotation tiled = {tiled} must name loops below {len(kernel.axes)}"
        raise InvalidIRError(problem, op.location)
    return kernel


def is_written_out(kernel: Kernel) -> bool:
    """Whether a kernel is so small that it has no loops, and leaves its results in registers."""
    has_loops = kernel.reductions or kernel.updated is not None
    return not has_loops and is_tiny(tuple(axis.extent for axis in kernel.axes))


def fingerprint(op: Op, function: Function) -> Hashable:
    """What twins have in common, but for their schedules."""
    if (fingerprint, op) not in function.analyses:
        inputs, ops = op.inputs(), with_inner_ops(op)[1:]
        known = _known_numbers(inputs, ops)
        facts = [(x.type, n, stored_bounds(x)) for x, n in zip(inputs, known, strict=True)]
        sharing = op.annotations.share_unit, op.annotations.most_tasks, op.annotations.fewest_tasks
        own = print_attribute(op.attributes), *sharing
        bodies = (structure(body, inputs) for body in op.regions)
        function.analyses[fingerprint, op] = op.name, own, *bodies, *facts
    found: Hashable = function.analyses[fingerprint, op]
    return found


def with_inner_ops(op: Op) -> list[Op]:
    return [op, *(inner for body in op.regions for inner in body.walk())]


def number_in(value: Value) -> bytes | None:
    """The bits of an input that a kernel would hold in its code."""
    constant = constant_of(value)
    return constant.tobytes() if constant is not None and constant.size == 1 else None


def flat_shape(op: Op) -> Shape:
    """If a kernel treats its arrays as plain runs of elements, their one shape. Or else `()`."""
    shapes = set()
    for inner in op.regions[0].ops:
        is_whole = inner.name == "reduce" and not inner.result.shape
        is_fill = inner.name == "broadcast" and not inner.operands[0].shape
        if not (
            OPS[inner.name].elementwise or is_fill or (is_whole and needs_reduction_loop(inner))
        ):
            return ()
        shapes.update([value.shape for value in (*inner.operands, *inner.results)])
    shapes.discard(())
    shape = shapes.pop() if len(shapes) == 1 else ()
    return shape if is_static(*shape) and not is_tiny(shape) else ()


def flat_length(kernel: Op) -> int:
    """The length of a flat kernel whose arrays have one axis, or else 0."""
    shape = flat_shape(kernel)
    return shape[0] if len(shape) == 1 else 0


def flat_fingerprint(op: Op, function: Function) -> Hashable:
    """What flat kernels have in common if they differ only in their buffers, numbers and length."""
    if (flat_fingerprint, op) not in function.analyses:
        (region,), inputs = op.regions, op.inputs()
        values = [*inputs, *(inner.result for inner in region.ops)]
        numbers = {value: number for number, value in enumerate(values)}
        ops = ((x.name, _options(x), *[numbers[value] for value in x.operands]) for x in region.ops)
        types = [(value.dtype, value.type.rank) for value in values]
        results = [numbers[value] for value in region.results]
        facts = (*_known_numbers(inputs, region.ops), *map(stored_bounds, inputs))
        found = (*ops, *types, *results, *facts)
        function.analyses[flat_fingerprint, op] = found
    return cast(Hashable, function.analyses[flat_fingerprint, op])


def _options(op: Op) -> Hashable:
    """The attributes of an op in a flat kernel, but for those that give its shape."""
    if OPS[op.name].elementwise and op.attributes:
        return print_attribute(op.attributes)
    return op.attributes.get("combine")


def _known_numbers(inputs: Sequence[Value], ops: Sequence[Op]) -> list[bytes | None]:
    """For each input, the number that the code of these ops depends on, if any."""
    shaping = {x for op in ops if op.name not in INDIFFERENT for x in op.operands}
    return [number_in(x) if x in shaping or x.dtype not in FLOATS else None for x in inputs]
