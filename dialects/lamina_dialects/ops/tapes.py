"""Ops on tapes: sequences of arrays whose length is known only at run time.

A tape reads as zeros beyond what was written. Once `plan-tapes` has run, it is an int64 address.
"""

from __future__ import annotations

from lamina_dialects.ops.control import INDEX
from lamina_dialects.table import Effect, define, require
from lamina_dialects.types import DType, Shape, TensorType, is_tape, tape_element


def _require_tape(tape: TensorType, element: TensorType | None = None) -> None:
    require(tape == INDEX or (tape.rank == 0 and is_tape(tape.dtype)), "it needs one tape")
    if element is not None and tape != INDEX:
        # Only sizes are compared, since a complex element is also a real one with a last axis of 2.
        require(tape_element(tape.dtype).nbytes == element.nbytes, "the element does not fit")


@define("blank_tape")
def blank_tape(*, dtype: DType) -> TensorType:
    """A tape on which nothing is written."""
    _require_tape(TensorType((), dtype))
    return TensorType((), dtype)


@define("tape_write")
def tape_write(tape: TensorType, index: TensorType, element: TensorType) -> TensorType:
    """The tape with one more element. This uses the operand up: it must be a loop's own carry."""
    _require_tape(tape, element)
    require(index == INDEX, "the index must be an int64 scalar")
    return tape


@define("tape_read")
def tape_read(tape: TensorType, index: TensorType, *, shape: Shape, dtype: DType) -> TensorType:
    _require_tape(tape, TensorType(shape, dtype))
    require(index == INDEX, "the index must be an int64 scalar")
    return TensorType(shape, dtype)


@define("tape_length")
def tape_length(tape: TensorType) -> TensorType:
    """One more than the highest index written."""
    _require_tape(tape)
    return INDEX


@define("open_tapes", effect=Effect.CHECKING)
def open_tapes(*owner: TensorType) -> tuple[()]:
    """Start a list of the tapes that are made from here on, or continue the caller's `owner`."""
    require(owner in ((), (INDEX,)), "the owner must be one address")
    return ()


@define("release_tapes", effect=Effect.CHECKING)
def release_tapes() -> tuple[()]:
    """Free the tapes on the newest list, and go back to the list before it."""
    return ()
