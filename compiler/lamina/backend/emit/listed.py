"""Places that a gather or a scatter takes from an array of indices, as they are.

Moving a vector's lanes to scalar registers takes longer than the accesses that they are for. But an
index seldom wraps or is clamped. So one test of the vector shows that the places are the indices
in memory, and each is then loaded again as a scalar, which waits for no vector arithmetic.
"""

from __future__ import annotations

from typing import NamedTuple

from lamina.backend.analysis.affine import Affine
from lamina.backend.emit.memory import advance, load
from lamina.backend.emit.register import Reg
from lamina.backend.kernels.terms import Apply, Constant, Load, reachable
from lamina_dialects.types import I32, I64

_GUARDS = frozenset({"lt", "add", "select", "min", "max", "convert"})  # To wrap, and to clamp.


class Listed(NamedTuple):
    """Where a vector of indices lies, the vector, and the lanes whose place is something else."""

    pointer: Reg
    indices: Reg
    changed: Reg

    def lane(self, lane: int) -> Reg:
        dtype = self.indices.dtype
        return load(advance(self.pointer, lane, dtype), dtype)


def guarded_load(places: Affine) -> Load | None:
    """The indices that some places are likely to be. Only a test at run time can be sure."""
    if places.constant != 0 or [factor for _, factor in places.parts] != [1]:
        return None
    ((root, _),) = places.parts
    terms = list(reachable([root], lambda x: x.operands if isinstance(x, Apply) else ()))
    match [x for x in terms if not isinstance(x, Apply | Constant)]:
        case [Load() as indices] if indices.dtype in (I32, I64):
            is_guarded = all(x.name in _GUARDS for x in terms if isinstance(x, Apply))
            return indices if is_guarded else None
    return None
