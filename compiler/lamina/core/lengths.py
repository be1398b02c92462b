"""How a symbolic length behaves in the user's Python.

Within Lamina, `==` asks whether two lengths are known to be equal. The user's `n == 1` asks
whether they are, so it raises if that depends on the call, and never picks one branch for all.
"""

from __future__ import annotations

import numbers
import operator
import sys
import traceback
from types import FrameType
from typing import Any

from lamina.core import upcalls
from lamina.core.errors import ConcretizationTypeError, explain
from lamina.core.packages import HELPING_PACKAGES, OWN_PACKAGES, package_of
from lamina_dialects.lengths import Symbolic, UndecidedError, bounds, may_equal, symbols_of

_LIBRARIES = frozenset(
    {"numpy", "lax", "nn", "random", "scipy", "image", "ops", "solve", "sparse", "experimental"}
)


class UndecidedLengthError(UndecidedError, ConcretizationTypeError):
    """Python needed to know more of a symbolic length than its constraints say.

    One trace serves every length, so it cannot branch on one, or loop over one. Add a constraint
    that decides the question, or ask it at run time with `jnp.where` or `lax.cond`.
    """

    def __init__(self, question: str, *lengths: int) -> None:
        self.question, self.symbols = question, symbols_of(*lengths)
        names = " and ".join(symbol.name for symbol in self.symbols)
        is_comparison = question.startswith("`")
        cause = (
            f"{question} depends on the value of {names}"
            if is_comparison
            else f"{question} is needed now"
        )
        cause += (
            f", but {names} {'is' if len(self.symbols) == 1 else 'are'} known only at run time."
        )
        fix = f"add a constraint that decides {question}, or " * is_comparison
        if function := _library_function():
            cause = f"`{function}` cannot take this symbolic length: {cause}"
            fix += f"give {names} a number."
        elif is_comparison:
            fix += "branch at run time, with `jnp.where` or `lax.cond` on `jnp.asarray(length)`."
        else:
            fix += (
                "write `x.shape[0]` for `len(x)`, use `jnp` functions and `lax.fori_loop` in place "
                f"of `math`, `np` and `range`, or give {names} a number."
            )
        TypeError.__init__(self, explain(cause, fix))

    def __reduce__(self) -> tuple[Any, ...]:
        return ConcretizationTypeError, self.args


def _is_own(frame: FrameType) -> bool:
    return package_of(frame.f_globals) in OWN_PACKAGES


def _library_function() -> str:
    """The one that the user's line called, if any."""
    name = ""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package, _, module = str(frame.f_globals.get("__name__")).partition(".")
        if package not in OWN_PACKAGES | HELPING_PACKAGES:
            break
        function = frame.f_code.co_name
        is_public = not function.startswith("_") and function in frame.f_globals
        if package == "lamina" and module.partition(".")[0] in _LIBRARIES and is_public:
            name = function
    return name


def as_length(value: Any) -> int:
    """`operator.index`, except that a symbolic length stays as it is."""
    return value if type(value) is Symbolic else operator.index(value)


def are_equal(x: int, y: int) -> bool:
    """`==` for a choice that changes the result. It raises unless the constraints decide."""
    if not may_equal(x, y) or bounds(x - y) == (0, 0):
        return may_equal(x, y)
    raise UndecidedLengthError(f"`{x} == {y}`", x, y)


def _unlike(length: int, other: Any) -> Any:
    frame = sys._getframe(2)
    if frame.f_code.co_name == "__ne__" and frame.f_back and _is_own(frame):
        frame = frame.f_back
    if _is_own(frame) or not upcalls.above.is_tracing():
        return False
    if isinstance(other, numbers.Integral):
        return are_equal(length, as_length(other))
    equal = _as_numbers("eq", length, other)
    return False if equal is NotImplemented else equal


def _as_numbers(name: str, x: Any, y: Any) -> Any:
    """With a float or an array, a length is a weakly typed integer."""
    if not all(isinstance(v, numbers.Number) or hasattr(v, "dtype") for v in (x, y)):
        return NotImplemented
    return upcalls.above.length_operator(name, x, y)


def _apparent_class(length: Symbolic) -> type:
    """So that `isinstance` takes the user's code down the path that any one length would."""
    return Symbolic if _is_own(sys._getframe(2)) or not upcalls.above.is_tracing() else int


Symbolic.undecided, Symbolic.unlike = UndecidedLengthError, _unlike
Symbolic.as_numbers, Symbolic.apparent_class = _as_numbers, _apparent_class
numbers.Integral.register(Symbolic)
