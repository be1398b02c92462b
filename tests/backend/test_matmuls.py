"""Matmuls of every layout, in blocks of every size, against NumPy on small whole numbers."""

import functools

import numpy as np
import pytest
import scipy.linalg

import lamina
import lamina.numpy as jnp
from backend.guarded import Guards
from backend.small_machines import shrunk
from lamina import lax
from lamina.backend.targets.cpu import host_target
from lamina.primitives.contraction import contract
from lamina.scipy.linalg import solve_triangular
from random_programs.machines import CPUS, quick_slice


def prepared(seed, machine, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setenv("LAMINA_CPU", machine)
    guards = Guards(monkeypatch, at_end=rng.random() < 0.7)
    if rng.random() < 0.6:
        guards.target = shrunk(host_target(), l2_bytes=int(rng.choice([512, 16384])), streams=4)
    return rng


def random_axes(rng):
    """The extent of each label, and the labels of both factors and of the result."""
    extents, groups = [], []
    for totals in ([1, 1, 3], [1, 5, 9, 24, 70], [8, 13, 33, 64, 150], [8, 19, 70, 300]):
        total = int(rng.choice(totals))
        parts = [total] if rng.random() < 0.6 or not groups else [3, max(total // 3, 2)]
        groups.append(list(range(len(extents), len(extents) + len(parts))))
        extents += parts
    batch, rows, columns, depth = groups
    orders = batch + rows + depth, batch + depth + columns, batch + rows + columns
    return extents, [rng.permutation(x).tolist() if rng.random() < 0.5 else x for x in orders]


def run_compiled(product, a, b, seed):
    """For two seeds in five, one factor is captured, and so may be packed beforehand."""
    if seed % 5 == 1:
        return lamina.jit(lambda x: product(x, b))(a)
    return lamina.jit(lambda y: product(a, y))(b) if seed % 5 == 3 else lamina.jit(product)(a, b)


@quick_slice(90, CPUS)
def test_a_matmul_of_views_equals_einsum(seed, machine, monkeypatch):
    rng = prepared(seed, machine, monkeypatch)
    extents, (left, right, result) = random_axes(rng)
    dtype = rng.choice(["float32", "float32", "float64", "int32", "float16"])
    keeps_zeros, has_epilogue = dtype != "int32" and rng.random() < 0.5, rng.random() < 0.5
    steps = [rng.choice([1] * 6 + [-1, 2], len(labels)).tolist() for labels in (left, right)]
    views = [tuple(slice(None, None, step) for step in each) for each in steps]
    a, b = (
        rng.integers(-2, 3, [extents[i] * abs(s) for i, s in zip(*pair, strict=True)]).astype(dtype)
        for pair in zip((left, right), steps, strict=True)
    )

    def product(x, y):
        total = contract(x[views[0]], left, y[views[1]], right, result, keeps_zeros)
        return jnp.maximum(total, -3) if has_epilogue else total

    def einsum(x, y):
        return np.einsum(x[views[0]].astype(float), left, y[views[1]].astype(float), right, result)

    expected = einsum(a, b)
    if keeps_zeros:
        for x in (a, b):
            x[rng.random(x.shape) < 2 / x.size] = np.nan
        expected = einsum(np.nan_to_num(a), np.nan_to_num(b))
        expected[einsum(np.isnan(a), b != 0) + einsum(a != 0, np.isnan(b)) > 0] = np.nan
    expected = np.maximum(expected, -3) if has_epilogue else expected
    actual = run_compiled(product, a, b, seed)
    np.testing.assert_array_equal(actual, expected.astype(dtype), strict=True)


@quick_slice(18, CPUS)
def test_a_convolution_and_its_gradients_equal_eager_ones(seed, machine, monkeypatch):
    rng = prepared(seed, machine, monkeypatch)
    channels = rng.choice([1, 3, 8, 20], 2)
    sizes = dict(
        zip("NHWCOI", [2, *rng.integers(5, 13, 2), channels[0], *channels[::-1]], strict=True)
    )
    layout = [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")][rng.integers(2)]
    taps = sizes | dict(zip("HW", rng.integers(1, 4, 2), strict=True))
    image, kernel = (
        rng.integers(-2, 3, [known[letter] for letter in order]).astype("float32")
        for known, order in ((sizes, layout[0]), (taps, layout[1]))
    )
    strides = rng.integers(1, 3, 2).tolist()

    def convolve(x, w):
        return lax.conv_general_dilated(x, w, strides, "SAME", dimension_numbers=layout)

    def all_three(x, w):
        result, pull_back = lamina.vjp(convolve, x, w)
        return result, *pull_back(jnp.sign(result))

    for actual, wanted in zip(
        *(f(image, kernel) for f in (lamina.jit(all_three), all_three)), strict=True
    ):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("has_epilogue", [False, True])
@pytest.mark.parametrize("labels", ["ik,kj", "ki,kj", "ik,jk", "ki,jk"])
def test_a_matmul_beyond_the_l2_cache_equals_einsum(labels, has_epilogue):
    rng, extents = np.random.default_rng(0), {"i": 541, "j": 803, "k": 600}
    a, b = (rng.integers(-2, 3, [extents[x] for x in side]) * 1.0 for side in labels.split(","))

    def product(numpy, x, y):
        total = numpy.einsum(f"{labels}->ij", x, y, optimize=True)
        return numpy.maximum(total, -3) if has_epilogue else total

    actual = lamina.jit(functools.partial(product, jnp))(a, b)
    np.testing.assert_array_equal(actual, product(np, a, b), strict=True)


@pytest.mark.parametrize("shape", [(96, 600, 96), (50, 300, 40)])
def test_a_matmuls_bits_do_not_depend_on_its_neighbours(shape):
    rows, depth, columns = shape
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.standard_normal(s, "float32") for s in ((rows, depth), (depth, columns), (96, 96))
    )
    _, beside = lamina.jit(lambda x, y, z: (z[:, :48] @ z[:48, :48], x @ y))(a, b, c)
    np.testing.assert_array_equal(beside, lamina.jit(jnp.matmul)(a, b))


@pytest.mark.parametrize("shape", [(12, 384, 1000), (1000, 384, 12), (40, 100, 4000)])
def test_a_thin_matmul_is_cut_only_along_its_result(shape):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, sides).astype("float32") for sides in (shape[:2], shape[1:]))
    np.testing.assert_array_equal(lamina.jit(jnp.matmul)(a, b), a @ b)


@quick_slice(36, CPUS)
def test_a_triangular_solve_reads_one_triangle_and_equals_scipys(seed, machine, monkeypatch):
    rng = prepared(seed, machine, monkeypatch)
    size, count = rng.choice([17, 48, 49, 100, 290]), rng.choice([2, 7, 16, 33, 70])
    dtype, (lower, transposed, unit) = rng.choice(["float32", "float64"]), rng.random(3) < 0.5
    a = (rng.standard_normal((size, size)) / size + 2 * np.eye(size)).astype(dtype)
    b = rng.standard_normal((size, count)).astype(dtype)
    options = {"lower": bool(lower), "trans": int(transposed), "unit_diagonal": bool(unit)}
    expected = scipy.linalg.solve_triangular(a.astype(float), b.astype(float), **options)
    unread = np.tri(size, k=0 if unit else -1, dtype=bool)
    a[unread.T if lower else unread] = np.nan
    actual = lamina.jit(functools.partial(solve_triangular, **options))(a, b)
    # The matrix is near a multiple of the identity, so errors are a few roundings of the largest.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=40 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("batch", "unroll"), [((), 1), ((3,), 2), ((33,), 1), ((64,), 1)])
def test_a_recurrent_gradient_equals_that_of_the_loop_written_out(batch, unroll, monkeypatch):
    Guards(monkeypatch, at_end=True)
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(shape) / 8 for shape in ((64, 64), (20, 64), (64,))]
    inputs, start = rng.standard_normal((17, *batch, 20)), np.zeros((*batch, 64))

    def step(weights, state, x):
        state = jnp.tanh(state @ weights[0] + x @ weights[1] + weights[2])
        return state, state

    def scanned(weights):
        states = lax.scan(functools.partial(step, weights), start, inputs, unroll=unroll)[1]
        return (states**2).sum()

    def written_out(weights):
        state, total = start, 0
        for x in inputs:
            state, _ = step(weights, state, x)
            total += (state**2).sum()
        return total

    actual, expected = lamina.jit(lamina.grad(scanned))(weights), lamina.grad(written_out)(weights)
    for one, other in zip(actual, expected, strict=True):
        # Only the order of float64 sums differs.
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-12 * np.abs(other).max())
