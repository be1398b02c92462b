"""Which part of each array an op touches, for a given part of its loops."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from functools import cached_property

from lamina.backend.analysis.affine import Affine, Axis, Index, flatten
from lamina.backend.analysis.extents import estimate, most, typical_shape, typical_type
from lamina.backend.kernels.elements import dense_strides
from lamina.backend.kernels.kernel import Kernel, colliding_axes, describe
from lamina.backend.kernels.sizes import FEWEST_TILES, is_short, is_tiny
from lamina.backend.kernels.work import SHORTLIST_COST, work
from lamina.backend.rounding import power_below
from lamina.backend.targets.model import Model
from lamina_dialects.indexing import Following
from lamina_dialects.ir import Op, Value
from lamina_dialects.types import BF16, F16, Shape

MOST_SHORTLISTED = 1 << 19  # Results of a top-k, for each of which each thread keeps a few more.


@dataclass(frozen=True)
class Footprint:
    """Of a kernel, a `lanes` or a `top_k`. Its loops are known by their numbers."""

    lengths: Shape
    splittable: list[int]
    reduced: list[int]
    reads: list[tuple[Value, Following]]
    writes: dict[Value, Following]
    is_matmul: bool
    work: int
    lanes: int = 1  # Along its first loop, if it is a `lanes` op.
    reach: int = sys.maxsize  # The most elements that it touches in one array.
    most_partials: int | None = None  # Of a scatter's whole array.
    # For each loop of a matmul, the rows (or columns, or depth) that inner loops add to a step.
    inner_rows: Shape = ()
    updated_strides: Shape = ()  # For each loop of an update, the elements that a step moves.

    @cached_property
    def extents(self) -> Shape:
        """The typical `lengths`."""
        return typical_shape(self.lengths)

    @property
    def is_dot(self) -> bool:
        return bool(self.inner_rows)

    @property
    def touched(self) -> list[tuple[Value, Following]]:
        return [*self.reads, *self.writes.items()]


def footprint(op: Op, model: Model) -> Footprint:
    """A loop is `splittable` into tiles if that is both possible and cheap."""
    if op.name != "kernel":
        return _of_lanes(op) if op.name == "lanes" else _of_top_k(op)
    kernel = describe(op.regions[0])
    outer = dict(zip(op.regions[0].results, op.results, strict=True))
    stores = kernel.stores + kernel.epilogue
    writes = {outer[store.array]: _following(store.array, store.index) for store in stores}
    loads = kernel.loads + kernel.margin_loads
    reads = [(load.array, _following(load.array, load.index)) for load in loads]
    reads += [(kernel.segment.offsets, (None,))] if kernel.segment else []
    parallel = [axis.extent for axis in kernel.parallel]
    reduced = colliding_axes(kernel) if kernel.scatter else kernel.reduced
    return Footprint(
        lengths=tuple(axis.extent for axis in kernel.axes),
        splittable=[axis.number for axis in kernel.axes if _is_splittable(kernel, axis, model)],
        reduced=[axis.number for axis in reduced],
        reads=reads,
        writes=writes,
        is_matmul=kernel.is_dot and len(parallel) > 1 and min(_factor_reuse(kernel)) > 1,
        work=work(op),
        inner_rows=_inner_rows(kernel) if kernel.is_dot else (),
        reach=kernel.size,
        most_partials=_most_partials(kernel, model),
        updated_strides=_updated_strides(kernel),
    )


def _updated_strides(kernel: Kernel) -> Shape:
    if kernel.updated is None or kernel.scatter is not None:
        return ()
    offset = flatten(kernel.stores[0].index, dense_strides(kernel.updated.shape))
    return tuple(abs(estimate(offset.factor(axis))) for axis in kernel.axes)


def _most_partials(kernel: Kernel, model: Model) -> int | None:
    if kernel.updated is None or kernel.scatter is None:
        return None
    # Updates committed one by one are expensive, so fewer of them repay the clearing of a copy.
    last = kernel.stores[0].index[-1].parts
    in_rows = any(isinstance(term, Axis) and not is_short(term.extent) for term, _ in last)
    fewest = model.reload if in_rows else max(model.reload // 4, 1)
    repaid = kernel.size // (fewest * typical_type(kernel.updated).size)
    return power_below(max(repaid + (repaid == 1 and not in_rows), 1))  # Two halve the time.


def _inner_rows(kernel: Kernel) -> Shape:
    roles = [
        [axis in kernel.reduced, *(bool(axis.axes & x.axes) for x in kernel.reductions[0].terms)]
        for axis in kernel.axes
    ]
    return tuple(
        math.prod(
            estimate(axis.extent)
            for axis in kernel.axes[number + 1 :]
            if roles[axis.number] == role
        )
        for number, role in enumerate(roles)
    )


def _factor_reuse(kernel: Kernel) -> list[int]:
    return [
        math.prod(estimate(axis.extent) for axis in kernel.parallel if not axis.axes & factor.axes)
        for factor in kernel.reductions[0].terms
    ]


def _is_splittable(kernel: Kernel, axis: Axis, model: Model) -> bool:
    if kernel.scatter is not None:
        target = kernel.stores[0].array
        is_small = _most_partials(kernel, model) != 1
        commutes = kernel.scatter != "set" and target.dtype not in (F16, BF16)
        if axis in colliding_axes(kernel):
            return is_small and commutes
        is_along_rows = kernel.stores[0].index[-1] == Affine.of(axis)
        # Tasks with less than a run each would fight over cache lines.
        splits_short_rows = is_along_rows and estimate(axis.extent) < 2 * model.run
        return not is_tiny(target.shape) and not splits_short_rows
    if axis not in kernel.reduced:
        return True
    # Each task keeps a float64 copy of the result.
    is_small = (
        8 * math.prod(estimate(other.extent) for other in kernel.parallel) <= model.tile_bytes
    )
    is_long = (
        math.prod(estimate(other.extent) for other in kernel.reduced) >= FEWEST_TILES * model.reuse
    )
    return is_small and is_long and not kernel.running


def _following(array: Value, index: Index) -> Following:
    following: list[int | None] = []
    for position, extent in zip(index, array.shape, strict=True):
        match position:
            case (0, [(Axis() as axis, 1)]) if axis.extent == extent and type(axis) is Axis:
                following.append(axis.number)
            case _:
                following.append(None)
    return tuple(following)


def _of_lanes(op: Op) -> Footprint:
    following = op.indexing.following
    reads = list(zip(op.operands, following, strict=False))
    reads += [(value, (None,) * value.type.rank) for value in op.regions[0].captures()]
    writes = dict(zip(op.results, following[len(op.operands) :], strict=True))
    extents, lanes = (op.attributes["count"],), op.annotations.width
    return Footprint(extents, [0], [], reads, writes, False, work(op), lanes)


def _of_top_k(op: Op) -> Footprint:
    """It has a loop for each axis of its operand, and reduces along the last."""
    (x,) = op.operands
    *rows, last = axes = tuple(range(x.type.rank))
    writes: dict[Value, Following] = dict.fromkeys(op.results, (*rows, None))
    is_long = estimate(x.shape[-1]) >= 2 * SHORTLIST_COST
    splits = is_long and most(op.results[0].type.size) <= MOST_SHORTLISTED
    splittable = [*axes] if splits else rows
    return Footprint(x.shape, splittable, [last], [(x, axes)], writes, False, work(op))
