"""What arrays need from the layers above them, which they may not import.

`x + y` is `lamina.numpy.add`, and yet that is written with arrays. So the lower layer declares
what it needs here, and `lamina.wiring`, at the top, supplies it: dependency inversion.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, Protocol, cast


class Upcalls(Protocol):
    def array_attribute(self, name: str) -> Any:
        """The descriptor of an operator, method or property of `Array`."""

    def length_array(self, length: int, dtype: Any, weak: bool) -> Any:
        """A symbolic length as a scalar."""

    def length_operator(self, name: str, x: Any, y: Any) -> Any:
        """An operator, by its name in `operator`, of which one operand is a symbolic length."""

    def is_tracing(self) -> bool:
        """Whether any transformation is active on this thread."""

    def public_form(self, function: FunctionType) -> Callable[..., Any]:
        """What users call in place of one of Lamina's functions."""

    def large_evaluator(self) -> Callable[..., Any]:
        """The function that chooses how to evaluate an operation on large arrays."""

    def sharded_evaluator(self) -> Callable[..., Any]:
        """The function that runs an operation on sharded arrays."""

    def scan(self) -> Callable[..., Any]:
        """`lax.scan`, for the rule of a primitive that must step along a symbolic axis."""

    def constructor(self, name: str) -> Callable[..., Any]:
        """A function of `lamina.pickles`."""


above = cast("Upcalls", None)  # Set as the package is imported.


def pickled_as(constructor: str, *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns, to be rebuilt by one of the stable constructors."""
    return above.constructor(constructor), arguments
