"""The lock under which native code, and whatever it points to, is made."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import TypeVar

Made = TypeVar("Made")

# MLIR's context and LLVM's target machines serve one compile at a time, and a fork waits for it.
compiler_lock = threading.RLock()
os.register_at_fork(
    before=compiler_lock.acquire,
    after_in_parent=compiler_lock.release,
    after_in_child=compiler_lock.release,
)


def made_once(make: Callable[..., Made]) -> Callable[..., Made]:
    """Like `functools.cache`, under which racing threads each make a value and only one is kept.

    Native code may hold the address of the value, so there must never be another.
    """
    made: dict[tuple[Hashable, ...], Made] = {}

    @functools.wraps(make)
    def cached(*key: Hashable) -> Made:
        if key not in made:
            with compiler_lock:
                if key not in made:
                    made[key] = make(*key)
        return made[key]

    return cached
