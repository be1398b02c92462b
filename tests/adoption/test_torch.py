"""PyTorch's tensors, where it is installed. It is too large to be among the tests' dependencies."""

import pytest

import lamina.numpy as jnp
from lamina import jit

torch = pytest.importorskip("torch")

REAL = torch.arange(12.0).reshape(3, 4)
COMPLEX = torch.complex(REAL, REAL + 1)
TENSORS = {
    "transposed": REAL.T,
    "every other": REAL[:, ::2],
    "expanded": REAL[:1].expand(3, 4),
    "empty": REAL[:0],
    "scalar": REAL[1, 1],
    "bool": REAL > 3,
    "float16": REAL.half(),
    "bfloat16": REAL.bfloat16().T,
    "complex": COMPLEX,
    "lazily negated": COMPLEX.conj().imag,
}
WAYS_IN = [jnp.from_dlpack, jnp.asarray, jit(lambda x: x)]


@pytest.mark.parametrize("name", TENSORS)
@pytest.mark.parametrize("bring", WAYS_IN)
def test_a_tensor_comes_in_and_goes_back_unchanged(name, bring):
    tensor = TENSORS[name]
    array = bring(tensor)
    assert array.tolist() == tensor.tolist()
    torch.testing.assert_close(torch.from_dlpack(array), tensor, rtol=0, atol=0)


@pytest.mark.parametrize("bring", WAYS_IN)
def test_a_later_change_to_a_tensor_does_not_reach_the_array(bring):
    tensor = torch.zeros(100)
    array = bring(tensor)
    tensor += 1
    assert not array.any()


@pytest.mark.parametrize("bring", WAYS_IN)
@pytest.mark.parametrize(
    ("tensor", "reason"),
    [(COMPLEX.conj(), "conjugate bit"), (REAL.clone().requires_grad_(), "detach")],
)
def test_what_pytorch_will_not_hand_over_is_refused_with_its_reason(bring, tensor, reason):
    with pytest.raises(BufferError, match=reason):
        bring(tensor)
