"""What the Array API standard asks of a namespace, beyond NumPy's functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from lamina.core.devices import HOST, Device
from lamina.core.dtypes import canonical_dtype, default_dtype
from lamina.transforms.placement import devices

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2024.12"


class __array_namespace_info__:
    def capabilities(self) -> dict[str, Any]:
        """Masks and `unique` work eagerly, but the standard asks whether they always do."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> Device:
        return HOST

    def devices(self) -> list[Device]:
        return list(devices())

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, Any]:
        kinds = {
            "real floating": float,
            "complex floating": complex,
            "integral": int,
            "indexing": int,
        }
        return {name: default_dtype(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, Any]:
        standard = np.__array_namespace_info__().dtypes(kind=kind)
        return {name: dtype for name, dtype in standard.items() if canonical_dtype(dtype) == dtype}
