"""What the `threefry` ops compute, for any kind of 32-bit word: NumPy's, or a register.

The cipher is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
"""

from collections.abc import Callable
from typing import Any

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def encipher(
    rotate_left: Callable[[Any, int], Any], key_high: Any, key_low: Any, high: Any, low: Any
) -> tuple[Any, Any]:
    subkeys = key_high, key_low, key_high ^ key_low ^ _PARITY
    high, low = high + key_high, low + key_low
    for group in range(1, 6):
        for count in _ROTATIONS[(group - 1) % 2]:
            high = high + low
            low = rotate_left(low, count) ^ high
        high, low = high + subkeys[group % 3], low + (subkeys[(group + 1) % 3] + group)
    return high, low
