import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import lamina
import lamina.numpy as jnp
from lamina import sparse
from lamina.test_util import check_grads
from sparse.samples import (
    assert_same_pattern,
    eagerly_and_jitted,
    holed,
    masked_softmax,
    shuffled_with_duplicates,
)

ROOT = Path(__file__).parents[2]
inf, nan = np.inf, np.nan


def there_and_back(x, axis=-1):
    """The softmax, and the cotangent that it gives for `x` itself."""
    result, pull_back = lamina.vjp(lambda x: sparse.softmax(x, axis), x)
    return result, *pull_back(x)


def check_there_and_back(found, x, dense, stored, axis):
    shares = masked_softmax(dense, stored, axis)
    slopes = shares * (dense - (shares * dense).sum(axis, keepdims=True))
    for result, wanted in zip(found, (shares, slopes), strict=True):
        assert_same_pattern(result, x)
        assert_allclose(result.todense(), wanted, rtol=1e-10, atol=1e-15)


@eagerly_and_jitted
@pytest.mark.parametrize("shape", [(16, 128), (16, 16, 128)])
def test_rows_of_a_matrix_or_an_uneven_batch_are_normalised(run, shape):
    dense = holed(shape)
    x, model = sparse.CSR.fromdense(dense), scipy.sparse.csr_array(dense.reshape(-1, 128))
    assert_array_equal(x.indptr, model.indptr)
    assert_array_equal(x.indices, model.indices)
    assert_array_equal(x.data, model.data)
    check_there_and_back(run(there_and_back)(x), x, dense, dense != 0, -1)


@eagerly_and_jitted
@pytest.mark.parametrize("shape", [(16, 128), (16, 16, 128)])
def test_every_sparse_and_dense_axis_of_coordinates_is_normalised(run, shape):
    dense, axes = holed(shape), range(len(shape))
    dense[3], dense[..., 5, :] = 0, 0
    for sparse_dim in range(1, len(shape) + 1):
        x = sparse.COO.fromdense(dense, sparse_dim)
        stored = dense.any(tuple(axes[sparse_dim:]), keepdims=True)
        assert_array_equal(x.coords, np.nonzero(stored)[:sparse_dim])
        found = run(lambda x: [there_and_back(x, axis) for axis in axes])(x)
        for axis in axes:
            check_there_and_back(found[axis], x, dense, stored, axis)


def test_indices_and_values_may_be_arguments_of_a_compiled_function():
    dense = np.array([[0, 3, 0, 9], [7, 0, 4, 5]], np.float32)

    @lamina.jit
    def normalise(coords, values):
        return sparse.softmax(sparse.COO((values, coords), (2, 4))).todense()

    found = normalise(np.array(np.nonzero(dense), np.int32), dense[dense != 0])
    assert found.dtype == np.float32
    assert_allclose(found, sparse.softmax(sparse.COO.fromdense(dense, 2)).todense(), rtol=1e-6)
    assert_allclose(found, masked_softmax(dense, dense != 0, 1), rtol=1e-6)


@eagerly_and_jitted
def test_a_matrix_with_no_entries_keeps_none(run):
    empty = sparse.CSR.fromdense(jnp.zeros((2, 3)))
    assert [x.nnz for x in run(there_and_back)(empty)] == [0, 0]


@eagerly_and_jitted
def test_both_functions_on_both_axes_of_a_disordered_matrix(run):
    data, indices, indptr = shuffled_with_duplicates()
    data[indices == 2] = 0  # A stored zero takes part.
    dense = scipy.sparse.csr_array((data, indices, indptr), (9, 7)).toarray()
    stored = scipy.sparse.csr_array((data**0, indices, indptr), (9, 7)).toarray() > 0

    def all_four(*parts):
        x = sparse.CSR(parts, (9, 7))
        return [[f(x, a).todense() for f in (sparse.softmax, sparse.log_softmax)] for a in (0, 1)]

    for axis, (shares, logarithms) in enumerate(run(all_four)(data, indices, indptr)):
        wanted = masked_softmax(dense, stored, axis)
        assert_allclose(shares, wanted)
        assert_allclose(logarithms, np.log(np.where(stored, wanted, 1)))


@pytest.mark.parametrize("function", [sparse.softmax, sparse.log_softmax])
def test_derivatives_to_second_order(function):
    data, *indices = shuffled_with_duplicates(count=20)
    check_grads(lambda data: function(sparse.CSR((data, *indices), (9, 7))).data, (data,), 2)


@eagerly_and_jitted
def test_an_array_too_large_to_number_costs_only_its_entries(run):
    last = 2**30 - 1
    coords = [[last, 0, last], [5, 5, 5], [last, last, last], [1, 1, 0]]
    x = sparse.COO((np.log([3.0, 7, 1]), coords), (2**30,) * 4)
    assert_allclose(run(sparse.softmax)(x).data, [0.75, 1, 0.25])


def test_half_precision_and_integers():
    dense = holed((3, 600))
    half = sparse.softmax(sparse.CSR.fromdense(dense.astype(np.float16)))
    assert half.dtype == np.float16
    assert_allclose(half.todense(), masked_softmax(dense, dense != 0, 1), rtol=2e-3)  # Two ULP.
    assert_allclose(sparse.softmax(sparse.CSR.fromdense(np.eye(2, dtype=int))).data, [1, 1])


def test_the_attention_example_learns():
    assert runpy.run_path(str(ROOT / "examples" / "graph_attention.py"))["main"]() > 0.9
