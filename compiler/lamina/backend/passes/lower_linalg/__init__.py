"""The `lower-linalg` pass: factorisations and solves become plain ops, or calls to LAPACK.

On a CPU, a large Cholesky, LU or QR factorisation, or triangular solve, stays. It is then on
one matrix, and is emitted whole.

Before:
    %l = "lamina.cholesky"(%a) : (tensor<100x3x3xf32>) -> tensor<100x3x3xf32>
After:
    %l = "laminax.lanes"(%a) ({ square roots, products and differences on one 3 x 3 matrix })

It follows `simplify`, which by then has merged repeated factorisations and hoisted them whole.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lamina.backend.analysis.extents import least, lesser, most, points
from lamina.backend.kernels.sizes import is_tiny
from lamina.backend.passes.lower_linalg import (
    blocked,
    elimination,
    implicit_qr,
    jacobi,
    lapack,
)
from lamina.backend.passes.lower_linalg.matrix import Matrix, each, where
from lamina.backend.passes.simplify import simplify
from lamina.backend.targets.target import GpuTarget, Target
from lamina_dialects.builder import Builder, rewrite
from lamina_dialects.ir import Function, Op, Value
from lamina_dialects.lengths import is_static
from lamina_dialects.types import I32, I64

# Generated code beats LAPACK on such matrices, and a batch of so many repays compiling it.
MANY_SPECTRA, LARGEST_OF_MANY = 64, 32
# Such matrices would leave a routine's vectors mostly empty, and `elimination` takes few steps.
THIN = 4  # Rows or columns, in a QR.
SHORT_ROW_BYTES = 16  # In an LU.


def lower_linalg(function: Function, target: Target) -> None:
    """Lower each op by the method that suits the size of its matrix and the target."""
    if rewrite(function.body, functools.partial(_lower, target, function.body.use_counts())):
        simplify(function, target)


def _direct(target: Target, a: Matrix) -> Any:
    """The module that factors a matrix that has no routine. All three have the same functions."""
    if not is_static(*a.shape):
        return lapack
    return blocked if isinstance(target, GpuTarget) and not elimination.suits(a) else elimination


def _iterative(target: Target, a: Matrix) -> Any:
    if not is_static(*a.shape):
        return lapack
    if not is_tiny(a.shape) and min(a.shape) > target.largest_own_spectrum:
        return lapack
    # Jacobi does more work, but each step is wide, where the QR algorithm chases one scalar.
    is_wide = isinstance(target, GpuTarget) or min(a.shape) <= jacobi.LARGEST
    return jacobi if is_wide else implicit_qr


def _has_routine(target: Target, a: Matrix) -> bool:
    """Whether `backend.routines` can take it."""
    if isinstance(target, GpuTarget) or not is_static(*a.shape):
        return False
    return not elimination.suits(a)


def _cholesky(target: Target, a: Matrix) -> Sequence[Matrix]:
    if _has_routine(target, a):
        return [a.op("cholesky")]
    factor = _direct(target, a).cholesky(a)
    is_valid = (factor.real > 0) & (factor.real < math.inf) | a.on_diagonal().op("not")
    return [where(a.in_lower_triangle(), where(is_valid.reduce("and"), factor, math.nan), 0)]


def _lu(target: Target, a: Matrix) -> Sequence[Matrix]:
    if _has_routine(target, a) and a.shape[1] * a.dtype.itemsize > SHORT_ROW_BYTES:
        return [Matrix(a.build, result) for result in a.build.op("lu", a.value)]
    return list(_direct(target, a).lu(a))


def _swap_rows(target: Target, pivots: Matrix, x: Matrix, *, reverse: bool) -> Sequence[Matrix]:
    pivots = pivots.reshape((*pivots.shape, 1))
    if isinstance(target, GpuTarget) or most(x.shape[0]) <= elimination.LARGEST:
        return [elimination.swap_rows(pivots, x, reverse=reverse)]
    # Only the rows' numbers are swapped, so that each row moves once.
    order = elimination.swap_rows(pivots, x.indices(0), reverse=reverse)
    return [x.op("gather", order.reshape(x.shape[:1]).astype(I64), axes=(0,))]


def _triangular_solve(
    target: Target, a: Matrix, b: Matrix, *, keeps_zeros: bool, **options: bool
) -> Sequence[Matrix]:
    if _has_routine(target, a):
        x = a.op("triangular_solve", b, keeps_zeros=False, **options)
    else:
        x = _direct(target, a).triangular_solve(a, b, **options)
    return [where(b.equals(0).reduce("and", 0), 0, x) if keeps_zeros else x]


def _on_unit_columns(name: str, a: Matrix, **attributes: Any) -> Sequence[Matrix]:
    """An op's results for columns that are scaled to about 1, and then their units."""
    units = elimination.column_units(a)
    results = a.build.op(name, (a * (1 / units)).value, **attributes)
    return *(Matrix(a.build, result) for result in results), units


def _qr(target: Target, a: Matrix, *, full: bool, has_basis: bool) -> Sequence[Matrix]:
    if not _has_routine(target, a):
        factors = _direct(target, a).qr(a, full=full)
    elif min(a.shape) <= THIN:
        factors = (elimination.tall_qr if a.shape[0] > THIN else elimination.qr)(a, full=full)
    elif has_basis:
        basis, triangle, units = _on_unit_columns("qr", a, full=full)
        factors = basis, triangle * units
    else:
        inner = a.shape[0] if full else min(a.shape)
        packed = _packed_qr(target, a)[0][:inner, :]
        unused = Matrix(a.build, a.build("empty", shape=(a.shape[0], inner), dtype=a.dtype))
        factors = unused, where(packed.indices(0) > packed.indices(1), 0, packed)
    return [where(_is_finite(a), factor, math.nan) for factor in factors]


def _packed_qr(target: Target, a: Matrix) -> Sequence[Matrix]:
    # A narrow matrix takes few steps, each along whole columns, so wastes little under masks.
    is_narrow = is_static(*a.shape) and (
        a.shape[1] <= elimination.LARGEST and math.prod(a.shape) <= 8 * elimination.LARGEST**2
    )
    if _has_routine(target, a) and not is_narrow and a.shape[1] > THIN:
        packed, taus, units = _on_unit_columns("packed_qr", a)
        return where(a.indices(0) > a.indices(1), packed, packed * units), taus
    return list((elimination if is_narrow else _direct(target, a)).packed_qr(a))


def _lapack_eigh(a: Matrix, *, upper: bool) -> Sequence[Matrix]:
    is_read = a.in_lower_triangle().T if upper else a.in_lower_triangle()
    return _iterated(lapack.eigh_as_given, where(is_read, a, 0), upper=upper)


def _eigh(target: Target, a: Matrix, *, vectors: bool) -> Sequence[Matrix]:
    method = _iterative(target, a).eigh
    return _iterated(method, where(a.in_lower_triangle(), a, 0), vectors=vectors)


def _svd(target: Target, a: Matrix, **options: bool) -> Sequence[Matrix]:
    return _iterated(_iterative(target, a).svd, a, **options)


def _iterated(
    method: Callable[..., tuple[Matrix, Sequence[Matrix]]], a: Matrix, **options: bool
) -> Sequence[Matrix]:
    """An iteration might never end on a matrix that is not finite, so is not given one."""
    is_finite = _is_finite(a)
    converged, factors = method(where(is_finite, a, 0), **options)
    return [where(is_finite & converged, factor, math.nan) for factor in factors]


def _is_finite(a: Matrix) -> Matrix:
    return functools.reduce(Matrix.__and__, [abs(x) < math.inf for x in a.parts]).reduce("and")


_BY_TARGET: dict[str, Callable[..., Sequence[Matrix]]] = {
    "cholesky": _cholesky,
    "lu": _lu,
    "swap_rows": _swap_rows,
    "triangular_solve": _triangular_solve,
    "packed_qr": _packed_qr,
    "eigh": _eigh,
    "svd": _svd,
}
_FOR_ONE_MATRIX: dict[str, Callable[..., Sequence[Matrix]]] = {
    "eig": functools.partial(_iterated, lapack.eig),
    "pivoted_qr": lapack.pivoted_qr,
    "hessenberg": lapack.hessenberg,
    "tridiagonal": lapack.tridiagonal,
    "schur": functools.partial(_iterated, lapack.schur),
    "two_sided_eig": functools.partial(_iterated, lapack.eig, vectors=True, left=True),
    "lapack_eigh": _lapack_eigh,
    "lapack_svd": functools.partial(_iterated, lapack.svd_as_given),
}


def _lower(target: Target, uses: Counter[Value], build: Builder, op: Op) -> Sequence[Value] | None:
    method = _FOR_ONE_MATRIX.get(op.name)
    if op.name in ("eigh", "svd") and points(op.operands[0].shape[:-2]) >= MANY_SPECTRA:
        largest = max(target.largest_own_spectrum, LARGEST_OF_MANY)
        target = replace(target, largest_own_spectrum=largest)
    if op.name in _BY_TARGET:
        method = functools.partial(_BY_TARGET[op.name], target)
    if op.name == "qr":
        method = functools.partial(_qr, target, has_basis=op.results[0] in uses)
    if method is None:
        return None
    if any(0 in operand.shape for operand in op.operands):
        return [_of_nothing(build, op, result) for result in op.results]
    batch = op.operands[-1].shape[:-2]
    count, rank = math.prod(batch), len(batch)
    lanes = () if count == 1 else (count,)

    def for_one(*operands: Matrix) -> Sequence[Matrix]:
        results = method(*operands, **op.attributes)
        return [x.reshape(old.shape[rank:]) for x, old in zip(results, op.results, strict=True)]

    def for_all(build: Builder) -> list[Value]:
        operands = [Matrix(build, x).reshape((*lanes, *x.shape[rank:])) for x in op.operands]
        results = each(for_one, *operands) if lanes else for_one(*operands)
        return [x.reshape(old.shape).value for x, old in zip(results, op.results, strict=True)]

    sides = [n for x in op.operands for n in x.shape[rank:] if least(n) == 0]
    if not sides:
        return for_all(build)
    # LAPACK refuses a matrix that turns out to be empty.
    shortest = build.constant(functools.reduce(lesser, sides), I64)
    nothing = build.region([], lambda b: [_of_nothing(b, op, result) for result in op.results])
    is_filled = build("gt", shortest, build.constant(0, I64))
    return build.op("switch", is_filled, regions=[nothing, build.region([], for_all)])


def _of_nothing(build: Builder, op: Op, result: Value) -> Value:
    """With an empty operand, a result is empty, or rows that nothing swapped, or a full basis."""
    shape = result.shape
    if 0 in shape or len(shape) < op.operands[-1].type.rank:
        return build("empty", shape=shape, dtype=result.dtype)
    if op.name == "swap_rows":
        return op.operands[1]
    rows, columns = (
        build("iota", shape=shape, dtype=I32, axis=len(shape) - back) for back in (2, 1)
    )
    return build("convert", build("eq", rows, columns), dtype=result.dtype)
