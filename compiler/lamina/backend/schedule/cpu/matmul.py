"""Chooses the roles of a matmul's loops, and its micro-kernel, by the fewest estimated cycles.

The candidates are each way to pick the left factor and the columns, with each shape of micro-kernel
that fills the registers. The estimate adds the multiplying to the packing of the right factor and
the storing of the result, so it weighs a transposed factor against a transposed result.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from lamina.backend.analysis.extents import estimate, typical_type
from lamina.backend.kernels.sizes import SHORT_AXIS
from lamina.backend.rounding import blocks_in, even_block, lanes_for, round_up
from lamina.backend.schedule.budgets import LONGEST_RUN, SOLVED_ROWS, TRANSPOSED_ROWS
from lamina.backend.schedule.cpu.cache_blocking import (
    FEW_ROWS,
    blocking_steps,
    is_streamed,
    packs_left,
    prepacking,
)
from lamina.backend.schedule.instances import Access, Extent, Instance
from lamina.backend.schedule.legality import all_of
from lamina.backend.schedule.matmuls import Roles, even_run, factor_loads
from lamina.backend.schedule.nests import (
    Loop,
    collapsed_loops,
    extent_of,
    numbers_of,
    partition,
    steps_of,
    whole_length,
)
from lamina.backend.targets.target import Target
from lamina_dialects.ir import Op
from lamina_dialects.schedules import Collapse, Matmul, MicroKernel, Steps
from lamina_dialects.types import FLOATS, DType

# Vectors across, and rows. Eight sums keep two FMA units, each four cycles deep, busy.
SMALL_SHAPES = [(2, 4), (1, 8)]
SHAPES_BY_REGISTERS = {
    16: [(2, 6), (3, 4), (1, 8)],
    32: [(4, 6), (3, 8), (5, 5), (6, 4), (8, 2), (2, 8), (1, 8)],
}
WORTH_A_ROUTINE = 1.1  # The speed-up for which a module gets one more.

MicroKernels = dict[tuple[DType, DType], list[MicroKernel]]
"""Those that a module has so far, by the types of the left factor and of the sums."""


def matmul_steps(instance: Instance[Extent], made: MicroKernels) -> Steps:
    """None at all, unless the kernel is a matmul in which both factors are reused."""
    if not factor_loads(instance) or _has_batch_in_lanes(instance):
        return ()
    # A matmul that would not fill a task is not worth the time to compile a larger micro-kernel.
    loops, is_small = collapsed_loops(instance), instance.kernel.size <= instance.model.task_work
    candidates = _candidates(instance, loops, is_small)
    if not (best := min(candidates, key=lambda pair: _cycles(*pair), default=None)):
        return ()
    # Prefer a micro-kernel that the module has already. That changes no bit of the result.
    (roles, micro), cycles = best, functools.partial(_multiplying, best[0])
    others = made.setdefault((roles.left.load.dtype, roles.dtype), [])
    alike = [x for x in others if replace(x, height=micro.height, across=micro.across) == micro]
    alike = [x for x in alike if prepacking(roles, x) == prepacking(roles, micro)]
    shared = min(alike, key=cycles, default=micro)
    if cycles(shared) <= cycles(micro) * WORTH_A_ROUTINE ** (6 if is_small else 1):
        micro = shared
    others += [micro] * (micro not in others)
    return *all_of(steps_of(loops), Collapse), roles.step, micro, *blocking_steps(roles, micro)


def _has_batch_in_lanes(instance: Instance[Extent]) -> bool:
    """Whether both factors are dense along one long axis of the batch, which vectors then take."""
    factors = [instance.access(load) for load in factor_loads(instance)]
    return any(
        instance.spans[axis].longest > LONGEST_RUN and all(x.stride(axis) == 1 for x in factors)
        for axis in instance.kernel.parallel
    )


def solve_steps(op: Op, target: Target, made: MicroKernels) -> Steps:
    """The micro-kernel of a solve or factorisation: the best that it fills, or one as large."""
    dtype, count = op.results[0].dtype, estimate(op.results[0].shape[1])
    if count == 1:
        return ()
    width = lanes_for(count, target.vector_bytes // dtype.itemsize)
    shapes = [x for x in SHAPES_BY_REGISTERS[target.vector_registers] if SOLVED_ROWS % x[1] == 0]
    across, height = next(shape for shape in shapes if shape[0] <= blocks_in(count, width))
    others = made.setdefault((dtype, dtype), [])
    for x in others:
        is_as_large = x.across <= across and x.across * x.height >= across * height
        if is_as_large and (x.width, x.dots, x.group) == (width, False, 1):
            return (x,)
    others.append(MicroKernel(height, across, width))
    return (others[-1],)


def _candidates(
    instance: Instance[Extent], loops: list[Loop[Extent]], is_small: bool
) -> Iterator[tuple[Roles[Extent], MicroKernel]]:
    registers = instance.target.vector_registers
    shapes = SMALL_SHAPES if is_small else SHAPES_BY_REGISTERS[registers]
    for step in _assignments(instance, loops):
        roles = Roles(instance, loops, step)
        widest = instance.target.vector_bytes // roles.dtype.itemsize
        rows, width = extent_of(roles.rows), lanes_for(roles.columns.span.longest, widest)
        fitting = [MicroKernel(even_block(rows, high, 1), across, width) for across, high in shapes]
        best = min(fitting, key=functools.partial(_rank, roles))
        has_rows = rows > SHORT_AXIS or is_streamed(roles, best) or prepacking(roles, best)
        is_thin = not (has_rows and _fills_vectors(roles))
        if not is_thin:
            yield roles, best
        if roles.instruction and not is_small and not is_thin:
            grouped = (replace(x, width=widest, group=roles.instruction.group) for x in fitting)
            yield roles, min(grouped, key=functools.partial(_rank, roles))
        if not is_small and _suits_dots(roles, widest, is_thin=is_thin):
            yield roles, MicroKernel(registers // 8, min(widest, 4), widest, dots=True)


def _fills_vectors(roles: Roles[Extent]) -> bool:
    """Plain loops take a few columns faster than a vector that is mostly empty."""
    is_dense = roles.result[roles.columns.axis] == 1
    return roles.columns.span.longest > (LONGEST_RUN // 2 if is_dense else SHORT_AXIS)


def _suits_dots(roles: Roles[Extent], width: int, *, is_thin: bool) -> bool:
    """Plain loops suit a thin matmul that is shallow, or whose large factor would be copied."""
    inner, left, right = roles.depth[-1], roles.left.strides, roles.right.strides
    rows, columns = extent_of(roles.rows), roles.columns.span.longest
    can_pack = right[roles.columns.axis] == 1 and (not is_thin or rows > SHORT_AXIS)
    if left[inner.axis] != 1 or not (right[inner.axis] == 1 or can_pack):
        return False
    if not is_thin:
        return inner.span.longest >= width
    return inner.span.longest >= 6 * width and min(rows, columns) > 2 and max(rows, columns) > width


def _rank(roles: Roles[Extent], micro: MicroKernel) -> tuple[bool, float]:
    """Among shapes. One that fits the panels of weights lets an artefact hold nothing else."""
    span, run = roles.columns.span, roles.instance.model.run
    # Many threads cut a wide matmul down to single runs. Few do not, and that counts more.
    is_cut = span.grid == run < span.longest and estimate(whole_length(roles.columns)) >= 8 * run
    waste = round_up(run, micro.columns) / run - 1 if is_cut else 0
    return not prepacking(roles, micro), _multiplying(roles, micro) * (1 + waste / 4)


def _assignments(instance: Instance[Extent], loops: list[Loop[Extent]]) -> Iterator[Matmul]:
    parallel, reducing = partition(loops, instance.kernel.reduced)
    factors = [instance.access(load) for load in factor_loads(instance)]
    result = instance.access(instance.kernel.epilogue[0])
    for side, (left, right) in enumerate((factors, factors[::-1])):
        # The right factor is read in the order of its memory. Weights can have that of the left's.
        backwards = numbers_of(loop for loop in reducing if estimate(right.stride(loop.axis)) < 0)
        leaders = [left] * (right.site.array in instance.setting.weights) + [right]
        orders = dict.fromkeys(numbers_of(_outermost_first(reducing, x)) for x in leaders)
        rows = [loop for loop in parallel if not right.axes & loop.axis.axes]
        is_transposed = any(result.stride(loop.axis) == 1 for loop in rows)
        rows = _outermost_first(rows, result if is_transposed else left)
        if not is_transposed:
            rows.sort(key=lambda loop: loop.span.is_fixed)  # Only a block's first loop may vary.
        for columns in parallel:
            is_shared = not left.axes & columns.axis.axes
            if is_shared and columns not in rows and columns.span.longest > 1:
                for depth in orders:
                    yield Matmul(side, numbers_of(rows), columns.axis.number, depth, backwards)


def _outermost_first(loops: list[Loop[Extent]], moves: Access) -> list[Loop[Extent]]:
    return sorted(loops, key=lambda loop: (loop.span.longest > 1, -moves.distance(loop.axis)))


def _cycles(roles: Roles[Extent], micro: MicroKernel) -> float:
    each = _multiplying(roles, micro) + _packing(roles, micro) + _storing(roles, micro.width)
    return extent_of(roles.batch) * (each + _packing_left(roles, micro))


def _multiplying(roles: Roles[Extent], micro: MicroKernel) -> float:
    """A step takes as long as its FMAs, its loads or its latency, whichever is longest."""
    model, last = roles.instance.model, roles.depth[-1]
    sums, depth = micro.across * micro.height, roles.depth_steps(roles.depth, micro)
    loads = (micro.across + micro.height) * (model.unaligned_load if micro.dots else model.load)
    each = max(_arithmetic(roles, micro), loads, model.fma_latency, _waiting(roles, micro))
    each += model.loop_step + micro.across * model.exposed_load
    steps, ending = depth, model.call + sums * model.store
    if micro.dots:  # Each sum's lanes take two rounds of two shuffles and an addition.
        runs = depth // last.span.longest
        steps = runs * blocks_in(last.span.longest, micro.width)
        ending = runs * (model.call + sums * 6 * model.op)
    count = blocks_in(extent_of(roles.rows), micro.height)
    return count * blocks_in(roles.columns.span.longest, micro.columns) * (steps * each + ending)


def _waiting(roles: Roles[Extent], micro: MicroKernel) -> float:
    """For each step's line of a transposed left factor, which no prefetcher foresees."""
    model, (left, strides) = roles.instance.model, roles.left
    step_bytes = abs(estimate(strides[roles.depth[-1].axis])) * left.dtype.itemsize
    nbytes = typical_type(left.array).nbytes
    if step_bytes < model.far_bytes or nbytes <= model.l2_bytes or packs_left(roles, micro):
        return 0
    # From main memory, the first pass over a block has only a few of them in flight.
    passes = blocks_in(roles.columns.span.longest, micro.columns)
    return max(model.memory_line, (2 * nbytes > model.l3_bytes) * model.memory_latency / 4 / passes)


def _arithmetic(roles: Roles[Extent], micro: MicroKernel) -> float:
    """The cycles of one step's products, with those that widen a factor as it is loaded."""
    model, sums = roles.instance.model, micro.across * micro.height
    if micro.group > 1 and roles.instruction:
        return sums * roles.instruction.cycles
    widened = micro.height * (roles.left.load.dtype != roles.dtype and not packs_left(roles, micro))
    is_in_place = micro.dots or extent_of(roles.rows) <= FEW_ROWS
    widened += micro.across * (roles.right.load.dtype != roles.dtype and is_in_place)
    return (sums * (1 if roles.dtype in FLOATS else 1.5) + widened) * model.op


def _copying(roles: Roles[Extent], vectors: float, *, transposes: bool = False) -> float:
    """A vector is loaded and prefetched. Transposed, it is shuffled and stored in pieces."""
    model = roles.instance.model
    if transposes:
        return vectors * (2 * model.load + model.op + TRANSPOSED_ROWS * model.store)
    return vectors * (2 * model.load + model.store)


def _packing(roles: Roles[Extent], micro: MicroKernel) -> float:
    if prepacking(roles, micro):
        return 0
    model, width, strides = roles.instance.model, micro.width, roles.right.strides
    depth = roles.depth[-roles.depth_run(roles.depth, roles.right, micro) :]
    runs, group = extent_of(roles.depth) / extent_of(depth), micro.group
    sides = [
        (strides[roles.columns.axis], roles.columns.span.longest),
        (strides[depth[-1].axis], blocks_in(extent_of(depth), group)),
    ]
    (step, length), (other_step, lines) = sides[::-1] if micro.dots else sides
    if step == 1 and runs == group == 1 and extent_of(roles.rows) <= FEW_ROWS:
        return 0
    if step == 1:
        each = _copying(roles, lines * blocks_in(length, width) * group)
    elif other_step == 1:
        vectors = round_up(length, TRANSPOSED_ROWS) * blocks_in(lines, width)
        each = _copying(roles, vectors, transposes=True)
    else:
        each = model.l2_line * lines * round_up(length, width) * group
    return (model.call + each) * runs


def _packing_left(roles: Roles[Extent], micro: MicroKernel) -> float:
    if not packs_left(roles, micro):
        return 0
    model, strides, width = roles.instance.model, roles.left.strides, micro.width
    depth = extent_of(roles.depth[-roles.depth_run(roles.depth, roles.left, micro) :])
    rows = extent_of(roles.rows[-even_run(roles.rows, strides) :])
    if strides[roles.depth[-1].axis] == 1:
        each = _copying(roles, rows * blocks_in(depth, width * micro.group))
    elif strides[roles.rows[-1].axis] == 1:
        each = _copying(roles, depth * blocks_in(rows, width))
    else:
        each = model.l2_line * depth * round_up(rows, width)
    return (model.call + each) * extent_of(roles.rows) * extent_of(roles.depth) / (rows * depth)


def _storing(roles: Roles[Extent], width: int) -> float:
    rows, columns, last = extent_of(roles.rows), roles.columns.span.longest, roles.rows[-1]
    if roles.result[roles.columns.axis] == 1:
        return 0
    if roles.result[last.axis] != 1:
        return roles.instance.model.l2_line * rows * columns
    stored = columns * rows / last.span.longest * blocks_in(last.span.longest, width)
    return _copying(roles, rows * blocks_in(columns, width), transposes=True) + _copying(
        roles, stored
    )
