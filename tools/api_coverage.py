"""Prints the share of JAX's public functions that Lamina has, and what is missing.

Run it as `python tools/api_coverage.py [MODULE ...]`. It needs JAX, which the compiler does not.
"""

from __future__ import annotations

import importlib
import inspect
import sys
import textwrap
from collections.abc import Callable
from typing import Any

MODULES = [
    "numpy", "numpy.fft", "numpy.linalg", "lax", "lax.linalg", "nn", "nn.initializers", "ops",
    "random", "scipy.linalg", "scipy.signal", "scipy.special", "scipy.stats", "tree", "tree_util",
    "flatten_util",
]  # fmt: skip


def public_functions(name: str) -> dict[str, Any]:
    """Classes and scalar types are left out. Each distribution counts as one function."""
    members = vars(importlib.import_module(f"jax.{name}")).items()
    return {
        key: value
        for key, value in members
        if not key.startswith("_")
        and ((callable(value) and not inspect.isclass(value)) or name == "scipy.stats")
    }


def missing_functions(name: str) -> list[str]:
    ours = importlib.import_module(f"lamina.{name}")
    return sorted(key for key in public_functions(name) if not hasattr(ours, key))


def _keywords(function: Callable[..., Any]) -> set[str] | None:
    """None if it takes any keyword, or does not say."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def missing_keywords(name: str) -> list[str]:
    """Optional keywords. `out_sharding`, of JAX's explicit sharding mode, is not counted."""
    ours, found = importlib.import_module(f"lamina.{name}"), []
    for key, function in sorted(public_functions(name).items()):
        wanted, taken = _keywords(function), _keywords(getattr(ours, key, print))
        if wanted and taken is not None and hasattr(ours, key):
            defaults = inspect.signature(function).parameters
            lacking = wanted - taken - {"out_sharding"}
            optional = (k for k in lacking if defaults[k].default is not inspect.Parameter.empty)
            found += [f"{key}({keyword}=)" for keyword in sorted(optional)]
    return found


def main(names: list[str]) -> None:
    for name in names or MODULES:
        total, missing = len(public_functions(name)), missing_functions(name)
        print(f"{name}: {total - len(missing)} of {total} ({1 - len(missing) / total:.1%})")
        for label, items in (("functions", missing), ("keywords", missing_keywords(name))):
            if items:
                line = f"missing {label}: {' '.join(items)}"
                print(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    "))


if __name__ == "__main__":
    main(sys.argv[1:])
