"""How an array is cut into blocks, one for each device of a program.

Devices are numbered from 0, and a mesh is only a way to read that number as digits. So a layout
names digits, not meshes, and arrays from different meshes of the same devices can meet.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from lamina_dialects.types import Shape


class Split(NamedTuple):
    """The digit `device // stride % size`. Devices that differ only in it form a group."""

    stride: int
    size: int


Splits: TypeAlias = tuple[Split, ...]
"""The digits of a block's position along one axis, the most significant first."""

Layout: TypeAlias = tuple[Splits, ...]
Encoded: TypeAlias = tuple[tuple[int, ...], ...]


def whole(rank: int) -> Layout:
    """Every device has all of the array."""
    return ((),) * rank


def block_count(splits: Iterable[Split]) -> int:
    return math.prod(split.size for split in splits)


def block_length(length: int, splits: Splits) -> int:
    """All blocks are this long. The last ones end in padding, whose values mean nothing."""
    return -(-length // block_count(splits))


def block_shape(shape: Shape, layout: Layout) -> Shape:
    return tuple(block_length(*pair) for pair in zip(shape, layout, strict=True))


def position(device: int, splits: Splits) -> int:
    """Which block a device has."""
    number = 0
    for stride, size in splits:
        number = number * size + device // stride % size
    return number


def joined(splits: Iterable[Split]) -> Splits:
    """The same blocks by the fewest digits."""
    result: list[Split] = []
    for stride, size in splits:
        if result and result[-1].stride == stride * size:
            result[-1] = Split(stride, size * result[-1].size)
        elif size > 1:
            result.append(Split(stride, size))
    return tuple(result)


def encode(layout: Layout) -> Encoded:
    """As an attribute: for each axis, its strides and sizes in turn."""
    return tuple(tuple(number for split in joined(splits) for number in split) for splits in layout)


def decode(encoded: Encoded) -> Layout:
    return tuple(tuple(map(Split, numbers[::2], numbers[1::2])) for numbers in encoded)
