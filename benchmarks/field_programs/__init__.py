"""Programs as scientists and ML users write them, in the form of `workloads.py`.

They vary what tuning tends to miss: float64, sizes that are no multiple of anything, skinny and
transposed products, reductions over leading axes, and long unrolled Python loops.
"""

from . import grids, imaging, learning, particles, recurrences, statistics

FLOOR = {"skinny_products", "transposed_sum", "adam_update"}


def programs(jax, jnp):
    found = []
    for field in (grids, recurrences, particles, statistics, learning, imaging):
        field.define(found.append, jax, jnp)
    return {build.__name__: build for build in found}
