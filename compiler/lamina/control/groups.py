"""The three kinds of operand that a loop has."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lamina.core.graph import chosen

Item = TypeVar("Item", covariant=True)
Other = TypeVar("Other")


@dataclass(frozen=True)
class Groups(Generic[Item]):
    """One item for each operand of a loop, or for each input of its body but the step's number."""

    constants: Sequence[Item]
    carries: Sequence[Item]
    xs: Sequence[Item]

    @property
    def flat(self) -> tuple[Item, ...]:
        return (*self.constants, *self.carries, *self.xs)

    def like(self, items: Iterable[Other]) -> Groups[Other]:
        """A flat list, cut into groups of the same sizes."""
        rest = iter(items)
        constants, carries = (
            list(itertools.islice(rest, len(group))) for group in (self.constants, self.carries)
        )
        return Groups(constants, carries, list(rest))

    def where(self, mask: Groups[bool], wanted: bool = True) -> Groups[Item]:
        return Groups(
            chosen(self.constants, mask.constants, wanted),
            chosen(self.carries, mask.carries, wanted),
            chosen(self.xs, mask.xs, wanted),
        )

    def with_carries(self, carries: Sequence[Any]) -> Groups[Item]:
        return Groups(self.constants, carries, self.xs)

    def followed_by(self, other: Groups[Any]) -> Groups[Item]:
        """Each group, with the same group of `other` after it."""
        return Groups(
            [*self.constants, *other.constants],
            [*self.carries, *other.carries],
            [*self.xs, *other.xs],
        )
