"""The steps of a schedule, which says how a kernel's loops run and never what they compute.

A kernel starts as a plain loop for each of its axes, numbered from 0, with those that reduce inside
the others. Each step changes that nest, as a scheduling directive does in Halide. Steps name loops
by their axes and never give their lengths, so one schedule serves a length that is a symbol.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, dataclass_transform

from lamina_dialects.lengths import Length, Symbolic
from lamina_dialects.ops import OPS
from lamina_dialects.syntax import print_attribute


@dataclass_transform(frozen_default=True)
class _Record:
    """A dataclass that is quick to define: making each one's methods would slow every start-up."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return print_attribute(self)


class Bound(_Record):
    """The loop runs over `extent` points of its axis, such as one tile.

    A symbol stands for a number that is known only at run time: a `multiple`, and at `most` that.
    """

    axis: int
    extent: int | str
    most: int = 0
    multiple: int = 1


class Collapse(_Record):
    """Loops that every array treats as one become one, which is named after the last."""

    axes: tuple[int, ...]


class Reorder(_Record):
    """All the loops, outermost first."""

    axes: tuple[int, ...]


class Vectorise(_Record):
    """Each step covers `width` points. Those left over get a masked step, or scalar ones.

    A predicated loop has no tail, since it masks every step.
    """

    axis: int
    width: int
    tail: Literal["masked", "predicated", "scalar"] = "masked"


class Unroll(_Record):
    """Unroll and jam. Each copy of an innermost reducing loop has its own accumulator."""

    axis: int
    copies: int
    rolls_rest: bool = False  # Whether what the copies leave over is a loop, or written out.


class Peel(_Record):
    """Partition the loop at these points. A part leaves out the tests that its bounds decide."""

    axis: int
    at: tuple[Length, ...]


class PeelMask(_Record):
    """Partition the innermost loop, as it runs, at the ends where a mask of indices is fixed."""

    axis: int


class Prefetch(_Record):
    """Each vector load of these inputs asks for what it will load `ahead` steps of a loop later.

    Inputs are the arrays that the loops move through, counted in the order of their first use. A
    matmul names its columns and its right factor, or its rows and its left factor, and asks for the
    block that comes next. It then also prefetches the sums.
    """

    axis: int
    ahead: int
    inputs: tuple[int, ...]


class Stream(_Record):
    """Prefetch, `ahead` bytes on, the arrays that are taken a ragged segment at a time."""

    ahead: int


class Reload(_Record):
    """Gathers and scatters load their indices again as scalars, where none wraps or is clamped."""


class Bind(_Record):
    """On a GPU: a thread block shares out the steps of all the loops, `batch` at a time each.

    `reducers` of its `threads` share one reduction, and they are neighbours if they `adjoin`.
    """

    threads: int
    reducers: int = 1
    adjoin: bool = False
    batch: int = 1


LoopStep: TypeAlias = (
    Bound
    | Collapse
    | Reorder
    | Vectorise
    | Unroll
    | Peel
    | PeelMask
    | Prefetch
    | Stream
    | Reload
    | Bind
)


class Pack(_Record):
    """First copy an input to scratch memory that is dense along `axis`."""

    input: int
    axis: int
    copy: tuple[LoopStep, ...] = ()  # Of the kernel that does so. A matmul calls a routine.


class Prepack(_Record):
    """A matmul's captured factor is packed before the program runs, and replaces the original.

    `offset`, `shape` and `strides` view it as `leading` axes, the depth's, and the columns. Each
    matrix becomes panels of `width` columns, filled up with zeros. A row of a panel has a `group`
    of the depth for each column, in elements of `itemsize` bytes. One more row ends each panel, so
    that panels do not share cache sets. For bfloat16 it has their least exponent, as an int64.
    """

    input: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    leading: int
    width: int
    group: int
    itemsize: int

    @property
    def panels(self) -> int:
        """Of one matrix."""
        return -(-self.shape[-1] // self.width)

    @property
    def row_bytes(self) -> int:
        return self.width * self.group * self.itemsize

    @property
    def panel_bytes(self) -> int:
        depth = math.prod(self.shape[self.leading : -1])
        return (-(-depth // self.group) + 1) * self.row_bytes


class Strip(_Record):
    """Run all the other steps on `size` steps of this loop at a time."""

    axis: int
    size: int


class Narrow(_Record):
    """Leave out the ends of a loop that the kernel's margins allow, by a `multiple` of steps."""

    axis: int
    multiple: int


class Speculate(_Record):
    """Take a sum whose zero factors give zero as a plain one, and again where that gives NaN."""


class Specialise(_Record):
    """Ragged segments of at `most` so many points have these steps instead."""

    most: int
    steps: tuple[LoopStep, ...] = ()


class Split(_Record):
    """Halide's `rfactor`: tasks or thread blocks reduce `parts`, which one more kernel merges."""

    parts: int
    merge: tuple[LoopStep, ...] = ()
    wide: bool = True  # Whether a float32 sum's parts are float64. Only a scatter's may not be.
    chunk: int = 0  # On a CPU, threads then share the merge, so many rows at a time.


class Own(_Record):
    """Threads, at `most` so many, each commit a scatter's updates to their share of its rows."""

    most: int


class Matmul(_Record):
    """Run the loops as a batch of matmuls. `left` is 0 or 1, for which factor has the rows."""

    left: int
    rows: tuple[int, ...]
    columns: int
    depth: tuple[int, ...]
    backwards: tuple[int, ...] = ()  # The loops of the depth that run from their ends.


class MicroKernel(_Record):
    """The sums that stay in registers: `height` rows of `across` vectors of `width` lanes.

    The vectors lie along the columns, or with `dots` along the depth, one for each column. With a
    `group`, one instruction multiplies so many narrow elements of the depth in each lane.
    """

    height: int
    across: int
    width: int = 1
    dots: bool = False
    group: int = 1

    @property
    def columns(self) -> int:
        return self.across * (1 if self.dots else self.width)


class Tile(_Record):
    """Take a matmul's rows, columns or depth `size` steps of this loop at a time.

    A packed left factor meets a tile's columns a `strip` at a time, or else a micro-kernel's.
    """

    axis: int
    size: int
    strip: int = 0


class Accumulate(_Record):
    """Make a matmul's sums in its result, or transpose their buffer for the epilogue."""

    into: Literal["result", "transposed"]


class Gemm(_Record):
    """On a GPU: call the vendor's GEMM, and run the epilogue as a kernel with these steps."""

    epilogue: tuple[LoopStep, ...] = ()


class Mma(_Record):
    """On a GPU's tensor cores: each warp takes `height` by `across` fragments of 16 by 8 sums."""

    height: int
    across: int


class Elect(_Record):
    """On a GPU: three kernels find the last update to each element of a scatter, and store it."""

    clear: tuple[LoopStep, ...]
    vote: tuple[LoopStep, ...]
    commit: tuple[LoopStep, ...]


class Overlap(_Record):
    """Of `tiles`: one member prefetches the next tile of some arrays, and this tile of others.

    The arrays are counted among the op's inputs and then its results.
    """

    member: int
    following: tuple[int, ...] = ()
    current: tuple[int, ...] = ()


class Outline(_Record):
    """Call a function, which ops that differ only in their operands share."""


class CallMath(_Record):
    """Each expensive elementwise op in the body calls the program's one copy of its code."""


MatmulStep: TypeAlias = Matmul | MicroKernel | Tile | Prepack | Accumulate | Gemm | Mma
MaskStep: TypeAlias = Strip | Narrow
Step: TypeAlias = (
    LoopStep
    | MatmulStep
    | MaskStep
    | Pack
    | Speculate
    | Specialise
    | Split
    | Own
    | Elect
    | Overlap
    | Outline
    | CallMath
)
Steps: TypeAlias = tuple[Step, ...]

_STEPS_OF_OPS: dict[str, Any] = {
    "kernel": Step,
    "scatter": LoopStep,
    "copy": LoopStep | Outline,
    "dot_general": Vectorise,
    "tiles": Overlap | Outline,
    "sort": Outline,
    "fourier": Outline,
    "triangular_solve": MicroKernel,
    "cholesky": MicroKernel,
    "qr": MicroKernel,
    "packed_qr": MicroKernel,
    "lu": MicroKernel,
}
_COUNTS = frozenset({"extent", "multiple", "copies", "batch", "parts", "height", "across", "size"})
_POWERS_OF_TWO = frozenset({"width", "threads", "reducers", "group"})


def suits(steps: Steps, name: str) -> bool:
    """Whether an op of that name can have steps of these kinds."""
    kinds = Vectorise | Outline if OPS[name].elementwise else _STEPS_OF_OPS.get(name, ())
    return all(isinstance(step, kinds) for step in steps)


def is_in_range(steps: Steps) -> bool:
    return all(
        number >= (name in _COUNTS) and (name not in _POWERS_OF_TWO or number.bit_count() == 1)
        for name, number in _numbers("", steps)
    )


def _numbers(name: str, value: object) -> Iterator[tuple[str, int]]:
    if isinstance(value, int):
        yield name, value
    elif isinstance(value, tuple):
        for item in value:
            yield from _numbers(name, item)
    elif not isinstance(value, str | Symbolic):
        for field in vars(value).items():
            yield from _numbers(*field)
