"""What an op becomes on blocks, for the ops that do not simply stay as they are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lamina.passes.partition import blocks
from lamina.passes.partition.blocks import replaced
from lamina.passes.partition.halos import Fetcher, Reach, blocks_of
from lamina.passes.partition.relations import constant_of, is_permutation, matched_axes
from lamina.passes.partition.resharding import PICK, reshard
from lamina_dialects.builder import Builder
from lamina_dialects.ir import Block, Op, Value
from lamina_dialects.layouts import Layout, Splits, block_length, block_shape, joined
from lamina_dialects.ops.reductions import identity
from lamina_dialects.types import BF16, BOOL, F16, F32, I64, Shape, TensorType, is_tape

if TYPE_CHECKING:
    from lamina.passes.partition.rewriter import Partitioner


@dataclass
class Site:
    """One op, and the layouts in which it is to run."""

    source: Partitioner
    build: Builder
    op: Op
    operand_layouts: list[Layout]
    result_layouts: list[Layout]
    partial: Splits  # The digits over which its results are still to be combined.

    @functools.cached_property
    def operands(self) -> list[Value]:
        local = functools.partial(self.source.local, self.build)
        return list(map(local, self.op.operands, self.operand_layouts))

    @property
    def shape(self) -> Shape:
        """Of the first result's block."""
        return block_shape(self.op.results[0].shape, self.result_layouts[0])

    @property
    def combine(self) -> str:
        default = "add" if self.op.name == "dot_general" else PICK
        return str(self.op.attributes.get("combine", default))

    def rebuilt(self, operands: Sequence[Value] | None = None, **changes: Any) -> Sequence[Value]:
        given = self.operands if operands is None else operands
        return self.build.op(self.op.name, *given, **{**self.op.attributes, **changes})

    def not_padding(self, number: int) -> Value | None:
        """Which elements of an operand may count towards a partial result."""
        layout, block = self.operand_layouts[number], self.operands[number].shape
        axes = [axis for axis, splits in enumerate(layout) if splits and splits[0] in self.partial]
        return blocks.not_padding(self.build, block, self.op.operands[number].shape, layout, axes)

    def own_index(self, index: Value, axis: int, highest: int | None) -> tuple[Value, Value]:
        """An index along an axis of the first operand, counted in this block, and if it is in."""
        build, length = self.build, self.operands[0].shape[axis]
        if highest is not None:
            index = build("max", index, blocks.integer(build, 0))
            index = build("min", index, blocks.integer(build, highest))
        index = build("sub", index, blocks.position(build, self.operand_layouts[0][axis], length))
        return index, blocks.between(build, index, 0, length)


Rule: TypeAlias = Callable[[Site], Sequence[Value]]
RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return enter


@_rule("constrain")
def _constrain(site: Site) -> Sequence[Value]:
    return site.operands


@_rule("broadcast", "reshape")
def _with_shape(site: Site) -> Sequence[Value]:
    return site.rebuilt(shape=site.shape)


@_rule("empty")
def _empty(site: Site) -> Sequence[Value]:
    return site.rebuilt(shape=site.shape, dtype=site.source.local_dtype(site.op.result.dtype))


@_rule("iota")
def _iota(site: Site) -> Sequence[Value]:
    build, axis, shape = site.build, site.op.attributes["axis"], site.shape
    if not (splits := site.result_layouts[0][axis]):
        return site.rebuilt(shape=shape)
    numbers = blocks.indices(build, shape, axis, blocks.position(build, splits, shape[axis]))
    return [build("convert", numbers, dtype=site.op.result.dtype)]


@_rule("reduce", "dot_general")
def _reduction(site: Site) -> Sequence[Value]:
    build, operands = site.build, []
    for number, x in enumerate(site.operands):
        if site.partial and x.dtype in (F16, BF16):  # Their sums are rounded only at the end.
            x = build("convert", x, dtype=F32)
        fill = identity(site.combine, x.dtype)
        operands.append(blocks.chosen(build, site.not_padding(number), x, fill))
    return site.rebuilt(operands)


@_rule("check")
def _check(site: Site) -> Sequence[Value]:
    holds, detail = site.operands
    return site.rebuilt([blocks.chosen(site.build, site.not_padding(0), holds, True), detail])


@_rule("slice", "pad", "concatenate", "windows")
def _shifted(site: Site) -> Sequence[Value]:
    op, layout, options = site.op, site.result_layouts[0], site.op.attributes
    if not any(layout) or (op.name == "concatenate" and not layout[options["axis"]]):
        return site.rebuilt()
    fetcher, shape = Fetcher(site.source, site.build), op.result.shape
    reaches = blocks_of(shape, layout)
    if op.name == "slice":
        reaches = list(map(Reach.of, shape, layout, options["starts"], options["strides"]))
        x = fetcher.fetch(op.operands[0], reaches)
        return site.rebuilt([x], starts=(0,) * len(shape), limits=x.shape)
    if op.name == "windows":
        axis, span = options["axis"], (options["size"] - 1) * options["dilation"] + 1
        reaches[axis] = Reach.of(shape[axis], layout[axis], 0, options["stride"], span)
        return site.rebuilt([fetcher.fetch(op.operands[0], reaches[:-1])])
    return [fetcher.fetch(op.result, reaches)]


def _own_indices(site: Site, indices: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The indices of a gather or scatter in this device's block, and where each is inside it."""
    op, own, inside = site.op, list(indices), []
    matched = matched_axes(op)
    for number, axis in enumerate(op.attributes["axes"]):
        if axis in matched:
            own[number] = site.build("iota", shape=own[number].shape, dtype=I64, axis=matched[axis])
        elif site.operand_layouts[0][axis]:
            highest = op.operands[0].shape[axis] - 1 if op.name == "gather" else None
            own[number], is_inside = site.own_index(own[number], axis, highest)
            inside.append(is_inside)
    return own, inside


@_rule("gather")
def _gather(site: Site) -> Sequence[Value]:
    build, (x, *indices) = site.build, site.operands
    if is_permutation(site.op) and not matched_axes(site.op):
        return _permuted(site)
    indices, inside = _own_indices(site, indices)
    (found,) = site.rebuilt([x, *indices])
    if (is_here := blocks.all_of(build, inside)) is None:
        return [found]
    is_here = build("broadcast", is_here, shape=found.shape, axes=tuple(range(is_here.type.rank)))
    return [blocks.chosen(build, is_here, found, 0)]


def _permuted(site: Site) -> Sequence[Value]:
    build, (x, index), (axis,) = site.build, site.operands, site.op.attributes["axes"]
    layout, order = site.operand_layouts[0], constant_of(site.op.operands[1])
    assert order is not None
    if len(joined(layout[axis])) != 1 or joined(layout[axis])[0].size != len(order):
        shape = site.op.operands[0].shape
        return site.rebuilt([reshard(build, x, shape, layout, replaced(layout, axis, ())), index])
    ((stride, size),), place = joined(layout[axis]), blocks.position(build, layout[axis])
    tables = (build.constant(table, I64) for table in (order, np.argsort(order)))
    ends = (build("gather", table, place, axes=(0,)) for table in tables)
    moved = build("ppermute", x, *ends, stride=stride, size=size)
    return site.rebuilt([moved, build.constant([0], I64)])


@_rule("scatter")
def _scatter(site: Site) -> Sequence[Value]:
    build, (x, updates, *indices) = site.build, site.operands
    indices, _ = _own_indices(site, indices)  # What falls outside a block is dropped anyway.
    indices[0] = blocks.chosen(build, site.not_padding(2), indices[0], -1)
    if site.partial:
        is_first = build("eq", blocks.position(build, site.partial), blocks.integer(build, 0))
        x = blocks.chosen(build, is_first, x, identity(site.combine, x.dtype))
    return site.rebuilt([x, updates, *indices])


def _own_starts(site: Site, sizes: Shape) -> tuple[list[Value], Value | None]:
    """The starts of a window in this device's block, and whether it is there."""
    shape = site.op.operands[0].shape
    starts, inside = site.operands[len(site.operands) - len(shape) :], []
    for axis, splits in enumerate(site.operand_layouts[0]):
        if splits and sizes[axis] < shape[axis]:
            starts[axis], is_inside = site.own_index(starts[axis], axis, shape[axis] - 1)
            inside.append(is_inside)
    return starts, blocks.all_of(site.build, inside)


@_rule("dynamic_slice")
def _dynamic_slice(site: Site) -> Sequence[Value]:
    starts, is_here = _own_starts(site, site.op.result.shape)
    (found,) = site.rebuilt([site.operands[0], *starts], sizes=site.shape)
    return [blocks.chosen(site.build, is_here, found, 0)]


@_rule("dynamic_update_slice")
def _dynamic_update_slice(site: Site) -> Sequence[Value]:
    build, (x, update, *starts), layout = site.build, site.op.operands, site.result_layouts[0]
    spans = zip(update.shape, x.shape, layout, strict=True)
    if any(splits and 1 < size < length for size, length, splits in spans):
        limits = np.subtract(x.shape, update.shape)
        offsets = tuple(np.clip(np.array(list(map(constant_of, starts))), 0, limits).tolist())
        under, reaches = site.source.local(build, x, layout), blocks_of(x.shape, layout)
        return [Fetcher(site.source, build).overlay(under, update, offsets, reaches)]
    (starts, is_here), (x, update, *_) = _own_starts(site, update.shape), site.operands
    if is_here is not None:
        old = build("dynamic_slice", x, *starts, sizes=update.shape)
        update = blocks.chosen(build, is_here, update, old)
    return site.rebuilt([x, update, *starts])


@_rule("lanes")
def _lanes(site: Site) -> Sequence[Value]:
    build, op, operands = site.build, site.op, site.operands
    body = site.source.with_whole_captures(build, op).regions[0]
    splits = next((layout[0] for layout in site.operand_layouts + site.result_layouts), ())
    total = op.attributes["count"]
    count = block_length(total, splits)
    is_real = blocks.not_padding(build, (count,), (total,), (splits,), [0])
    if is_real is not None and any(x.name in ("for", "while", "check") for x in body.walk()):
        operands, body = [is_real, *operands], _if_real(build, body)
    if count > 1:
        return build.op("lanes", *operands, regions=[body], count=count)
    results = build.inline(body, [build("reshape", x, shape=x.shape[1:]) for x in operands])
    return [build("reshape", x, shape=(1, *x.shape)) for x in results]


def _if_real(build: Builder, body: Block) -> Block:
    """A lane of padding must not run, since it might fail or never end."""

    def guarded(build: Builder, is_real: Value, *arguments: Value) -> Sequence[Value]:
        idle = build.region([], lambda inner: [blank(inner, value) for value in body.results])
        busy = build.region([], lambda inner: inner.inline(body, arguments))
        return build.op("switch", is_real, regions=[idle, busy])

    return build.region([TensorType((), BOOL), *body.type.arguments], guarded)


def blank(build: Builder, like: Value) -> Value:
    shape, dtype = like.type
    zero = build("blank_tape", dtype=dtype) if is_tape(dtype) else build.constant(0, dtype)
    return build("broadcast", zero, shape=shape, axes=())
