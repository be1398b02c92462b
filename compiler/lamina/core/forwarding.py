"""How `Array` gets the operators and methods that `lamina.numpy` defines, a layer above it."""

from __future__ import annotations

import importlib
from typing import Any, Generic, TypeVar

Attribute = TypeVar("Attribute")


class FromNumpy(Generic[Attribute]):
    """Declares an attribute and its type.

    The first use of any replaces them all by the entries of `lamina.numpy.methods.METHODS`, so
    `import lamina` stays quick and later uses cost nothing extra.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: object, owner: type | None = None) -> Attribute:
        methods: dict[str, Any] = importlib.import_module("lamina.numpy.methods").METHODS
        for name, method in methods.items():
            setattr(self.owner, name, method)
        if self.name not in methods:
            raise AttributeError(f"'Array' object has no attribute {self.name!r}")
        attribute: Attribute = methods[self.name].__get__(instance, owner)
        return attribute
