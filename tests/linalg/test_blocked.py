"""The factorisations that are made of ordinary ops, as GPUs have them."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import lax
from lamina.backend.passes import lower_linalg
from lamina.backend.passes.lower_linalg import blocked
from lamina.backend.pipeline import run_passes
from lamina.backend.targets.cpu import host_target
from lamina.backend.targets.gpu import gpu_target
from lamina.core.lowering import lower
from lamina.driver.cache import code_for
from lamina.driver.executable import Executable
from lamina.scipy import linalg as jsl
from linalg.matrices import adjoint, assert_close, definite, general, invertible
from random_programs.machines import GPUS

CPU = dataclasses.replace(host_target(), largest_own_spectrum=32)


def on_cpu(function, *arguments):
    """A CPU would not choose them, but runs larger matrices than the simulated GPU has time for."""
    program, constants = lower(lamina.jit(function).lower(*arguments).traced.graph, "blocked")
    choices = {"_has_routine": lambda *_: False, "_direct": lambda *_: blocked}
    with mock.patch.multiple(lower_linalg, **choices):
        code, sites = code_for(program, "a test", CPU)
    assert not code.functions
    return list(Executable(code, program.body.type, constants, sites)(*arguments))


def on_gpu(function, *arguments):
    placed = lamina.device_put(arguments, GPUS[0])
    return lamina.tree.leaves(lamina.jit(function)(*placed))


def check(run, function, *arguments):
    with lamina.disable_jit():
        expected = lamina.tree.leaves(function(*arguments))
    assert_close(run(function, *arguments), expected)


SQUARES = [
    (on_cpu, (17, 17), "complex128"),
    (on_cpu, (3, 40, 40), "float32"),
    (on_cpu, (203, 203), "float64"),
    (on_gpu, (27, 27), "float64"),
]


@pytest.mark.parametrize(("run", "shape", "dtype"), SQUARES)
def test_cholesky(run, shape, dtype):
    a = definite(*shape, dtype=dtype)
    for matrix in (
        a + np.triu(np.full_like(a, np.nan), 1),
        a - 1.5 * np.eye(shape[-1], dtype=dtype),
    ):
        check(run, lambda x: jsl.cholesky(x, lower=True), matrix)


@pytest.mark.parametrize(
    ("run", "shape", "dtype"),
    [*SQUARES, (on_cpu, (150, 19), "complex128"), (on_cpu, (5, 30), "float64")],
)
def test_lu_and_qr_are_those_of_lapack(run, shape, dtype):
    a = invertible(*shape, dtype=dtype) if shape[-1] == shape[-2] else general(*shape, dtype=dtype)
    check(run, lambda x: (lax.linalg.lu(x), jnp.linalg.qr(x, "complete")), a)


def test_a_singular_matrix_has_factors():
    a = general(20, 20)
    a[:, [3, 11]] = 0
    check(on_cpu, lambda x: (lax.linalg.lu(x), jnp.linalg.qr(x)), a)


@pytest.mark.parametrize("trans", [0, 2])
@pytest.mark.parametrize("is_lower", [False, True])
@pytest.mark.parametrize(("run", "size", "columns"), [(on_cpu, 131, 1), (on_gpu, 21, 9)])
def test_triangular_solves(run, size, columns, is_lower, trans):
    a, b = definite(size, size, dtype="complex128"), general(size, columns, dtype="complex128")
    check(run, lambda a, b: jsl.solve_triangular(a, b, trans, is_lower), a, b)


@pytest.mark.parametrize(
    ("run", "shape", "dtype"), [(on_cpu, (32, 32), "complex64"), (on_gpu, (2, 9, 9), "float64")]
)
def test_eigh_and_svd(run, shape, dtype):
    a = definite(*shape, dtype=dtype)
    parts = run(lambda x: (*jnp.linalg.eigh(x), *jnp.linalg.svd(x[..., 2:], False)), a)
    values, vectors, u, s, vh = map(np.asarray, parts)
    assert_close(values, np.linalg.eigvalsh(a))
    assert_close(vectors * values[..., None, :] @ adjoint(vectors), a)
    assert_close(u * s[..., None, :] @ vh, a[..., 2:])


def test_a_gpu_needs_no_lapack_at_any_size():
    a = lamina.ShapeDtypeStruct((3000, 3000), "float32")
    traced = lamina.jit(lambda x: (jnp.linalg.inv(x), jnp.linalg.cholesky(x), jnp.linalg.qr(x)))
    program = lower(traced.lower(a).traced.graph, "large")[0]
    text = str(run_passes(program, gpu_target("sm_90"), "lower-linalg"))
    assert "lamina.lapack" not in text and "triangular_solve" not in text
