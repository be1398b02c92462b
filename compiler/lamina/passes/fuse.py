"""Group ops into kernels, and kernels into tiles.

Before:
    %shifted = "lamina.sub"(%x, %y)
    %e = "lamina.exp"(%shifted)
    %sum = "lamina.reduce"(%e) {combine = "add", axes = [1]}
After:
    %e, %sum = "laminax.kernel"() ({ the three ops })

Ops on tiny arrays stay as they are, to be written out in registers. No bit of any result changes.
"""

from __future__ import annotations

from lamina.passes.fusion.indexing import expose_index_patterns
from lamina.passes.fusion.kernels import form_kernels
from lamina.passes.fusion.lane_merging import merge_lanes
from lamina.passes.fusion.lanes import lane_width
from lamina.passes.fusion.products import (
    absorb_transposes,
    mirror_symmetric,
    transpose_before_loops,
    widen_halves,
)
from lamina.passes.fusion.tiles import FEWEST_TILES, form_tiles
from lamina.targets.target import GpuTarget, Target
from lamina_dialects.builder import rewrite
from lamina_dialects.ir import Block, Function
from lamina_dialects.table import Effect


def fuse(function: Function, target: Target) -> bool:
    rewrite(function.body, lambda _, op: op.operands if op.name == "opaque" else None)
    if isinstance(target, GpuTarget):
        from lamina.passes.fusion.gpu import fuse_for_gpu

        fuse_for_gpu(function.body, target)
    else:
        widen_halves(function.body)
        mirror_symmetric(function.body)
        expose_index_patterns(function.body)
        _fuse_block(function.body, target, threads=True, in_vector_lanes=False)
    return True


def _fuse_block(block: Block, target: Target, *, threads: bool, in_vector_lanes: bool) -> None:
    transpose_before_loops(block)
    if not in_vector_lanes:
        merge_lanes(block, target)
        absorb_transposes(block)
    for op in block.ops:
        if op.name in ("kernel", "tiles"):
            continue
        if op.name == "segment_ids" and not in_vector_lanes:
            op.annotations["walked"] = True
        inner_threads, inner_lanes = threads, in_vector_lanes
        if op.name == "lanes":
            width = op.annotations["width"] = 1 if in_vector_lanes else lane_width(op, target)
            inner_lanes = in_vector_lanes or width > 1
            # With few lanes, the threads are better spent inside each.
            if op.effect != Effect.ORDERED and op.attributes["count"] >= FEWEST_TILES:
                op.annotations["independent"] = True
                inner_threads = False
        for region in op.regions:
            _fuse_block(region, target, threads=inner_threads, in_vector_lanes=inner_lanes)
    form_kernels(block)
    if not in_vector_lanes:
        form_tiles(block, threads=threads)
