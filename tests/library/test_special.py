"""Special functions against SciPy, which is also what most of them run eagerly."""

import functools
import math

import numpy as np
import pytest
import scipy.special

import lamina
from lamina import grad
from lamina.scipy import special
from lamina.test_util import check_grads

ENDS = [0, np.inf, np.nan]
POSITIVE = np.concatenate([np.geomspace(1e-30, 1e30, 61), np.linspace(0.03, 30, 200), [1, 2, 3]])
SIGNED = np.concatenate([POSITIVE, -np.linspace(0.013, 30, 101), [-1e-20], ENDS])
UNIT = np.concatenate([np.geomspace(1e-37, 1, 80), np.linspace(0, 1, 101), [-1, 2, np.nan]])
SHAPES = np.array([1e-9, 0.01, 0.5, 1, 2, 3.3, 9.9, 10, 57, 1e3, 5e4])[:, None]
AROUND = SHAPES + np.sqrt(SHAPES + 1) * np.array([-12, -4, -1, -0.01, 0, 0.3, 1, 1.2, 5, 25])
SMALL = np.array([0, 0.5, 1, 2.5, -1, np.nan])

# The arguments, and the error allowed in ULP. Where that is large, the problem itself magnifies
# rounding: by an exponent of hundreds in the far tails, or near a zero of the function.
TABLE = {
    "gammaln": ([np.append(POSITIVE[abs(POSITIVE - 1.9) > 0.095], [-2, *ENDS])], 8),
    "gammaln of negatives": ([-np.linspace(0.013, 30, 101)], 64),
    "gamma": ([np.append(SIGNED, [-3, 170.5, -170.5])], 16),
    "gammasgn": ([np.append(SIGNED, [-2, -0.0])], 0),
    "digamma": ([np.append(SIGNED, -2)], 256),
    "polygamma": ([np.arange(1, 5)[:, None], np.linspace(-3.3, 40, 52)], 64),
    "zeta": ([np.array([1, 1.01, 2, 7.5, 20])[:, None], np.geomspace(0.1, 50, 20)], 32),
    "betaln": ([SHAPES[:-3], SHAPES[:-3].T + 0.25], 128),
    "beta": ([SMALL[1:4, None], np.array([-0.25, 0.1, 7, 40])], 64),
    "gammainc": ([SHAPES, np.maximum(AROUND, 0.3)], 4096),
    "gammaincc": ([SHAPES, np.maximum(AROUND, 0.3)], 4096),
    "gammainc at ends": ([np.array([0, 1, np.inf, -1])[:, None], np.array([1, -1, *ENDS])], 8),
    "gammaincc for large shapes": ([1e7, 1e7 + 3e3 * np.linspace(-3, 4, 12)], 256),
    "betainc": ([SHAPES[:-1, None], SHAPES[1:-1], np.array([0, 1e-5, 0.1, 0.5, 0.93, 1, 2])], 8192),
    "erfcx": ([SIGNED], 1024),
    "ndtr": ([SIGNED], 1024),
    "log_ndtr": ([np.append(SIGNED, -np.geomspace(1, 1e15, 20))], 1024),
    "ndtri": ([UNIT], 8),
    "i0": ([SIGNED[:-2]], 32),
    "i1": ([SIGNED[:-2]], 32),
    "i0e": ([SIGNED], 32),
    "i1e": ([SIGNED], 32),
    "expit": ([SIGNED], 8),
    "logit": ([UNIT], 8),
    "xlogy": ([SMALL[:, None], SMALL], 8),
    "xlog1py": ([SMALL[:, None], SMALL], 8),
    "entr": ([SMALL], 8),
    "rel_entr": ([SMALL[:5, None], SMALL[:5]], 8),
    "kl_div": ([SMALL[:4, None], SMALL[:4]], 16),
    "boxcox": ([SMALL[:4, None], np.array([0, 1e-9, 0.5, -2])], 8),
    "boxcox1p": ([SMALL[:4, None], np.array([0, 1e-9, 0.5, -2])], 8),
    "poch": ([np.array([-3, -0.5, 0, 2, 14])[:, None], np.array([0, 1, 2, 2.25, 5])], 256),
    "factorial": ([np.arange(-1.0, 25)], 8),
    "comb": ([np.array([0.0, 5, 30])[:, None], np.arange(-1.0, 8)], 64),
}


def arguments_of(row, dtype):
    arrays = map(np.asarray, TABLE[row][0])
    return [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


@functools.cache
def compiled(dtype):
    def evaluate(table):
        return {row: getattr(special, row.split()[0])(*table[row]) for row in table}

    return lamina.jit(evaluate)({row: arguments_of(row, dtype) for row in TABLE})


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("row", TABLE)
def test_matches_scipy(row, dtype):
    name, arguments, facts = row.split()[0], arguments_of(row, dtype), np.finfo(dtype)
    with np.errstate(all="ignore"):
        exact = (x.astype("f8") if x.dtype.kind == "f" else x for x in arguments)
        wanted = getattr(scipy.special, name)(*exact).astype(dtype)
    for result in (compiled(dtype)[row], getattr(special, name)(*arguments)):
        assert result.dtype == dtype
        np.testing.assert_allclose(result, wanted, TABLE[row][1] * facts.eps, 1e3 * facts.tiny)


def test_gammaln_is_accurate_near_its_zeros():
    """SciPy is not, so these values were worked out to 50 digits."""
    result = lamina.jit(special.gammaln)(np.array([1 + 1e-5, 2 - 1e-5]))
    np.testing.assert_allclose(result, [-5.7720744027504826e-6, -4.2278111042416735e-6], rtol=1e-15)


def test_large_arguments_do_not_cancel():
    """SciPy loses digits here, so the values come from B(a, 1) = 1 / a and from a plain product."""
    large = np.array([1e3, 5e4, 1e15])
    np.testing.assert_allclose(special.betaln(large, 1), -np.log(large), rtol=1e-15)
    np.testing.assert_allclose(special.poch(large, 2), large * (large + 1), rtol=2e-14)


SLOPES = {
    "xlogy": (lambda x: special.xlogy(x, 2.0), 0.0, math.log(2)),
    "xlogy at zeros": (lambda y: special.xlogy(0.0, y), 0.0, 0),
    "gammaln": (special.gammaln, 1.0, -np.euler_gamma),
    "gammaln twice": (grad(special.gammaln), -0.5, math.pi**2 / 2 + 4),
    "log_ndtr low": (special.log_ndtr, -1e8, 1e8 + 1e-8),
    "log_ndtr high": (special.log_ndtr, 20.0, math.exp(-200) / math.sqrt(2 * math.pi)),
    "ndtri": (special.ndtri, 0.5, math.sqrt(2 * math.pi)),
    "erfcx": (special.erfcx, 1e10, -1e-20 / math.sqrt(math.pi)),
    "i0 twice": (grad(special.i0), 0.0, 0.5),
    "i1e": (special.i1e, 0.0, 0.5),
    "logit": (special.logit, 1e-200, 1e200),
    "boxcox": (lambda power: special.boxcox(3.0, power), 0.0, math.log(3) ** 2 / 2),
    "gammainc at 0": (lambda x: special.gammainc(1.0, x), 0.0, 1),
    # The continued fraction ends at a whole shape, but its derivative goes on.
    "gammaincc": (
        lambda a: special.gammaincc(a, 3.0),
        1.0,
        math.exp(-3) * (math.log(3) + np.euler_gamma) + scipy.special.exp1(3),
    ),
    "betainc": (lambda a: special.betainc(a, 1.0, 0.3), 2.0, 0.09 * math.log(0.3)),
}


@pytest.mark.parametrize(("function", "point", "expected"), SLOPES.values(), ids=SLOPES)
def test_slopes_at_edges(function, point, expected):
    # The largest error is that of exp(-200), from the rounding of its argument.
    np.testing.assert_allclose(grad(function)(point), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: special.gamma(x) + special.digamma(x) + special.multigammaln(x + 2, 3),
        lambda x: special.betaln(x, 30 * x[::-1]) + special.zeta(x + 1, x),
        lambda x: special.log_ndtr(3 - x) + special.ndtri(x / 13) + special.erfcx(x),
        lambda x: special.i0e(2 * x) + special.i1e(-x) + special.i1(x / 4),
    ],
)
def test_derivatives_match_finite_differences(function):
    check_grads(function, (lamina.numpy.array([0.4, 1.0, 2.0, 11.0]) / 1.1,), order=2)


def test_batching_and_half_precision():
    x = np.array([0.5, 1.5, 4], "f2")
    result = lamina.jit(lamina.vmap(lambda a: special.gammainc(a, x)))(x)
    assert result.dtype == "f2"
    np.testing.assert_allclose(result, scipy.special.gammainc(x[:, None], x), rtol=2**-10)


def test_bad_arguments_are_explained():
    with pytest.raises(TypeError, match="takes real floats"):
        special.gammaln(1j)
    with pytest.raises(ValueError, match="must be an integer"):
        special.polygamma(1.5, 1.0)
