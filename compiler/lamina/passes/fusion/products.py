"""Rewrites that spare matrix products work, before kernels are formed. None changes a bit."""

from __future__ import annotations

from lamina.codegen.kernels.sizes import SHORT_AXIS, reduced_size
from lamina_dialects.builder import Builder, rewrite
from lamina_dialects.ir import Block, Op, Value
from lamina_dialects.types import I32

SMALLEST_MIRRORED = 128  # Rows, and depth. With fewer, mirroring costs what it saves.


def mirror_symmetric(body: Block) -> None:
    """`x @ x.T` needs only its upper triangle. The annotation lets the rest hold anything."""

    def mirror(build: Builder, op: Op) -> list[Value] | None:
        if op.name != "dot_general" or op.operands[0] is not op.operands[1] or op.annotations:
            return None
        shape, given = op.result.shape, op.attributes
        if len(shape) != 2 or given["lhs_batch"] or given["lhs_contract"] != given["rhs_contract"]:
            return None
        if min(shape[0], reduced_size(op)) < SMALLEST_MIRRORED:
            return None
        upper = build(op.name, *op.operands, **given)
        build.ops[-1].annotations["upper_triangle"] = True
        row, column = (build("iota", shape=shape, dtype=I32, axis=axis) for axis in (0, 1))
        lower = build("transpose", upper, permutation=(1, 0))
        return [build("select", build("le", row, column), upper, lower)]

    rewrite(body, mirror)


def transpose_before_loops(block: Block) -> None:
    """Transpose a loop's constant factor once, where each step's product would do it again."""
    build = Builder()
    for op in block.ops:
        if op.name in ("for", "while"):
            build.location = op.location
            _transpose_factors(build, op.regions[-1])
        build.append(op)
    block.ops = build.ops


def _transpose_factors(before: Builder, body: Block) -> None:
    products = [op for op in body.ops if op.name == "dot_general" and _packs_by_transposing(op)]
    invariant = set(body.captures()) if products else set()
    transposes: dict[Value, Value] = {}
    for product in products:
        if (factor := product.operands[1]) in invariant:
            if factor not in transposes:
                transposes[factor] = before("transpose", factor, permutation=(1, 0))
            product.operands[1] = transposes[factor]
            product.attributes = {**product.attributes, "rhs_contract": (0,)}


def _packs_by_transposing(product: Op) -> bool:
    factor, attributes = product.operands[1], product.attributes
    if factor.type.rank != 2 or attributes["rhs_contract"] != (1,) or attributes["rhs_batch"]:
        return False
    return min(*factor.shape, product.result.type.size // factor.shape[0]) > SHORT_AXIS
