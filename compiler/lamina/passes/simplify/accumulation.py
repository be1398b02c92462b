"""Adding an array that is mostly zeros by touching only the part that is not.

The gradient of `x[i]` is such an array, so this keeps the gradient of an indexing loop linear.
It reassociates a sum, and a -0.0 outside that part no longer becomes 0.0.
"""

from __future__ import annotations

from lamina.passes.simplify.matching import number_of
from lamina.passes.simplify.rewriter import Outcome, Rewriter, Rules
from lamina_dialects.ir import Op, Value
from lamina_dialects.ops.shapes import LARGEST_INLINE_CONSTANT
from lamina_dialects.types import I64

RULES = Rules()

_MOST_TERMS = 64  # A longer sum counts as dense, so that no term is moved again and again.
_SPARSE_PAD_RATIO = 16  # A fuller pad is better fused into the sum.


def _terms(build: Rewriter, value: Value) -> tuple[Op, ...]:
    """The ops, each placing something in zeros, whose sum is `value`. None if it is dense."""
    op = value.op
    if value in build.scope.sparse_sums or op is None:
        return build.scope.sparse_sums.get(value, ())
    if op.name == "pad":
        x, fill = op.operands
        is_sparse = value.type.size > max(LARGEST_INLINE_CONSTANT, _SPARSE_PAD_RATIO * x.type.size)
        return (op,) if is_sparse and number_of(fill) == 0 else ()
    if op.name == "scatter":
        if op.attributes["combine"] != "add" or op.operands[1].type.size > value.type.size:
            return ()
    elif op.name != "dynamic_update_slice":
        return ()
    return (op,) if number_of(op.operands[0]) == 0 else ()


def _add_term(build: Rewriter, total: Value, term: Op) -> Value:
    if term.name == "scatter":
        return build("scatter", total, *term.operands[1:], **term.attributes)
    if term.name == "pad":
        update = term.operands[0]
        starts = [build.constant(start, I64) for start in term.attributes["low"]]
    else:
        update, *starts = term.operands[1:]
    old = build("dynamic_slice", total, *starts, sizes=update.shape)
    return build("dynamic_update_slice", total, build("add", old, update), *starts)


@RULES.on("add")
def add_in_place(build: Rewriter, op: Op) -> Outcome:
    total, addend = op.operands
    if not total.shape or not addend.shape:
        return None
    held, added = _terms(build, total), _terms(build, addend)
    if held and (not added or len(held) < len(added)):
        total, held, added = addend, added, held
    if not added:
        return None
    for term in added:
        total = _add_term(build, total, term)
    if held and len(held) + len(added) <= _MOST_TERMS:
        build.scope.sparse_sums[total] = held + added
    return total
