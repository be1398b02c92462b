"""The `form-kernels` pass: loop fusion. Ops become kernels, each one nest of loops.

Before:
    %shifted = "lamina.sub"(%x, %y)
    %e = "lamina.exp"(%shifted)
    %sum = "lamina.reduce"(%e) {combine = "add", axes = [1]}
After:
    %e, %sum = "laminax.kernel"() ({ the three ops })

`roots` chooses the values that are stored, and fuses every other producer into its consumers. Then
roots that cover the same points are merged greedily, in program order: XLA's multi-output fusion.
Work on a reduction's result becomes its epilogue. Ops on tiny arrays stay as they are, to be
written out in registers, as far as the budget for code allows: see `scalarising`. It is exact, but
for the order of the sums that get loops so.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from lamina.backend.analysis.dependences import Group, Grouping, updates_in_place
from lamina.backend.analysis.loops import control_blocks
from lamina.backend.kernels.kernel import domain
from lamina.backend.kernels.sizes import MOST_OPS, VECTOR, is_tiny, needs_reduction_loop
from lamina.backend.kernels.work import element_cost
from lamina.backend.passes.form_kernels.roots import Root, find_roots, peels
from lamina.backend.passes.form_kernels.scalarising import keep_within_budget
from lamina.backend.schedule.budgets import CHEAP_BODY
from lamina.backend.targets.target import GpuTarget, Target
from lamina_dialects.ir import Block, Function, Op, Value
from lamina_dialects.lengths import known_le
from lamina_dialects.reshapes import squeezed
from lamina_dialects.types import Shape


@dataclass(frozen=True)
class _Nest:
    """What a group of roots covers, unit axes aside, and what it reads."""

    shape: Shape
    reduced: tuple[bool, ...] | None
    is_dot: bool
    has_checks: bool
    ops: frozenset[Op]
    reads: dict[Value, bool]
    peels: int

    @property
    def result_shape(self) -> Shape | None:
        if self.reduced is None:
            return None
        return tuple(n for n, gone in zip(self.shape, self.reduced, strict=True) if not gone)


def form_kernels(function: Function, target: Target) -> None:
    """Fuse each block. Nothing is fused across the boundary of a loop or a branch."""
    if not isinstance(target, GpuTarget):
        keep_within_budget(function.body, function.annotations.runs)
    for block, in_vector_lanes in reversed(list(control_blocks(function.body))):
        fuse_block(block, target, in_vector_lanes)


def fuse_block(block: Block, target: Target, in_vector_lanes: bool = False) -> None:
    """Make kernels of a block's own ops."""
    for op in () if in_vector_lanes or isinstance(target, GpuTarget) else block.ops:
        if op.name == "segment_ids":
            op.annotations.walked = True
    remaining, roots = find_roots(block, target.model)
    if not roots:
        block.ops = remaining
        return
    grouping: Grouping[_Nest] = Grouping()
    for op in remaining:
        root = roots.get(op)
        if root is None:
            grouping.add(op, op.inputs(), None)
            continue
        group = grouping.add(op, root.reads, _nest_of(op, root))
        producers = [value.op for value in root.reads if value.op in roots]
        siblings = [grouping.last_reader(x, op) for x in root.reads if not is_tiny(x.shape)]
        for other in [*producers, *(sibling.ops[0] for sibling in siblings if sibling)]:
            group = _try_merge(grouping, grouping.group_of(other), group)
    position = {op: number for number, op in enumerate(block.ops)}

    def as_kernel(group: Group[_Nest], results: list[Value]) -> Op | None:
        if group.ops[0] not in roots:
            return None
        inside = sorted({x for op in group.ops for x in roots[op].ops}, key=position.__getitem__)
        region = Block([], inside, results).clone({})
        return Op("kernel", regions=[region], location=group.ops[0].location)

    grouping.outline(block, as_kernel)


def _nest_of(op: Op, root: Root) -> _Nest | None:
    if updates_in_place(op) or (op.name == "cumulative" and needs_reduction_loop(op)):
        return None
    shape, axes = domain(op)
    reduced = tuple(axis in axes for axis, n in enumerate(shape) if n != 1) if axes else None
    is_dot = bool(axes) and op.name == "dot_general"
    is_check = op.name == "check"
    ops = frozenset(root.ops)
    return _Nest(squeezed(shape), reduced, is_dot, is_check, ops, root.reads, peels(op))


def _try_merge(
    grouping: Grouping[_Nest], first: Group[_Nest], second: Group[_Nest]
) -> Group[_Nest]:
    one, other = first.facts, second.facts
    if one is None or other is None or first is second or len(one.ops | other.ops) > MOST_OPS:
        return second
    if _copied_by_peels(one, other) + _copied_by_peels(other, one) > CHEAP_BODY:
        return second
    passed = [
        loops.reads[value]
        for loops, group in ((one, second), (other, first))
        for op in group.ops
        for value in op.results
        if value in loops.reads
    ]
    if other.reduced is not None and one.reduced is None:
        one, other = other, one
    if not all(passed) or not grouping.can_merge(first, second):
        return second
    feeds_other = any(value.op in one.ops for value in other.reads)
    if not (_share_points(one, other) or (feeds_other and _is_epilogue(one, other))):
        return second
    reads = one.reads | other.reads
    reads |= {value: False for value, same_point in one.reads.items() if not same_point}
    merged = replace(
        one,
        has_checks=one.has_checks or other.has_checks,
        ops=one.ops | other.ops,
        reads=reads,
        peels=max(one.peels, other.peels),
    )
    return grouping.merge(first, second, merged)


def _copied_by_peels(joining: _Nest, other: _Nest) -> int:
    """Each piece of a join would get its own copy of the other's work."""
    return joining.peels and joining.peels * sum(map(element_cost, other.ops - joining.ops))


def _share_points(one: _Nest, other: _Nest) -> bool:
    is_dot = one.is_dot or other.is_dot
    return one.shape == other.shape and other.reduced in (None, one.reduced) and not is_dot


def _is_epilogue(reduction: _Nest, other: _Nest) -> bool:
    if other.reduced is not None or other.has_checks or other.shape != reduction.result_shape:
        return False
    is_matmul = reduction.is_dot and len(other.shape) > 1
    if is_matmul and _is_masked(other):
        return False  # On its own, the matmul can leave out what the mask hides.
    # Any other reduction finishes one scalar at a time, so its epilogue is not in vectors.
    return is_matmul or sum(map(element_cost, other.ops)) <= VECTOR


def _is_masked(nest: _Nest) -> bool:
    """Whether it compares the indices of a large matrix."""
    names = {op.name for op in nest.ops}
    is_large = all(known_le(VECTOR**2, extent) for extent in nest.shape[-2:])
    return is_large and "iota" in names and not names.isdisjoint(("lt", "le", "gt", "ge"))
