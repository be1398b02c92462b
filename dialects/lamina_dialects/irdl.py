"""The dialect's declaration in IRDL, generated from the op table.

MLIR then checks each op's name, arity and attribute names. Types are left to `verifier`.
"""

from __future__ import annotations

import functools

from lamina_dialects.ops import OPS
from lamina_dialects.signature import NAMESPACE, Signature, signature


def _declare_op(op: Signature) -> str:
    results = ["result"] * (op.result_count or 0)
    attributes = sorted(op.required)
    # A constraint stands for one type or attribute wherever it is used, so none is shared.
    lines = [f'%{name} = irdl.base "!builtin.tensor"' for name in (*op.operands, *results)]
    lines += [f"%{name} = irdl.any" for name in attributes]
    for keyword, names in (("operands", op.operands), ("results", results)):
        lines.append(f"irdl.{keyword}({', '.join(f'{name}: %{name}' for name in names)})")
    if attributes:
        entries = ", ".join(f'"{name}" = %{name}' for name in attributes)
        lines.append(f"irdl.attributes {{{entries}}}")
    body = "".join(f"    {line}\n" for line in lines)
    return f"  irdl.operation @{op.name} {{\n{body}  }}\n"


@functools.cache
def declare_dialect() -> str:
    ops = "".join(_declare_op(op) for op in map(signature, OPS) if op.registered)
    return f"irdl.dialect @{NAMESPACE} {{\n{ops}}}\n"
