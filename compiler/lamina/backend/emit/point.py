"""Code for a kernel's terms at one point of its loops, or at a vector of neighbouring points."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lamina.backend.analysis.affine import (
    Affine,
    Axis,
    Index,
    Term,
    axes_of,
    bounds_tests,
    flatten,
    presumed,
    undecided,
)
from lamina.backend.analysis.ranges import Range
from lamina.backend.emit import elementwise
from lamina.backend.emit.frame import Frame
from lamina.backend.emit.gather import gather, gather_runs, is_permuted
from lamina.backend.emit.listed import Listed, guarded_load
from lamina.backend.emit.memory import advance, load, prefetch, store
from lamina.backend.emit.register import Reg, pack
from lamina.backend.emit.spans import Span
from lamina.backend.emit.storage import Memory, Registers
from lamina.backend.emit.strided import load_runs, load_strided, store_runs, store_strided
from lamina.backend.kernels.elements import dense_strides
from lamina.backend.kernels.sizes import is_tiny
from lamina.backend.kernels.terms import (
    Apply,
    Choose,
    Constant,
    Load,
    Position,
    Segment,
    shifts_row,
)
from lamina.backend.schedule.budgets import LONGEST_RUN
from lamina.backend.schedule.instances import Instance
from lamina.backend.schedule.legality import all_of, one_of, require
from lamina.backend.targets.target import GpuTarget
from lamina_dialects.ir import Value
from lamina_dialects.lengths import Length, is_static, typical
from lamina_dialects.schedules import Prefetch, Reload, Steps, Stream
from lamina_dialects.types import I32, I64, DType, Shape
from lamina_runtime.convention import DEVICE_ALIGNMENT

LONGEST_SELECT_CHAIN = 4  # Larger arrays in registers go through memory to be indexed.


class Coordinate(NamedTuple):
    """`base + offset` along an axis: copy number `copy` of the `copies` in the loop's body."""

    base: Reg
    offset: int = 0
    copy: int = 0
    copies: int = 1


class Address(NamedTuple):
    """`base + offset` elements, and `stride` more in each lane. `base` may be a vector."""

    base: Reg
    offset: int
    stride: int


@dataclass(eq=False)
class Reader:
    """What the points of one run of a kernel share."""

    frame: Frame
    start: Reg = field(init=False)  # The kernel's inputs do not change after this.
    prefetches: list[tuple[Value, Axis, int]] = field(default_factory=list)  # With steps ahead.
    stream: Stream | None = None
    reloads: bool = False
    is_written_out: bool = False  # Then vectors are packed from registers, and not loaded.
    segment_start: Reg | None = None  # Of the ragged segment that is being walked.
    decided: Mapping[Term, bool] = field(default_factory=dict)  # In this stretch of a loop.
    _spilled: dict[Value, Memory] = field(default_factory=dict)
    _flat: dict[tuple[Index, Shape], Affine] = field(default_factory=dict)
    _runs: dict[tuple[object, ...], list[Reg]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.start = self.frame.code.fresh(I64)

    @staticmethod
    def of(frame: Frame, instance: Instance[Span], steps: Steps) -> Reader:
        """One that obeys the steps that prefetch and reload."""
        reader, kernel = Reader(frame, stream=one_of(steps, Stream)), instance.kernel
        require(kernel.segment or not reader.stream, "the kernel has no segments", reader.stream)
        reader.reloads = Reload() in steps
        for step in all_of(steps, Prefetch):
            axes = [axis for axis in kernel.axes if axis.number == step.axis]
            require(axes, "the kernel has no such axis", step)
            reader.prefetches += [
                (instance.input(n, step), axes[0], step.ahead) for n in step.inputs
            ]
        return reader

    def memory(self, array: Value) -> Memory:
        if array not in self._spilled:
            with self.frame.code.back_at(self.start):
                self._spilled[array] = self.frame.memory(array)
        return self._spilled[array]

    def flatten(self, index: Index, strides: Shape) -> Affine:
        """Each copy of a body asks for the same ones."""
        if (known := self._flat.get((index, strides))) is None:
            known = self._flat[index, strides] = flatten(index, strides)
        return known

    def runs(self, read: Callable[..., list[Reg]], *arguments: object) -> list[Reg]:
        """Each point of an unrolled body asks for the same runs, which take many shuffles."""
        known = self._runs.get(arguments)
        if known is None or not all(run.scope.is_open for run in known):
            known = self._runs[arguments] = read(*arguments, self.start)
        return known

    def origin(self) -> Point:
        return Point(self, {}, {}, None, self.frame.width, self.frame.mask)


@dataclass(eq=False, slots=True)
class Point:
    reader: Reader
    coordinates: dict[Axis, Coordinate]
    bounds: dict[Axis, Range]  # Of each axis, over the active lanes.
    vector_axis: Axis | None
    width: int
    mask: Reg | None
    values: dict[Term, Reg] = field(default_factory=dict)
    # The first copy along each unrolled axis, which has the terms that lack that axis.
    twins: dict[Axis, Point] = field(default_factory=dict)

    def at(
        self,
        axis: Axis,
        coordinate: Coordinate,
        bounds: Range | None = None,
        width: int = 1,
        mask: Reg | None = None,
    ) -> Point:
        """This point, placed along one more axis, with a vector along it if `width` is above 1."""
        coordinates = {**self.coordinates, axis: coordinate}
        narrowed = self.bounds if bounds is None else {**self.bounds, axis: bounds}
        if width > 1:
            return Point(self.reader, coordinates, narrowed, axis, width, mask)
        return Point(self.reader, coordinates, narrowed, self.vector_axis, self.width, self.mask)

    def value(self, term: Term) -> Reg:
        value = self.values.get(term)
        if value is not None:
            return value
        for axis, twin in self.twins.items():
            if not term.axes & axis.axes:
                return twin.value(term)
        code = self.reader.frame.code
        outer, code.location = code.location, term.location or code.location
        if term in self.reader.decided:
            value = code.constant(self.reader.decided[term], term.dtype)
        elif isinstance(term, Apply):
            operands = [self.value(operand) for operand in term.operands]
            value = elementwise.apply(term.name, term.attributes, operands)
        elif isinstance(term, Load):
            value = self._load(term)
        elif isinstance(term, Constant):
            value = code.constant(term.number, term.dtype)
        elif isinstance(term, Position):
            value = self.number(term.index, term.dtype)
        else:
            assert isinstance(term, Choose), "a total is given to the point, not computed by it"
            margins = undecided(term.margins, self.bounds)
            if not margins:
                value = self.value(term.outside if margins is None else term.inside)
            else:
                is_inside = self._test(margins)
                value = is_inside.select(self.value(term.inside), self.value(term.outside))
        self.values[term], code.location = value, outer
        return value

    def active(self, condition: Reg | None) -> Reg | None:
        """The lanes of this point where `condition` holds. None stands for all."""
        if condition is None or self.mask is None:
            return self.mask if condition is None else condition
        return self.mask & condition

    # Indices

    def _split(self, index: Affine, dtype: DType = I64) -> tuple[int, list[Reg], int]:
        """An index's constant, its other addends from the outermost loop in, and its lane step."""
        constant, addends, step = index.constant, [], 0
        for term, factor in index.parts:
            if isinstance(term, Axis):
                base, offset, _, _ = self.coordinates[term]
                constant += factor * offset
                step = factor if term is self.vector_axis else step
            else:
                base = self.value(term)
            if base.constant is None:
                addends.append(base.resize(dtype) if factor == 1 else base.resize(dtype) * factor)
            else:
                constant += factor * base.constant
        addends.sort(key=lambda addend: (addend.width, addend.scope.depth))
        return constant, addends, step

    def number(self, index: Affine, dtype: DType) -> Reg:
        code = self.reader.frame.code
        constant, addends, step = self._split(index, dtype)
        if step == 0:
            return sum(addends, code.constant(constant, dtype))
        lanes = code.ramp(constant, step, self.width, dtype)
        return lanes + sum(addends, code.constant(0, dtype))

    def by_lane(self, memory: Memory, index: Index) -> tuple[Reg, int, Affine]:
        """The pointer and offset that all lanes share, and the elements that each adds to them."""
        flat = flatten(index, memory.strides)
        shared = [
            (term, factor)
            for term, factor in flat.parts
            if term is not self.vector_axis
            and (isinstance(term, Axis) or self.value(term).width == 1)
        ]
        own = tuple(part for part in flat.parts if part not in shared)
        constant, addends, _ = self._split(Affine(flat.constant, (*shared,)))
        pointer = memory.pointer
        for addend in addends:
            pointer = advance(pointer, addend, memory.dtype)
        return pointer, constant, Affine(0, own)

    def _test(self, margins: Sequence[Affine]) -> Reg:
        conditions = []
        for margin in margins:
            narrow = self.width > 1 and margin.fits(I32)
            number = self.number(margin, I32) if narrow else self._with_sign_of(margin)
            conditions.append(number >= 0)
        conditions.sort(key=lambda condition: (condition.width, condition.scope.depth))
        holds = conditions[0]
        for condition in conditions[1:]:
            holds &= condition
        return holds

    def _with_sign_of(self, margin: Affine) -> Reg:
        """Along a symbolic axis, what the lanes share is clamped so that they can be int32."""
        constant, addends, step = self._split(margin)
        is_symbolic = self.vector_axis and not is_static(self.vector_axis.extent)
        if not is_symbolic or step not in (-1, 1) or any(x.width > 1 for x in addends):
            return self.number(margin, I64)
        code = self.reader.frame.code
        shared = sum(addends, code.index(constant)).max(-self.width).min(self.width)
        return code.ramp(0, step, self.width, I32) + shared.resize(I32)

    def within(self, index: Index, shape: Shape) -> Reg | None:
        """Whether an index is inside an array, or None if it always is."""
        margins = bounds_tests(index, shape, self.bounds)
        return self._test(margins) if margins else None

    def address(self, memory: Memory, index: Index) -> Address:
        constant, addends, step = self._split(self.reader.flatten(index, memory.strides))
        pointer, stride = memory.pointer, step + memory.lane_stride
        while addends and addends[0].width == 1:
            pointer = advance(pointer, addends.pop(0), memory.dtype)
        if not addends:
            return Address(pointer, constant, stride)
        offsets = sum(addends[1:], addends[0])
        if stride != 0:
            offsets += pointer.code.ramp(0, stride, self.width, I64)
        first = advance(pointer, constant, memory.dtype)
        return Address(advance(first, offsets, memory.dtype), 0, 0)

    # Loads

    def current(self, array: Value, index: Index) -> Reg:
        """An element of an array that the kernel itself is changing."""
        base, offset, stride = self.address(self.reader.memory(array), index)
        pointer = advance(base, offset, array.dtype)
        return load_strided(pointer, array.dtype, self.width, _or_one(stride), self.mask, None)

    def _load(self, term: Load) -> Reg:
        held = self.reader.frame.held[term.array]
        if isinstance(held, Registers):
            flat = self.reader.flatten(term.index, dense_strides(term.array.shape))
            constant, addends, step = self._split(flat)
            is_known = not addends and is_static(constant, step)
            if is_known and (not step or self.reader.is_written_out):
                low, high = self.bounds[self.vector_axis] if step and self.vector_axis else (0, 0)
                places = (constant + step * lane for lane in range(high - low + 1))
                scalars = [held.elements[min(max(x, 0), len(held.elements) - 1)] for x in places]
                return (
                    pack(scalars + scalars[-1:] * (self.width - len(scalars)))
                    if step
                    else scalars[0]
                )
            if len(held.elements) <= LONGEST_SELECT_CHAIN and not term.axes & self._looping():
                position, chosen = self.number(flat, I64), held.elements[0]
                for number, element in enumerate(held.elements[1:], 1):
                    chosen = position.eq(number).select(element, chosen)
                return chosen
        memory, since = self.reader.memory(term.array), self.reader.start
        if self._straddles(term):
            return self._from_aligned_vectors(term, memory)
        base, offset, stride = self.address(memory, term.index)
        inside, dtype = self.within(term.index, term.array.shape), term.dtype
        if (lengths := presumed(term.index)) and not (
            has_elements := self.reader.frame.are_natural(lengths)
        ).constant:
            inside = has_elements if inside is None else inside & has_elements
        if base.width > 1:
            if inside is None and self.width >= LONGEST_RUN and self.reader.frame.width == 1:
                return self._gather(term, memory)
            return load(base, dtype, self.width, self.active(inside), since)
        pointer = advance(base, offset, dtype)
        self.continue_stream(memory, term.index, pointer)
        if stride == 0:
            if inside is not None:
                # Lanes can disagree only about parts of the index that cancel in the address.
                pointer = inside.any().select(pointer, self.reader.frame.context)
            return load(pointer, dtype, since=since)
        mask = self.active(inside)
        if stride == 1:
            self.fetch_ahead(term.array, term.index, pointer)
        if stride not in (-1, 1):
            copy, copies = self._run(term, memory)
            if copies > 1:
                first = advance(base, offset - copy, dtype)
                shape = self.width, stride, copies
                return self.reader.runs(load_runs, first, dtype, *shape, mask)[copy]
        return load_strided(pointer, dtype, self.width, stride, mask, since)

    def _straddles(self, term: Load) -> bool:
        """Whether it is a stencil's load on a GPU, which has no unaligned or masked ones."""
        axis, is_gpu = self.vector_axis, isinstance(self.reader.frame.code.target, GpuTarget)
        if not is_gpu or axis is None or self.mask is not None or not shifts_row(term, axis):
            return False
        base, offset, _, _ = self.coordinates[axis]
        return math.gcd(base.multiple, offset, term.array.shape[-1]) % self.width == 0

    def _from_aligned_vectors(self, term: Load, memory: Memory) -> Reg:
        """Each is wholly inside its row or wholly outside, and neighbouring loads share them."""
        *others, last = term.index
        shift, vectors = last.constant % self.width, []
        for start in range(last.constant - shift, last.constant + self.width, self.width):
            index = (*others, Affine(start, last.parts))
            base, offset, _ = self.address(memory, index)
            pointer = advance(base, offset, term.dtype)
            if (inside := self.within(index, term.array.shape)) is not None:
                aligned = math.gcd(pointer.multiple, DEVICE_ALIGNMENT)
                pointer = inside.lane(0).select(pointer, self.reader.frame.context)
                pointer.known_multiple_of(aligned)
            vectors.append(load(pointer, term.dtype, self.width, since=self.reader.start))
        lanes = list(range(shift, shift + self.width))
        return vectors[0].shuffle(lanes, vectors[1]) if shift else vectors[0]

    def _gather(self, term: Load, memory: Memory) -> Reg:
        dtype, (copy, copies) = term.dtype, self._run(term, memory)
        base, offset, own = self.by_lane(memory, term.index)
        places = self.number(own, I32 if own.fits(I32) else I64)
        # Along a loop's own axis, only one tile of the array may exist.
        table = None if self.vector_axis in dict(own.parts) else own.bounds()
        table = table if table and is_static(*table) else None
        if copies > 1 and not is_permuted(table, places, dtype):
            first = advance(base, offset - copy, dtype)
            return self.reader.runs(gather_runs, first, places, dtype, copies, self.mask)[copy]
        pointer = advance(base, offset, dtype)
        return gather(pointer, places, table, dtype, self.mask, self.reader.start, self.listed(own))

    def listed(self, places: Affine) -> Listed | None:
        """If the lanes' places come from neighbouring indices, which are all inside their array."""
        term = guarded_load(places) if self.reader.reloads else None
        if not term or isinstance(self.reader.frame.held[term.array], Registers):
            return None
        if presumed(term.index) or bounds_tests(term.index, term.array.shape, self.bounds):
            return None
        base, offset, stride = self.address(self.reader.memory(term.array), term.index)
        if base.width > 1 or stride != 1:
            return None
        indices, wide = self.value(term), I64 if places.parts[0][0].dtype == I64 else term.dtype
        changed = indices.resize(wide).ne(self.number(places, wide))
        changed = changed if self.mask is None else changed | ~self.mask
        return Listed(advance(base, offset, term.dtype), indices, changed)

    def fetch_ahead(self, array: Value, index: Index, pointer: Reg) -> None:
        for wanted, axis, ahead in self.reader.prefetches:
            if wanted is array:
                step = flatten(index, self.reader.memory(array).strides).factor(axis)
                prefetch(advance(pointer, ahead * step, array.dtype))

    def continue_stream(self, memory: Memory, index: Index, pointer: Reg) -> None:
        stream, start = self.reader.stream, self.reader.segment_start
        for axis in self.coordinates if stream and index else ():
            if not stream or not isinstance(axis, Segment) or index[-1] != Affine.of(axis.along):
                continue
            if axis.along is self.vector_axis:
                prefetch(advance(pointer, stream.ahead))
            elif len(index) == 1 and start is not None:
                with start.code.back_at(start):  # Once for each scalar would cost too much.
                    first = advance(memory.pointer, start, memory.dtype)
                    for line in (0, start.code.target.model.line_bytes):
                        prefetch(advance(first, stream.ahead + line))

    def _looping(self) -> int:
        """The axes whose coordinates change at run time or by lane."""
        moving = [axis for axis, at in self.coordinates.items() if at.base.constant is None]
        return axes_of([*moving, self.vector_axis] if self.vector_axis else moving)

    def _run(self, term: Load, memory: Memory) -> tuple[int, int]:
        """The place of a load in a run of neighbouring elements that are wanted and in bounds."""
        place, count = 0, 1
        for number in reversed(range(len(term.index))):
            low, high = term.index[number].bounds(self.bounds)
            block = term.array.shape[number:]
            if not is_tiny(block) or not is_static(low) or memory.strides[number] != count:
                break
            if not 0 <= low == high < block[0]:  # The side that is not chosen may lie beyond.
                break
            place, count = place + low * count, count * block[0]
        if count > 1 or memory.unit != 1:
            return place, count
        last, extent = term.index[-1], term.array.shape[-1]
        if last.bounds() == (0, extent - 1) and len(last.parts) == 1:
            axis, factor = last.parts[0]
            if factor == 1 and axis is not self.vector_axis and isinstance(axis, Axis):
                return self.coordinates[axis][2:]
        return 0, 1


def _or_one(stride: Length) -> Length:
    return 1 if stride == 0 else stride


def store_points(memory: Memory, index: Index, values: Iterable[tuple[Point, Reg]]) -> None:
    """Store each point's value at `index`, neighbouring elements together where lanes are apart."""
    runs: dict[tuple[Reg, int, Reg | None], dict[int, Reg]] = {}
    for point, value in values:
        base, offset, stride = point.address(memory, index)
        value = value.splat(point.width)
        if base.width > 1:
            store(value, base, point.mask)
        elif stride not in (-1, 0, 1):
            runs.setdefault((base, stride, point.mask), {})[offset] = value
        else:
            point.continue_stream(memory, index, advance(base, offset, memory.dtype))
            store_strided(value, advance(base, offset, memory.dtype), _or_one(stride), point.mask)
    for (base, stride, mask), by_offset in runs.items():
        for first in sorted(by_offset, key=typical):
            run: list[Reg] = []
            while first + len(run) in by_offset:
                run.append(by_offset.pop(first + len(run)))
            if run:
                store_runs(run, advance(base, first, memory.dtype), stride, mask)
