"""The options that `lamina.config` sets. They hold for every thread."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

_CHOICES: dict[str, tuple[object, ...]] = {
    "enable_x64": (True, False),
    "out_of_bounds": ("raise", "clamp"),
    "disable_jit": (True, False),
    "debug_nans": (True, False),
    "log_compiles": (True, False),
    "traceback_filtering": ("auto", "off"),
    # JAX's scripts set these. Each choice asks for no more than what Lamina always does.
    "platform_name": ("cpu",),
    "platforms": ("cpu",),
    "threefry_partitionable": (True,),
    "default_prng_impl": ("threefry2x32",),
    "numpy_rank_promotion": ("allow",),
    "numpy_dtype_promotion": ("standard",),
    "default_matmul_precision": (
        None, "default", "high", "highest", "bfloat16", "tensorfloat32", "float32",
    ),
}  # fmt: skip
_TRUTH_VALUES = {"1": True, "true": True, "0": False, "false": False}


@dataclass(slots=True)
class Settings:
    enable_x64: bool = True
    out_of_bounds: Literal["raise", "clamp"] = "raise"
    disable_jit: bool = False
    mesh: Any = None  # What a bare `PartitionSpec` refers to. `with mesh:` sets it.
    debug_nans: bool = False
    log_compiles: bool = False
    traceback_filtering: Literal["auto", "off"] = "auto"
    platform_name: str = "cpu"
    platforms: str = "cpu"
    threefry_partitionable: bool = True
    default_prng_impl: str = "threefry2x32"
    numpy_rank_promotion: str = "allow"
    numpy_dtype_promotion: str = "standard"
    default_matmul_precision: str | None = None
    # Called after each change, by caches that are too hot to look at `key`.
    listeners: list[Callable[[], None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        for option in _CHOICES:
            if text := os.environ.get(f"LAMINA_{option.upper()}"):
                self.update(option, _TRUTH_VALUES.get(text.lower(), text))

    @property
    def key(self) -> tuple[object, ...]:
        """All that can change what a function compiles to."""
        return self.enable_x64, self.out_of_bounds, self.mesh, self.debug_nans

    def read(self, name: str) -> Any:
        """The value of an option."""
        return getattr(self, _option(name))

    def update(self, name: str, value: object) -> None:
        """Set an option, for every thread."""
        option = _option(name)
        choices = _CHOICES[option]
        if value not in choices:
            raise ValueError(f"the option {name!r} must be one of {choices}, not {value!r}")
        setattr(self, option, choices[choices.index(value)])
        self.announce()

    def announce(self) -> None:
        for listener in self.listeners:
            listener()

    @contextlib.contextmanager
    def override(self, name: str, value: object) -> Iterator[None]:
        """Set an option for the length of a `with` block, and for every thread."""
        before = self.read(name)
        self.update(name, value)
        try:
            yield
        finally:
            self.update(name, before)


def _option(name: str) -> str:
    option = name.removeprefix("jax_")
    if option not in _CHOICES:
        raise AttributeError(f"there is no option {name!r}; the options are {', '.join(_CHOICES)}")
    return option


settings = Settings()
