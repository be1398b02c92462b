"""Arrays as users bring them give the results of clean ones."""

import numpy as np
import pandas as pd
import pytest

import lamina
import lamina.numpy as jnp
from lamina import grad, jit, lax, vmap

CLEAN = np.random.default_rng(0).normal(size=(37, 19))


def read_only(_):
    return np.frombuffer(CLEAN.tobytes()).reshape(CLEAN.shape)


def unaligned(_):
    return np.frombuffer(b"\0" + CLEAN.tobytes(), offset=1).reshape(CLEAN.shape)


def field_of_records(_):
    records = np.zeros(CLEAN.shape, [("flag", "u1"), ("value", "f8")])
    records["value"] = CLEAN
    return records["value"]


def memory_mapped(folder):
    np.save(folder / "values.npy", CLEAN)
    return np.load(folder / "values.npy", mmap_mode="r")


class Foreign:
    """Another library's tensor, which speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


FORMS = {
    "fortran order": lambda _: np.asfortranarray(CLEAN),
    "negative strides": lambda _: CLEAN[::-1, ::-1].copy()[::-1, ::-1],
    "every other": lambda _: CLEAN.repeat(2, 1)[:, ::2],
    "other byte order": lambda _: CLEAN.astype(CLEAN.dtype.newbyteorder()),
    "read-only": read_only,
    "unaligned": unaligned,
    "field of records": field_of_records,
    "memory-mapped": memory_mapped,
    "matrix": lambda _: CLEAN.view(np.matrix),
    "pandas": lambda _: pd.DataFrame(CLEAN),
    "dlpack": lambda _: jnp.from_dlpack(Foreign(np.asfortranarray(CLEAN))),
}


def formula(x):
    return jnp.sum(jnp.matmul(jnp.tanh(x), jnp.transpose(x)), 0) + jnp.sort(x, 1)[:, 3]


compiled = jit(formula)
USES = [
    formula,
    compiled,
    compiled,  # From here on, the native path sees it first.
    compiled,
    lambda x: jit(lambda: formula(x))(),
    grad(lambda x: compiled(x).sum()),
    vmap(jnp.cumsum),
    lambda x: lax.scan(lambda total, row: (total + row, None), jnp.zeros(19), x)[0],
    lambda x: jnp.ones(19) * x,
    lambda x: jnp.array([x, x]),
    lambda x: jnp.asarray(x, "float32"),
    lambda x: jnp.asarray(x).view("int64"),
    lamina.device_put,
]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_bits(form, tmp_path):
    brought = FORMS[form](tmp_path)
    for use in USES:
        np.testing.assert_array_equal(use(brought), use(CLEAN), strict=True)
    np.testing.assert_array_equal(brought, CLEAN)


@pytest.mark.parametrize("convert", [lambda i: i.astype(">i2"), pd.Series, pd.Index])
def test_indices_may_be_brought_too(convert):
    rows, pick = np.array([5, -1, 0]), lambda x, rows: x[rows]
    for use in (pick, jit(pick)):
        np.testing.assert_array_equal(use(jnp.asarray(CLEAN), convert(rows)), CLEAN[rows])


def test_a_bool_whose_byte_is_not_one_is_just_true():
    flags = np.array([0, 1, 2, 255] * 10, np.uint8).view(bool)
    count = jit(lambda flags: (flags.sum(), (~flags).sum(), (flags == flags[1]).sum()))
    for _ in range(3):
        assert count(flags) == (30, 10, 30)


def test_memory_shared_by_dlpack_does_not_change_an_array():
    source = np.zeros(100)
    array = lamina.dlpack.from_dlpack(Foreign(source))
    source += 1
    assert not array.any()


def test_bfloat16_passes_through_dlpack_though_numpy_refuses_it():
    x = jnp.asarray(CLEAN, "bfloat16")
    np.testing.assert_array_equal(jnp.from_dlpack(Foreign(x)), x, strict=True)


@pytest.mark.parametrize("use", [jnp.asarray, jnp.sin, compiled, grad(jnp.sum), vmap(jnp.sum)])
@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (np.ma.masked_less(CLEAN, 0), "the mask would be lost"),
        (CLEAN.astype(object), "dtype object|type object"),
        (pd.DataFrame({"name": ["a"], "size": [1.0]}), "dtype object|type DataFrame"),
    ],
    ids=["masked", "object", "mixed columns"],
)
def test_what_would_lose_its_meaning_is_refused(use, value, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        use(value)
