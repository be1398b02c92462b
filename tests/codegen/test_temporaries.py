"""The memory that a fused program must not need."""

import pytest

import lamina
from lamina.core.lowering import lower
from lamina.passes.pipeline import run_passes
from lamina.targets.cpu import host_target


def attention(q):
    return lamina.nn.softmax(q @ q.mT) @ q


def pairwise_forces(x):
    apart = x[:, None] - x[None]
    return (apart * ((apart**2).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(0)


@pytest.mark.parametrize(
    ("function", "shape"), [(attention, (2, 4096, 64)), (pairwise_forces, (4096, 3))]
)
def test_no_square_temporary_is_stored(function, shape):
    lowered = lamina.jit(function).lower(lamina.ShapeDtypeStruct(shape, "float32"))
    module = run_passes(lower(lowered.traced.graph, "main")[0], host_target())
    needs = [
        module.operation.attributes[f"lamina.{kind}_bytes"].value
        for kind in ("workspace", "thread")
    ]
    assert sum(needs) < 4 * 4096**2 / 10
