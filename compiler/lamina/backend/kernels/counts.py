"""The arithmetic and the memory traffic that ops need, as reports count them.

`work.py` estimates time, for passes to decide by. These are counts that a user can check by hand.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lamina.backend.analysis.dependences import updates_in_place
from lamina.backend.kernels.kernel import domain
from lamina.backend.kernels.sizes import is_tiny
from lamina.backend.kernels.work import LINEAR_ALGEBRA, VIEWS, repetitions, visited_shape
from lamina_dialects.ir import Op, Value, constant_of
from lamina_dialects.ops import OPS
from lamina_dialects.ops.linalg import CHARACTER
from lamina_dialects.types import F64, FLOATS, I32

NO_WORK = ("constant", "length", "captured", "empty", "open_tapes", "release_tapes")

_NO_ARITHMETIC = ("convert", "select", "bitcast")
_TRANSCENDENTAL = frozenset({
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "erf",
    "erfc", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "logistic", "pow", "rsqrt",
    "sin", "sinh", "sqrt", "tan", "tanh",
})  # fmt: skip


class Counts(NamedTuple):
    bytes: int = 0
    flops: int = 0  # A multiply-add counts as two, and an elementary function as one.
    double_flops: int = 0  # Those of them in float64,
    transcendentals: int = 0  # and those that are elementary functions.

    @property
    def single_flops(self) -> int:
        """In float32's terms: one in float64 counts twice, as a vector holds half as many."""
        return self.flops + self.double_flops


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


def count(op: Op) -> Counts:
    """What one run must do. Arrays that a group makes and uses up do not count.

    A loop of unknown length counts as one step, and a branch as its cheapest side.
    """
    if op.name in NO_WORK or op.name == "reshape":
        return Counts()
    if op.name == "call":
        return total(map(count, op.callee.body.ops))
    if op.name == "kernel" or not op.regions:
        members = op.regions[0].ops if op.regions else [op]
        nbytes = sum(visited_bytes([*op.inputs(), *op.results], members).values())
        return total(map(_arithmetic, members))._replace(bytes=nbytes)
    regions = [total(map(count, region.ops)) for region in op.regions]
    inner = min(regions) if op.name == "switch" else total(regions)
    times = repetitions(op, unknown=1)
    boundary = sum(value.type.nbytes for value in {*op.inputs(), *op.results})
    visited = boundary if op.name == "lanes" else times * inner.bytes
    is_in_cache = op.name in ("tiles", "lanes")
    return Counts(
        min(boundary, visited) if is_in_cache else visited, *(times * n for n in inner[1:])
    )


def visited_bytes(values: Sequence[Value], members: Sequence[Op]) -> dict[Value, int]:
    """An array that is only indexed, or updated in place, counts for the part that is visited."""
    last = members[-1]
    working = [op for op in members if op.name not in VIEWS or op is last]
    most = max((math.prod(domain(op)[0]) for op in working if op.results or op.operands), default=0)
    most = math.prod(visited_shape(last)) if updates_in_place(last) else most
    if last.name in ("lapack", "tape_write"):
        most = max(value.type.size for value in last.operands)
    stored = (value for value in values if not is_tiny(value.shape))
    return {value: min(value.type.size, most) * value.dtype.itemsize for value in stored}


def _arithmetic(op: Op) -> Counts:
    number = flops(op)
    is_double = any(value.dtype == F64 for value in op.operands)
    return Counts(0, number, number * is_double, number * (op.name in _TRANSCENDENTAL))


def flops(op: Op) -> int:
    """Of an op without regions."""
    if not any(operand.dtype in FLOATS for operand in op.operands):
        return 0
    if OPS[op.name].elementwise and op.name not in _NO_ARITHMETIC:
        return op.result.type.size * (2 if op.name == "fma" else 1)
    match op.name:
        case "reduce" | "arg_reduce" | "cumulative" | "dot_general":
            return math.prod(domain(op)[0]) * (2 if op.name == "dot_general" else 1)
        case "fourier":  # The customary 5 n log2(n), for n complex numbers.
            return round(2.5 * op.result.type.size * math.log2(op.attributes["length"]))
        case name if name in LINEAR_ALGEBRA:
            return _routine_flops(op)
        case "lapack":
            is_complex = op.attributes["routine"][0] in "cz"
            return round(_lapack_flops(op) * (4 if is_complex else 1))
    return op.operands[1].type.size if op.attributes.get("combine", "set") != "set" else 0


def _routine_flops(op: Op) -> int:
    parts = 2 if op.attributes.get("in_pairs") else 1
    rows, columns = op.operands[-1].shape[-2], op.operands[-1].shape[-1] // parts
    if op.name == "triangular_solve":
        return parts**2 * rows**2 * columns
    short, long = sorted((rows, columns))
    # In halves of an LU's. Multiplying out Q takes as many again as finding its reflectors.
    halves = {"cholesky": 1, "lu": 2, "packed_qr": 4, "qr": 8}[op.name]
    return parts**2 * halves * short**2 * (3 * long - short) // 6


def _lapack_flops(op: Op) -> float:
    """The leading terms, as in Golub and Van Loan. Those of iterative routines are typical ones."""
    scalars = [(x.dtype, constant_of(x)) for x in op.operands if not x.shape]
    sizes = [int(x) for dtype, x in scalars if dtype == I32 and x is not None]
    options = "".join(chr(int(x)) for dtype, x in scalars if dtype == CHARACTER and x is not None)
    first, second = (*sizes, 0, 0)[:2]
    long, short = max(first, second), min(first, second)
    has_vectors = bool(set(options) & set("VAS"))
    match op.attributes["routine"][1:]:
        case "potrf":
            return first**3 / 3
        case "getrf":
            return short**2 * (long - short / 3)
        case "geqrf" | "geqp3":
            return 2 * short**2 * (long - short / 3)
        case "orgqr" | "ungqr":
            k = sizes[2]
            return 4 * first * second * k - 2 * (first + second) * k**2 + 4 * k**3 / 3
        case "trsv":
            return first**2
        case "trsm":
            return first * second * (second if options[0] == "R" else first)
        case "sytrd" | "hetrd":
            return 4 * first**3 / 3
        case "syevd" | "heevd":
            return (14 if has_vectors else 4) * first**3 / 3
        case "gehrd":
            return 10 * first**3 / 3
        case "geev" | "gees":
            return (25 if has_vectors else 10) * first**3
        case "gesdd" | "gesvd" if has_vectors:
            return short**2 * (6 * long + 20 * short)
        case "gesdd" | "gesvd":
            return 4 * short**2 * (long - short / 3)
    return 0
