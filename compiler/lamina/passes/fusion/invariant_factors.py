"""Transposes a loop's constant factor once, where each step's product would do it again."""

from __future__ import annotations

from lamina.codegen.kernels.sizes import SHORT_AXIS
from lamina_dialects.builder import Builder
from lamina_dialects.ir import Block, Op, Value


def transpose_before_loops(block: Block) -> None:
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
