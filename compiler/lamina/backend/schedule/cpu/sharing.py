"""Chooses how threads share what tiles leave to one: a large merge, and a scatter of rows."""

from __future__ import annotations

import math

from lamina.backend.analysis.affine import Affine
from lamina.backend.analysis.extents import estimate
from lamina.backend.kernels.kernel import owned_axis
from lamina.backend.kernels.sizes import FEWEST_TILES, VECTOR
from lamina.backend.rounding import blocks_in, round_up
from lamina.backend.schedule.cpu.kernels import loop_steps
from lamina.backend.schedule.instances import Extent, Instance
from lamina.backend.schedule.legality import all_of
from lamina.backend.schedule.nests import serial_nest
from lamina_dialects.lengths import is_static
from lamina_dialects.schedules import Bound, Own, Pack, Split, Steps

MOST_CHUNKS = 256
FEWEST_LINES = 4  # Of a row that has an owner. With fewer, reading every index eats the gain.


def in_chunks(merging: Instance[Extent], parts: int, wide: bool) -> Split | None:
    """For parts that together are more than one core's nearest cache holds."""
    kernel, model = merging.kernel, merging.model
    shape = tuple(axis.extent for axis in kernel.parallel)
    if not is_static(parts, *shape) or kernel.segment or merging.setting.width > 1:
        return None
    size, row = math.prod(shape), math.prod(shape[1:])
    if not shape or 8 * size * parts < 2 * model.l1_bytes:
        return None
    rows = blocks_in(max(FEWEST_TILES * model.run, size // MOST_CHUNKS), row)
    rows = round_up(rows, VECTOR if row < model.run else 1)
    if 2 * rows > shape[0]:
        return None
    (along,), first = kernel.reduced, kernel.parallel[0]
    tile = {
        first: Extent(longest=rows, multiple=math.gcd(rows, first.extent), symbol="chunk"),
        along: Extent(longest=parts, multiple=1, symbol="parts"),
    }
    bounds = (Bound(axis.number, x.symbol, x.longest, x.multiple) for axis, x in tile.items())
    return Split(parts, (*bounds, *loop_steps(Instance(kernel, merging.setting, tile))), wide, rows)


def owners(instance: Instance[Extent], steps: Steps, work: int) -> Steps:
    """For a large scatter of rows. Each thread reads every index, which is little beside a row."""
    kernel, model, axis = instance.kernel, instance.model, owned_axis(instance.kernel)
    if axis is None or instance.setting.width > 1 or work < FEWEST_TILES * model.task_work:
        return ()
    (update,), last = kernel.stores, kernel.axes[-1]
    if update.index[-1] != Affine.of(last) or update.index[axis].axes & last.axes:
        return ()
    # An owner picks its rows one at a time, so only the loop along a row may have vectors.
    *outer, inner = serial_nest(instance, steps)[0]
    is_plain = all(loop.width == loop.copies == 1 and not loop.collapsed for loop in outer)
    if inner.axis is not last or inner.collapsed or not is_plain or all_of(steps, Pack):
        return ()
    row_bytes = estimate(last.extent) * update.array.dtype.itemsize
    most = min(work // model.task_work, estimate(update.array.shape[axis]))
    return (Own(most),) if row_bytes >= FEWEST_LINES * model.line_bytes and most > 1 else ()
