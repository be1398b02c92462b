"""`lamina.numpy` gives NumPy's values in JAX's dtypes, eagerly and compiled."""

import itertools
import pickle

import jax
import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from library.tables import (
    INPUTS,
    assert_same_types,
    assert_same_values,
    compiled,
    eagerly,
    evaluate,
    rows,
    types_in_jax,
)


def calls(names, *argument_lists):
    return [f"jnp.{name}({arguments})" for name in names.split() for arguments in argument_lists]


TABLES = {
    "creation": rows("""
        jnp.array([[1, 2], [3, 4]]); jnp.array([v[0], 2.0]); jnp.array([w, w], "float32")
        jnp.array([]); jnp.array(v, ndmin=3); jnp.asarray(i, float); jnp.array([True, 2])
        jnp.array([[n, 1], (2, n)]); jnp.zeros((2, 3)); jnp.ones(3, "int8"); jnp.full((2, 5), v)
        jnp.full(2, 1.5, int); jnp.zeros_like(m); jnp.ones_like(i, "float32", shape=(2,))
        jnp.full_like(k, 2.5); jnp.full_like(m, v); jnp.arange(5); jnp.arange(7, -3, -2)
        jnp.arange(0.5, 3, 0.25); jnp.arange(4, dtype="float32"); jnp.arange(3, 1); jnp.eye(3)
        jnp.eye(3, 5, 1, int); jnp.identity(2); jnp.tri(3, 4, -1, int); jnp.linspace(0, 1, 7)
        jnp.linspace(w, 2, 4, False, axis=1); jnp.linspace(2, 3, 1)
        jnp.linspace(0, 10, 4, dtype=int); jnp.linspace(0, 1, 5, retstep=True)
        jnp.logspace(0, 2, 3); jnp.geomspace(1, 16, 5); jnp.meshgrid(v, i, w[:2])
        jnp.meshgrid(v, w, sparse=True, indexing="ij"); jnp.indices((2, 3)); jnp.ix_(i, i)
        jnp.mgrid[0:2, 0:1:3j]; jnp.ogrid[0:2, 1:4]; jnp.r_[0:3, w, 1]; jnp.c_[w, w]
        jnp.fromfunction(lambda p, q: p + 2 * q, (2, 3)); jnp.hamming(5); jnp.kaiser(4, 2.0)
    """),
    "arithmetic": calls("add multiply maximum minimum", "m, v", "i, 2", "b, b[0]", "z, w", "h, 0.5")
    + calls("subtract divide hypot arctan2 logaddexp logaddexp2", "m, v", "i, 2", "1, w")
    + calls("negative abs sign square floor ceil trunc rint conj real imag fabs positive", "v", "i")
    + rows("""
        v ** 3; v ** -2; u ** 1.5; 2 ** w; i ** 3; i ** k; u ** i; z ** 2; jnp.float_power(u, i)
        jnp.reciprocal(v); abs(z); jnp.angle(z); jnp.round(w, 2); jnp.round(z, 1)
        jnp.clip(m, -0.5, v); jnp.clip(i, max=1); jnp.modf(w); divmod(i, 3); 7 // i; w % 0.3
        bytes_ // 7; bytes_ % 7; bytes_ + bytes_; np.float32(2) * v; np.ones(5) - v
        jnp.heaviside(i, 0.5)
    """),
    "transcendental": calls(
        "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos arctan sinh cosh "
        "tanh arcsinh arctanh deg2rad rad2deg sinc",
        "u",
        "k[0] // 3",
    )
    + calls("exp log sqrt sin tanh", "z")
    + rows("jnp.arccosh(1 + u); jnp.exp(h); jnp.sinc(w / 10)"),
    "logic": calls("equal not_equal less less_equal greater greater_equal", "k, i", "z, z.real")
    + calls("logical_and logical_or logical_xor", "b, i")
    + calls("isnan isinf isfinite iscomplex isreal logical_not", "odd", "i", "z")
    + calls("bitwise_and bitwise_or bitwise_xor left_shift right_shift", "i, k", "bytes_, 3")
    + rows("""
        ~i; ~b; b & b[0]; jnp.bitwise_count(i); jnp.isposinf(odd); jnp.isneginf(odd); jnp.signbit(i)
        jnp.isclose(odd, odd[:, None]); jnp.allclose(odd, odd, equal_nan=True)
        jnp.array_equal(v, m); jnp.array_equal(k, k); jnp.array_equiv(v, m); jnp.packbits(b, 1)
        jnp.unpackbits(bytes_, count=-3); jnp.packbits(b, bitorder="little"); v.view("int32")
        v.view("uint8"); z.view("float64"); s.view("complex128")
        m.T.copy().reshape(10, 2).copy().ravel().view("int64"); b.view("uint8")
    """),
    "reductions": calls(
        "sum prod max min mean var std any all ptp", "t", "k, 1", "m, (0, -1), keepdims=True"
    )
    + calls("argmax argmin cumsum cumprod", "m", "k, 0")
    + calls("nansum nanprod nanmax nanmin nanmean nanvar nanstd nancumsum nancumprod", "gaps, 1")
    + rows("""
        b.sum(); bytes_.sum(); i.sum(dtype="int8"); h.sum(0); h.mean(); i.mean(); b.mean(0); z.var()
        m.sum(1, where=b, initial=2); m.max(0, where=b, initial=-1); m.mean(1, where=b[0] | (i > 0))
        t.var(1, ddof=1); m.std(where=b); t.sum(()); b.max(0); b.cumsum(1); b.all(1, where=k > 1)
        empty.sum(0); empty.prod(0); empty.max(1); empty.min(0, initial=3); empty.any()
        empty.mean(0); t.argmax(1, keepdims=True); t.argmin(keepdims=True); jnp.nanargmax(gaps, 0)
        gaps.argmin(1); jnp.count_nonzero(k, 1); jnp.average(t, 2, u)
        jnp.average(w, weights=u, returned=True)
        jnp.cumulative_sum(k, axis=1, include_initial=True); jnp.cumulative_prod(w)
        jnp.corrcoef(t[0]); jnp.cov(t[0]); jnp.cov(w, u, ddof=0)
        jnp.cov(t[0].T, rowvar=False, aweights=u, fweights=i * i)
    """),
    "shapes": rows("""
        t.reshape(-1, 6); t.reshape((5, 12), order="F"); t.ravel("F"); t.flatten()
        empty.reshape(3, -1); t.T; t.mT; t.transpose(1, -1, 0); t.swapaxes(0, 2)
        jnp.moveaxis(t, (0, 1), (-1, 0)); jnp.rollaxis(t, 2, 1); jnp.rollaxis(t, 0, 3)
        jnp.expand_dims(m, (0, -1)); t[:1, :, :1].squeeze(); jnp.atleast_1d(n); jnp.atleast_2d(v, n)
        jnp.atleast_3d(v, m); jnp.broadcast_to(v, (2, 5)); jnp.broadcast_arrays(v, m, n)
        jnp.flip(t); jnp.fliplr(m); jnp.flipud(m); jnp.rot90(t, 3, (2, 0)); jnp.roll(m, 2)
        jnp.roll(t, (1, -7), (0, 2)); jnp.roll(m, n, 1); jnp.roll(v, -n - 5); jnp.tile(m, (2, 1, 2))
        jnp.tile(t, 2); jnp.resize(v, (3, 4)); jnp.repeat(m, 2, 0)
        jnp.repeat(v, np.array([0, 2, 1, 0, 3])); jnp.concatenate([m, k], 1); jnp.concatenate(t)
        jnp.concatenate([m, v], None); jnp.stack([v, w], -1); jnp.stack([n, 1.0])
        jnp.unstack(m, axis=1); jnp.vstack([m, v]); jnp.hstack([v, n]); jnp.hstack([m, m])
        jnp.dstack([m, m]); jnp.append(m, v); jnp.column_stack([v, m.T])
        jnp.block([[s, m], [v[None], v[None, :4]]]); jnp.split(m, 2); jnp.split(v, [1, 3])
        jnp.array_split(m, 3, 1); jnp.hsplit(s, 2); jnp.dsplit(t, [2]); jnp.delete(m, 1, 0)
        jnp.delete(v, slice(0, 4, 2)); jnp.insert(m, 1, v, 0); jnp.insert(m, 2, v[:4], 1)
        jnp.insert(v, np.array([3, 0]), v[:2]); jnp.insert(v, -1, 7)
    """),
    "padding": [
        f"jnp.pad(t[0], ((1, 9), (7, 2)), '{mode}')"
        for mode in ["constant", "edge", "wrap", "reflect", "symmetric", "maximum", "mean"]
    ]
    + rows("""
        jnp.pad(k, 1, constant_values=n); jnp.pad(m, (1, 2), constant_values=((1, 2), (3, 4)))
        jnp.pad(w, (3, 11), "reflect", reflect_type="odd")
        jnp.pad(w, 2, "symmetric", reflect_type="odd")
        jnp.pad(w, (2, 3), "linear_ramp", end_values=(1, -1))
        jnp.pad(k, 2, "minimum", stat_length=2); jnp.pad(w[:1], 2, "reflect"); jnp.pad(empty, 1)
        jnp.pad(b, [(0, 1)])
    """),
    "products": rows("""
        v @ v; m @ v; v @ m.T; s @ m; t @ w; s @ t; t @ t.mT; t[:, None] @ t.mT; k @ i; b @ b.T
        z @ z; h @ h.T; empty.T @ empty; jnp.dot(t, t.mT); jnp.dot(2, m); jnp.inner(t, m)
        jnp.vdot(z, z); jnp.vdot(m, m.T); jnp.outer(m, v); jnp.tensordot(t, m)
        jnp.tensordot(t, s, (1, 0)); jnp.tensordot(v, w, 0); jnp.vecdot(z, m); jnp.matvec(t, w)
        jnp.vecmat(z, m.T); jnp.kron(s, v); jnp.cross(t[..., :3], w[:3])
        jnp.cross(t, t[::-1] * 2, axis=0); jnp.cross(w[:2], w[2:]); jnp.einsum("ij->ji", m)
        jnp.einsum("ii", s); jnp.einsum("ii->i", s); jnp.einsum("ji,jk", s, m)
        jnp.einsum("...j,j...->...", t, t.T.mT); jnp.einsum("abc,bd->da", t, s)
        jnp.einsum("a,b", v, w); jnp.einsum("ij,jk,kl,l->i", s, s, m, w)
        jnp.einsum("ij,ij,ij->j", s, s, s, optimize=False); jnp.einsum(t, [0, 1, 2], w, [2], [1, 0])
        jnp.einsum("ij,ij->ij", s[:1], s); jnp.einsum("iji->j", t[:, :, :3])
        jnp.einsum("...a,ab,...b", s, s, t[..., :4]); jnp.einsum(",i->i", n, w)
    """),
    "matrices": rows("""
        jnp.diag(v, 2); jnp.diag(v, -1); jnp.diag(m, 1); jnp.diagflat(s[:2, :2])
        t.diagonal(-1, 2, 0); m.diagonal(9); t.trace(1, 1, 2); jnp.tril(t, 1); jnp.triu(k, -1)
        jnp.tril(b); jnp.vander(w, 3); jnp.vander(i, increasing=True); jnp.triu_indices(3, 1)
        jnp.tril_indices_from(m); jnp.diag_indices(3)
    """),
    "selection": rows("""
        jnp.where(b, m, 0); jnp.where(i, w, k); jnp.where(n > 1, 1, 2.0)
        jnp.select([b, k > 1], [m, v], 7)
        jnp.piecewise(w, [w < 0, w > 1], [lambda x: -x, 5, lambda x: x * x]); jnp.take(m, i)
        t.take(k, 1); jnp.take(v, i * 3, mode="wrap"); jnp.take(v, i * 3, mode="clip")
        jnp.take(m, 2, 1); jnp.take_along_axis(m, k, 0); jnp.take_along_axis(t, k[None, :, :2], 2)
        jnp.take_along_axis(t[:1], k[:3, :4, None], 2); jnp.choose(i, [v, w], mode="wrap")
        jnp.searchsorted(jnp.cumsum(u), 2 * m)
        jnp.searchsorted(np.array([0, 1, 1, 1, 3, np.inf, np.nan]), odd, "right"); jnp.isin(k, i)
        jnp.searchsorted(np.array([0, 1, 1, 1, 3, np.inf, np.nan]), odd)
        jnp.digitize(m, -jnp.cumsum(u)); jnp.digitize(k, np.arange(3), True)
        jnp.unravel_index(k * 5, (2, 3, 4)); jnp.histogram(t, 4)[1]
        jnp.ravel_multi_index((k, i), (4, 3), "wrap", "F")
        jnp.histogram(t, 5, (-1, 1), weights=t * t, density=True)
    """),
    "calculus": rows("""
        jnp.diff(t, 2, 1); jnp.diff(b); jnp.diff(w, prepend=0, append=u); jnp.ediff1d(m, 1, 2)
        jnp.gradient(s); jnp.gradient(t, 0.5, axis=1); jnp.gradient(w, jnp.cumsum(u))
        jnp.trapezoid(t, u); jnp.trapezoid(s, dx=2, axis=0); jnp.interp(2 * t, jnp.cumsum(u), w)
        jnp.unwrap(9 * t, axis=1); jnp.interp(t, jnp.cumsum(u), w, -9, 9); jnp.polyval(w, s)
        jnp.polyadd(w, u[:2]); jnp.polyder(w, 2); jnp.polysub(u[:2], w); jnp.polyint(w, 2, 1)
        jnp.apply_along_axis(lambda r: r[:2] * r.sum(), 1, t)
        jnp.vectorize(lambda p, q: p - q)(s[:, :1], w); jnp.apply_over_axes(jnp.sum, t, [0, 2])
        jnp.vectorize(lambda p, q: p @ q, signature="(m,n),(n)->(m)")(t, t[:, :1].mT.mT[:, 0])
    """),
}
# These must equal NumPy's to the bit, signed zeros included.
CORNERS = (
    calls("floor_divide remainder fmod", "odd, odd[:, None]", "ends, ends[:, None]")
    + calls("copysign nextafter heaviside", "odd, odd[:, None]")
    + calls("sign floor ceil trunc round abs signbit modf nan_to_num frexp", "odd")
    + calls("fmax fmin", "odd[1:], odd[1:, None]")
    + calls("left_shift right_shift", "ends, ends[:, None]")
    + rows("jnp.round(k * 15, -1); jnp.delete(w, n); jnp.choose(k, [t[0], w, 0, 1])")
    + rows("""
        jnp.ldexp(odd, jnp.array([[-1074], [-3], [0], [1023], [2000], [-2000]])); abs(ends); -ends
        ends ** jnp.array([[0], [5], [64], [2**40 + 1]]); jnp.spacing(odd[2:9]); jnp.frexp(h)
    """)
)


@pytest.mark.parametrize(
    ("table", "expression"), [(name, row) for name, table in TABLES.items() for row in table]
)
def test_matches_numpy_in_the_dtypes_of_jax(table, expression):
    expected, result = evaluate(np, expression, INPUTS), eagerly(expression)
    assert_same_values(result, expected)
    assert_same_types(result, types_in_jax(expression))
    staged = compiled(lamina, tuple(TABLES[table]))[expression]
    assert_same_values(staged, expected)
    assert_same_types(staged, result)


@pytest.mark.parametrize("expression", CORNERS)
def test_corner_cases_equal_numpy(expression):
    expected = np.asarray(evaluate(np, expression, INPUTS))
    for result in (eagerly(expression), compiled(lamina, tuple(CORNERS))[expression]):
        np.testing.assert_array_equal(result, expected, strict=True)
        is_zero = expected == 0
        np.testing.assert_array_equal(np.signbit(result)[is_zero], np.signbit(expected)[is_zero])


@pytest.mark.parametrize(
    "expression",
    rows("""
        jnp.nonzero(b); jnp.where(k > 1); jnp.argwhere(b); jnp.flatnonzero(i); m[b]
        jnp.bincount(k[0]); jnp.compress(np.array([True, False, True]), m, 0)
        jnp.bincount(k[0], w, 6); jnp.extract(b, m); jnp.trim_zeros(jnp.pad(i, 2))
        jnp.repeat(v, k[0])
    """),
)
def test_shapes_that_depend_on_values_work_eagerly(expression):
    assert_same_values(eagerly(expression), evaluate(np, expression, INPUTS))


JAX_ONLY = tuple(
    rows("""
        jnp.nonzero(b, size=4); jnp.nonzero(i, size=7, fill_value=-1); jnp.argwhere(b, size=20)
        jnp.bincount(i, length=3); jnp.repeat(v, k[0], total_repeat_length=9)
        jnp.nanargmin(gaps, 1); jnp.compress(i > 0, m, 1, size=4, fill_value=7)
        jnp.take(m, i * 2, 1, mode="fill"); jnp.put_along_axis(m, k[:, :1], 9, 1, inplace=False)
        jnp.put(m, i * 9, v, "wrap", inplace=False); jnp.place(m, b, v, inplace=False)
        jnp.fill_diagonal(m, v[:2], inplace=False); jnp.histogram(w)
        jnp.matmul(h, h.T, preferred_element_type="float32"); jnp.sum(i, promote_integers=False)
        jnp.unravel_index(i * 3, (2, 3))
        jnp.interp(t, jnp.cumsum(u), w, "extrapolate", "extrapolate"); jnp.bfloat16(v) * 2
        jnp.float32(n); round(w); jnp.delete(v, i[:2], assume_unique_indices=True)
    """)
)


@pytest.mark.parametrize("expression", JAX_ONLY)
def test_matches_jax_where_numpy_differs(expression):
    expected = compiled(jax, JAX_ONLY)[expression]
    for result in (eagerly(expression), compiled(lamina, JAX_ONLY)[expression]):
        assert_same_values(result, expected)
        assert_same_types(result, expected)


def test_promotion_is_that_of_jax():
    names = "bool int8 uint8 int32 uint32 int64 uint64 bfloat16 float16 float32 float64 complex64"
    values = [True, 1, 1.0, 1j, *(np.ones(2, jnp.dtype(name)) for name in names.split())]
    pairs = list(itertools.product(values, repeat=2))

    def results(api):
        return [f(x, y) for x, y in pairs for f in (api.numpy.multiply, api.numpy.divide)]

    with jax.enable_x64(True):
        expected = jax.eval_shape(lambda: results(jax))
    assert [x.dtype for x in results(lamina)] == [x.dtype for x in expected]
    assert [jnp.result_type(*pair) for pair in pairs] == [x.dtype for x in expected[::2]]


def test_python_numbers_stay_weak_until_they_meet_an_array():
    weak = jnp.sin(jnp.asarray(2) * 1.5)
    assert weak.weak_type
    assert (weak * jnp.ones(2, "float16")).dtype == "float16"
    assert jnp.zeros_like(weak).weak_type
    assert not jnp.array([1.0]).weak_type


def test_scalar_types_name_dtypes():
    assert np.dtype(jnp.float32) == jnp.float32 == np.float32 != jnp.float64
    assert isinstance(np.int8(1), jnp.int8)
    assert pickle.loads(pickle.dumps(jnp.bool_)) == jnp.bool_
    assert jnp.issubdtype(jnp.bfloat16, jnp.floating)
    assert not jnp.issubdtype(jnp.bfloat16, jnp.integer)
    assert jnp.isdtype(jnp.bfloat16, ("bool", "real floating"))
    assert jnp.finfo(jnp.bfloat16).eps == 2**-7
    assert jnp.iinfo(jnp.ones(1, jnp.int8)).max == 127


def test_numpy_functions_accept_arrays():
    x = jnp.arange(6.0).reshape(2, 3)
    assert (np.sum(x), np.mean(x), np.max(x), np.argmax(x), np.any(x)) == (15, 2.5, 5, 5, True)
    assert np.reshape(x, (3, 2)).shape == np.transpose(x).shape == (3, 2)
    assert x != None  # noqa: E711
