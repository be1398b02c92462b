"""The options that `lamina.config` sets. They hold for every thread."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

_CHOICES: dict[str, tuple[object, ...]] = {
    "enable_x64": (True, False),
    "out_of_bounds": ("raise", "clamp"),
    "disable_jit": (True, False),
}


@dataclass(slots=True)
class Settings:
    enable_x64: bool = True
    out_of_bounds: Literal["raise", "clamp"] = "raise"
    disable_jit: bool = False
    # Called after each change, by caches that are too hot to look at `key`.
    listeners: list[Callable[[], None]] = field(default_factory=list)

    @property
    def key(self) -> tuple[object, ...]:
        """All that can change what a function traces to."""
        return self.enable_x64, self.out_of_bounds

    def read(self, name: str) -> Any:
        return getattr(self, _option(name))

    def update(self, name: str, value: object) -> None:
        option = _option(name)
        choices = _CHOICES[option]
        if value not in choices:
            raise ValueError(f"the option {name!r} must be one of {choices}, not {value!r}")
        setattr(self, option, choices[choices.index(value)])
        for listener in self.listeners:
            listener()


def _option(name: str) -> str:
    option = name.removeprefix("jax_")
    if option not in _CHOICES:
        raise AttributeError(f"there is no option {name!r}; the options are {', '.join(_CHOICES)}")
    return option


settings = Settings()
