"""The sets of benchmark programs. Each is reported apart from the others."""

from types import SimpleNamespace

from benchmarks import (
    field_programs,
    jax_programs,
    library_programs,
    reported_programs,
    science_programs,
    unseen_programs,
    workloads,
)

MODULES = {
    "unseen": unseen_programs,
    "workloads": workloads,
    "library": library_programs,
    "field": field_programs,
    "science": science_programs,
    "reported": reported_programs,
}
FLOOR = workloads.FLOOR | field_programs.FLOOR
SUITES = {
    suite: list(module.programs(SimpleNamespace(lax=None), None))
    for suite, module in MODULES.items()
}
NAMES = [name for names in SUITES.values() for name in names]
ACCELERATED = list(jax_programs.HOMES)
SIZES = ("small", "large")

SCRIPTS = {
    "startup": (),
    "recompiles": (),
    "symbolic": (),
    "operations": (),
    "matmul_shapes": (),
    "factorisations": ("--all",),
    "artefacts": (),
    "graph": (),
    "sparse": ("--entries", "1000000"),
    "sharding": (),
}
"""Modules that measure one thing in their own way and print Markdown, with their arguments."""


def programs(api, numpy):
    return {name: build for m in MODULES.values() for name, build in m.programs(api, numpy).items()}
