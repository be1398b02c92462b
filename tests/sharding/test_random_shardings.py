"""Random programs, on arrays that are sharded at random, agree with NumPy on whole ones."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import lamina
from lamina import NamedSharding, P, lax
from random_programs.program import programs
from test_random_programs import PROGRAM_COUNT, SEED, check

MESH_SHAPES = [(2,), (3,), (4,), (2, 2), (2, 3), (2, 2, 2)]


def random_sharding(rng, mesh, rank):
    """Lengths are not looked at, so most axes are cut unevenly, and some blocks are empty."""
    entries = [[] for _ in range(rank + 1)]
    for name in rng.permutation(mesh.axis_names).tolist():
        entries[rank if rng.random() < 0.15 else rng.integers(rank or 1)].append(name)
    return NamedSharding(mesh, P(*map(tuple, entries[:rank])))


@pytest.mark.parametrize("transforms", ["jit", "grad", "vmap", "vmap_grad"])
@seed(SEED)
@settings(
    max_examples=PROGRAM_COUNT // 2,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
@given(draws=st.data(), layout_seed=st.integers(0, 1 << 16))
def test_sharded_equals_whole(transforms, draws, layout_seed):
    rng = np.random.default_rng(layout_seed)
    shape = MESH_SHAPES[rng.integers(len(MESH_SHAPES))]
    mesh = lamina.make_mesh(shape, tuple("xyz"[: len(shape)]))

    def laid_out(place, x):
        return place(x, random_sharding(rng, mesh, np.ndim(x)))

    def compiling(function, device):
        def constraining(*arguments):
            return [
                laid_out(lax.with_sharding_constraint, x) if rng.random() < 0.5 else x
                for x in function(*arguments)
            ]

        compiled = lamina.jit(constraining)
        return lambda *arguments: lamina.device_get(
            compiled(*(laid_out(lamina.device_put, x) for x in arguments))
        )

    check(draws.draw(programs("grad" in transforms, "vmap" in transforms)), compiling=compiling)
