import copy
import itertools
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina.core.dtypes import promote
from lamina.core.types import ArrayType
from lamina_dialects.types import ELEMENT_NAMES


def test_types_are_interned():
    assert ArrayType((np.int64(2),), np.dtype("f4")) is ArrayType((2,), np.dtype("f4"))
    assert ArrayType((), np.dtype("f4"), True) is not ArrayType((), np.dtype("f4"))


def test_promotion_matches_jax():
    jax = pytest.importorskip("jax")
    kinds = [(dtype, (dtype, False)) for dtype in ELEMENT_NAMES]
    kinds += [(kind(1), (np.dtype(kind), True)) for kind in (int, float, complex)]
    with jax.enable_x64():
        for (first, ours_first), (second, ours_second) in itertools.product(kinds, kinds):
            expected = jax.dtypes.result_type(first, second, return_weak_type_flag=True)
            assert promote([ours_first, ours_second]) == expected, (first, second)


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    assert lamina.device_put(1.0).weak_type
    assert not lamina.device_put(np.float64(1)).weak_type
    assert not lamina.device_put(True).weak_type
    assert lamina.jit(lambda x, y: x * y)(np.float32(2), 3.0).dtype == np.float32


@pytest.mark.parametrize(
    "source",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12)[::-3],
        np.arange(4, dtype=">f4"),
        np.broadcast_to(np.arange(3), (2, 3)),
        np.zeros((0, 3)),
        np.arange(3).astype(ml_dtypes.bfloat16),
        np.frombuffer(bytes(17), "f8", offset=1),
    ],
)
def test_any_layout_is_accepted(source):
    expected = np.array(source, source.dtype.newbyteorder("="))
    for convert in (lamina.device_put, lamina.jit(lambda x: x)):
        np.testing.assert_array_equal(np.asarray(convert(source)), expected, strict=True)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.array([None]), TypeError, "object"),
        (np.array(["a"]), TypeError, "U1"),
        ("text", TypeError, "str"),
        (np.ma.masked_array([1, 2], [0, 1]), ValueError, "mask"),
        (2**70, OverflowError, "does not fit"),
    ],
)
def test_what_is_not_an_array_is_refused(value, error, message):
    for convert in (lamina.device_put, lamina.jit(lambda x: x)):
        with pytest.raises(error, match=message):
            convert(value)


def test_numpy_and_dlpack_share_memory():
    array = lamina.device_put(np.arange(6.0))
    assert np.shares_memory(np.asarray(array), np.from_dlpack(array))
    assert not np.shares_memory(np.asarray(array), np.array(array))
    np.testing.assert_array_equal(np.from_dlpack(array[::-2]), [5, 3, 1])


def test_python_protocols():
    array = lamina.device_put(np.float32([[1, 2.5]]))
    assert repr(array) == "Array([[1. , 2.5]], dtype=float32)"
    assert repr(lamina.device_put(2)) == "Array(2, dtype=int64, weak_type=True)"
    assert (f"{array[0, 1]:.2f}", float(array[0, 1]), int(array[0, 1])) == ("2.50", 2.5, 2)
    assert (len(array), array.tolist(), "abc"[jnp.array(1)]) == (1, [[1, 2.5]], "b")
    assert isinstance(np.ones(2) + array, lamina.Array)
    assert array.devices() == set(lamina.devices())
    for restored in (pickle.loads(pickle.dumps(array)), copy.deepcopy(array)):
        assert restored.type is array.type
        assert restored.tolist() == array.tolist()
    with pytest.raises(TypeError, match="unhashable"):
        hash(array)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(array)


def test_32_bit_mode_applies_to_a_function_traced_before():
    double = lamina.jit(lambda x, i: 2 * x[i])
    slope = lamina.grad(lambda x, i: double(x, i).sum())
    arguments = np.ones(3), np.array([0, 2])
    assert double(*arguments).dtype == np.float64
    lamina.config.update("jax_enable_x64", False)
    try:
        assert double(*arguments).dtype == slope(*arguments).dtype == np.float32
        assert lamina.device_put(1).dtype == np.int32
    finally:
        lamina.config.update("jax_enable_x64", True)
    assert double(*arguments).dtype == np.float64


def test_bad_options_are_refused():
    with pytest.raises(AttributeError, match="no option"):
        lamina.config.update("jax_enable_x128", True)
    with pytest.raises(ValueError, match="'raise', 'clamp'"):
        lamina.config.update("out_of_bounds", "wrap")


def test_eager_work_loads_no_compiler():
    program = (
        "import sys, lamina; lamina.grad(lamina.numpy.sin)(1.0);"
        "print([name for name in ('mlir', 'llvmlite', 'scipy', 'jax') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_an_array_on_one_device_is_its_own_only_shard():
    x = jnp.ones((2, 3))
    ((device, index, data),) = x.addressable_shards
    assert (device, index) == (x.device, (slice(None), slice(None)))
    assert data is x is x.addressable_data(0)
    assert [x.is_fully_addressable, x.is_fully_replicated, x.is_ready()] == [True] * 3
