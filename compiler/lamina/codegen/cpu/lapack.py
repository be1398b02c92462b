"""Emits a call to LAPACK, through the context's table of functions."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.codegen.cpu.blocks import Places, all_opened, emitter, put, with_temporaries
from lamina.codegen.cpu.frame import Frame
from lamina.codegen.cpu.storage import Storage
from lamina_dialects.ir import Op
from lamina_dialects.ops.linalg import CHARACTER


@emitter("lapack")
def _lapack(frame: Frame, op: Op, places: Places) -> Sequence[Storage]:
    results = with_temporaries(frame, op, places)
    written = dict(zip(op.attributes["written"], results, strict=True))
    pointers = []
    for position, operand in enumerate(op.operands):
        if position in written and (operand.op is None or operand.op.name != "empty"):
            put(frame, frame.held[operand], written[position], operand.type)
        pointers.append((written.get(position) or frame.memory(operand)).pointer)
    # Fortran takes the length of each string after all the other arguments.
    lengths = [frame.code.index(1) for operand in op.operands if operand.dtype == CHARACTER]
    frame.code.call(frame.function(op.attributes["routine"]), [*pointers, *lengths])
    return all_opened(frame, op, results)
