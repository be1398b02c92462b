"""Each sampler against SciPy's distribution, at ordinary and extreme parameters."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import lamina
import lamina.numpy as jnp
from lamina import random
from lamina.random.gamma_slope import log_slope
from lamina.test_util import check_grads

KEY = random.PRNGKey(1)
COUNT = 50_000
# A right sampler fails one of some hundred tests for one stream in a thousand.
LEVEL = 1e-5


def assert_fits(samples, cdf):
    """Kolmogorov and Smirnov's test. A sample stands for all that lies between its neighbours."""
    samples = np.sort(np.asarray(samples).ravel())
    assert not np.isnan(samples).any()
    with np.errstate(all="ignore"):
        ends = (np.nextafter(samples, samples.dtype.type(end)) for end in (-np.inf, np.inf))
        below, above = (cdf(end.astype(float)) for end in ends)
    ranks = np.arange(samples.size) / samples.size
    distance = max((below - ranks).max(), (ranks - above).max())
    assert distance < stats.kstwobign.isf(LEVEL) / np.sqrt(samples.size)


def assert_counts_fit(samples, distribution):
    """Pearson's test, over bins of about equal probability."""
    samples = np.asarray(samples, float).ravel()
    edges = np.unique(np.quantile(samples, np.linspace(0.001, 0.999, 40), method="lower"))
    edges = edges[distribution.cdf(edges) < 1 - 1e-9]
    observed = np.bincount(np.searchsorted(edges, samples), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * samples.size
    assert stats.chisquare(observed, expected).pvalue > LEVEL


def picking(p):
    return stats.rv_discrete(values=(np.arange(len(p)), np.divide(p, sum(p))))


def truncated(lower, upper):
    return stats.truncnorm(lower, upper).cdf


def two_sided_maxwell(loc, scale):
    return lambda x: 0.5 + np.sign(x - loc) * stats.maxwell.cdf(abs(x - loc) / scale) / 2


# For each sampler: its parameters' values, and the distribution function that they give.
CONTINUOUS = {
    "normal": ([()], lambda: stats.norm.cdf),
    "exponential": ([()], lambda: stats.expon.cdf),
    "gumbel": ([()], lambda: stats.gumbel_r.cdf),
    "laplace": ([()], lambda: stats.laplace.cdf),
    "logistic": ([()], lambda: stats.logistic.cdf),
    "cauchy": ([()], lambda: stats.cauchy.cdf),
    "maxwell": ([()], lambda: stats.maxwell.cdf),
    "double_sided_maxwell": ([(1.0, 5.0), (2.0, 3.0)], two_sided_maxwell),
    "lognormal": ([(0.5,), (30.0,)], lambda sigma: stats.lognorm(sigma).cdf),
    "pareto": ([(3.0,), (0.01,)], lambda b: stats.pareto(b).cdf),
    "rayleigh": ([(2.0,), (1e-30,)], lambda scale: stats.rayleigh(0, scale).cdf),
    "wald": ([(2.0,), (1e-3,), (1e9,), (3e38,)], lambda mean: stats.invgauss(mean).cdf),
    "weibull_min": (
        [(1.0, 4.0), (3.0, 2.0), (1.0, 0.05)],
        lambda s, c: stats.weibull_min(c, 0, s).cdf,
    ),
    "triangular": (
        [(1.0, 2.0, 5.0), (0.0, 0.0, 1e30)],
        lambda a, peak, b: stats.triang((peak - a) / (b - a), a, b - a).cdf,
    ),
    "truncated_normal": (
        [(-1.0, 2.0), (-np.inf, 0.0), (2.9, 9.0), (3.1, 3.5), (8.0, np.inf), (-51.0, -50.0)],
        truncated,
    ),
    "gamma": ([(1e-3,), (0.5,), (1.0,), (7.0,), (1e8,), (2.0**43,)], lambda a: stats.gamma(a).cdf),
    "loggamma": ([(0.01,), (7.0,)], lambda a: stats.loggamma(a).cdf),
    "chisquare": ([(3.0,)], lambda df: stats.chi2(df).cdf),
    "beta": (
        [(2.0, 5.0), (1e-3, 2e-3), (1e4, 3.0), (2.0**36, 2.0**36)],
        lambda a, b: stats.beta(a, b).cdf,
    ),
    "t": ([(4.0,), (0.05,), (np.inf,)], lambda df: stats.t(df).cdf),
    "f": ([(3.0, 7.0), (0.1, 0.1), (1e11, 1e11)], lambda a, b: stats.f(a, b).cdf),
    "generalized_normal": ([(1.5,), (60.0,)], lambda p: stats.gennorm(p).cdf),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name, dtype):
    values, distribution = CONTINUOUS[name]
    for parameters in values:
        samples = getattr(random, name)(KEY, *parameters, shape=(COUNT,), dtype=dtype)
        assert (samples.shape, samples.dtype) == ((COUNT,), dtype)
        assert_fits(samples, distribution(*parameters))


@pytest.mark.parametrize("name", ["normal", "truncated_normal", "gamma"])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_the_other_float_types(name, dtype):
    values, distribution = CONTINUOUS[name]
    for parameters in values:
        samples = getattr(random, name)(KEY, *parameters, shape=(COUNT,), dtype=dtype)
        assert_fits(samples, distribution(*parameters))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_uniform_keeps_its_range_and_its_mean(dtype):
    largest = float(jnp.finfo(dtype).max)
    for low, high in [(0.0, 1.0), (100.0, 101.0), (-largest, largest)]:
        samples = random.uniform(KEY, (100_000,), dtype, low, high)
        assert_fits(samples, stats.uniform(low, high - low).cdf)
        assert low <= samples.min() and samples.max() < high
    assert np.asarray(random.uniform(KEY, (100_000,), dtype), float).mean() == pytest.approx(
        0.5, abs=0.003
    )


def test_truncated_normal_stays_inside_after_rounding():
    samples = random.truncated_normal(KEY, 3.1, 3.5, (COUNT,), "bfloat16").astype(float)
    assert samples.min() > 3.1 and samples.max() < 3.5


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_poisson(dtype):
    for lam in [0.5, 3.0, 9.0, 11.0, 50.0, 500.0]:
        samples = np.asarray(random.poisson(KEY, lam, (400_000,), dtype))
        assert samples.dtype == dtype
        assert_counts_fit(samples, stats.poisson(lam))
        assert samples.mean() == pytest.approx(lam, rel=0.01)
        assert samples.var() == pytest.approx(lam, rel=0.03)


def test_poisson_at_extremes():
    lam = np.array([0.0, 1e30, np.inf, -1.0, np.nan, 1e-30])
    assert random.poisson(KEY, lam).tolist() == [0, 2**63 - 1, 2**63 - 1, -1, -1, 0]
    assert random.poisson(KEY, 1e3, (), "int8") == 127
    for lam in (1e9, 1e18):
        samples = np.asarray(random.poisson(KEY, lam, (400_000,), "int64"))
        assert samples.var() == pytest.approx(lam, rel=0.02)
        assert_fits((samples - lam) / lam**0.5, stats.norm.cdf)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_binomial(dtype):
    for n, p in [(1.0, 0.3), (20.0, 0.4), (21.0, 0.5), (100.0, 0.85), (1e7, 0.3), (1e12, 3e-12)]:
        assert_counts_fit(random.binomial(KEY, n, p, (COUNT,), dtype), stats.binom(n, p))


def test_binomial_at_extremes():
    n, p = np.array([[0, 5, 5, np.inf, 1e300, -1, 5, 5], [0.5, 0, 1, 0.7, 0.5, 0.5, 2, np.nan]])
    expected = [0, 0, 5, np.inf, 5e299, np.nan, np.nan, np.nan]
    np.testing.assert_array_equal(random.binomial(KEY, n, p), expected)


def test_integers_and_coins():
    assert_counts_fit(random.randint(KEY, (COUNT,), -100, 100, "int8"), stats.randint(-100, 100))
    assert_counts_fit(random.bits(KEY, (COUNT,), "uint16"), stats.randint(0, 2**16))
    assert_counts_fit(random.bernoulli(KEY, jnp.bfloat16(2**-9), (COUNT,)), stats.bernoulli(2**-9))
    for p in (0.3, 1e-12):
        assert_counts_fit(random.geometric(KEY, p, (COUNT,)), stats.geom(p))
    values, counts = np.unique(random.rademacher(KEY, (100_000,)), return_counts=True)
    assert values.tolist() == [-1, 1]
    np.testing.assert_allclose(counts / 100_000, 0.5, atol=0.01)


@pytest.mark.parametrize(
    ("p", "axis"),
    [([0.25] * 4, -1), ([[0.1, 0.9], [0.5, 0.5]], 1), ([[0.5, 0.1], [0.5, 0.9]], 0)],
    ids=str,
)
@pytest.mark.parametrize(("shape", "dtype"), [((10_000,), "float32"), ((5000, 2), "float64")])
def test_categorical(p, axis, shape, dtype):
    chances = np.moveaxis(np.array(p), axis, -1)
    shape = (*shape, *chances.shape[:-1])
    samples = random.categorical(KEY, (np.log(p) - 42).astype(dtype), axis, shape)
    assert samples.shape == shape
    for column, own in zip(samples.reshape(10_000, -1).T, np.atleast_2d(chances), strict=True):
        assert_counts_fit(column, picking(own))


def test_choices_depend_only_on_the_ratios_of_their_weights():
    for offset in (-1e7, 1e7):  # Where neighbouring floats are 1 apart.
        logits = np.float32([0, 1, 0, -1])
        samples = random.categorical(KEY, logits + np.float32(offset), shape=(COUNT,))
        assert_counts_fit(samples, picking(np.exp(logits.astype(float))))
    for unit in (2.0**-149, 2.0**126):
        samples = random.choice(KEY, 4, (COUNT,), p=np.float32([0, unit, 3 * unit, 2 * unit]))
        assert samples.min() == 1
        assert_counts_fit(samples - 1, picking([1, 3, 2]))


def test_limits_of_the_gamma_family():
    shape, segment = {"shape": (COUNT,), "dtype": "float32"}, stats.uniform(-1, 2).cdf
    assert_fits(3 * random.f(KEY, 3.0, np.inf, **shape), stats.chi2(3).cdf)
    assert_fits(random.generalized_normal(KEY, np.inf, **shape), segment)
    for p in (0.02, np.inf):
        assert_fits(random.ball(KEY, 1, p, **shape), segment)
    corners = random.dirichlet(KEY, np.array([1e-39, 3e-39]), **shape)
    assert_counts_fit(corners[:, 1], stats.bernoulli(0.75))
    assert_counts_fit(random.beta(KEY, 1e-39, 3e-39, **shape), stats.bernoulli(0.25))


def test_multinomial_keeps_its_total_whatever_the_dtype_of_its_chances():
    assert random.multinomial(KEY, 1001, jnp.full(2, 0.5, "bfloat16")).sum() == 1001


def test_truncated_normal_with_no_room_between_its_bounds():
    samples = random.truncated_normal(KEY, np.array([1.0, 2.0]), 1.0)
    np.testing.assert_array_equal(samples, [1, np.nan])


def test_choice_and_permutation():
    p = np.array([1.0, 0.0, 2.0, 5.0])
    assert_counts_fit(random.choice(KEY, 4, (COUNT,), p=p.astype("float16")), picking(p))
    assert sorted(random.choice(KEY, 4, (3,), False, p).tolist()) == [0, 2, 3]
    assert random.choice(KEY, 0, (0,)).shape == (0,)
    orders = np.asarray(
        lamina.vmap(lambda key: random.permutation(key, 4))(random.split(KEY, 6000))
    )
    assert (np.sort(orders) == np.arange(4)).all()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > LEVEL


def test_dirichlet_multinomial_and_ball():
    for alpha in (np.array([0.5, 2, 4]), np.array([1e-4, 2e-4, 1e-4])):
        samples = np.asarray(random.dirichlet(KEY, alpha, (COUNT,), "float32"))
        np.testing.assert_allclose(samples.sum(-1), 1, rtol=1e-6)
        assert_fits(samples[:, 1], stats.beta(alpha[1], alpha.sum() - alpha[1]).cdf)
    counts = np.asarray(random.multinomial(KEY, 40, np.array([0.1, 0, 0.6, 0.3]), shape=(COUNT, 4)))
    assert (counts.sum(-1) == 40).all() and not counts[:, 1].any()
    assert_counts_fit(counts[:, 2], stats.binom(40, 0.6))
    radii = np.linalg.norm(random.ball(KEY, 3, 1.5, (COUNT,)), 1.5, -1)
    assert_fits(radii**3, stats.uniform.cdf)


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
@pytest.mark.parametrize("size", [1, 3, 5])
def test_multivariate_normal(method, size):
    rng = np.random.default_rng(size)
    mean, factor = rng.normal(size=size), rng.normal(size=(size, size))
    cov = factor @ factor.T + size * np.eye(size)

    def draw(key):
        return random.multivariate_normal(key, mean, cov, (10_000,), method=method)

    for samples in (draw(KEY), lamina.jit(draw)(KEY)):
        white = linalg.solve_triangular(np.linalg.cholesky(cov), (samples - mean).T, lower=True)
        assert_fits(white, stats.norm.cdf)
        np.testing.assert_allclose(np.cov(white), np.eye(size).squeeze(), atol=0.06)


def test_multivariate_normal_takes_diagonals_batches_and_singular_matrices():
    vector = np.array([4.0, 5.0, 6.0])
    for mean, cov in [(0.0, 0.1), (5.0, vector), (-vector, 5.0), (-vector, vector)]:
        samples = random.multivariate_normal(KEY, mean, cov, (1000,))
        assert samples.shape == (1000, *np.broadcast(mean, cov).shape)
        assert_fits((samples - mean) / np.sqrt(cov), stats.norm.cdf)
    batch = random.multivariate_normal(KEY, 1.0, vector[:, None, None] * np.eye(2), (1000, 3))
    assert_fits((batch - 1) / np.sqrt(vector)[:, None], stats.norm.cdf)
    line = random.multivariate_normal(KEY, 0.0, np.outer(vector, vector), (1000,), method="eigh")
    np.testing.assert_allclose(line / vector, line[:, :1] / 4 * np.ones(3), atol=1e-6)


def test_orthogonal_matrices_are_uniform():
    q = np.asarray(random.orthogonal(KEY, 3, (5000,)))
    np.testing.assert_allclose(q @ q.mT, np.broadcast_to(np.eye(3), q.shape), atol=1e-12)
    assert_fits(q[:, 0, 0], stats.uniform(-1, 2).cdf)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 1e-4)])
def test_a_gamma_sample_moves_with_its_quantile(dtype, tolerance):
    # The tolerances are those of the finite difference, and of float32's cancellation.
    a, u = np.meshgrid([0.05, 0.5, 1, 2.9, 3.1, 20, 1e3, 1e5], [0.01, 0.3, 0.7, 0.99, 0.9999])
    x, above, below = (special.gammaincinv(a * (1 + h), u) for h in (0, 1e-5, -1e-5))
    slope = lamina.jit(log_slope)(*(array.astype(dtype) for array in (a, x, np.log(x))))
    np.testing.assert_allclose(slope, np.log(above / below) / (2e-5 * a), rtol=tolerance)


def test_gradients_of_expectations_are_unbiased():
    def mean(a, sampler):
        return sampler(KEY, a, (COUNT,)).mean()

    gradient = lamina.jit(lamina.grad(mean), static_argnums=1)
    for a in (0.3, 40.0):
        assert gradient(a, random.gamma) == pytest.approx(1, rel=0.03)
    for a in (1e-4, 2.0):  # Nearly every sample of the first underflows.
        assert gradient(a, random.loggamma) == pytest.approx(special.polygamma(1, a), rel=0.03)


def test_the_gamma_slope_has_a_derivative_of_its_own():
    a, x = np.array([0.5, 4.0, 9.0]), np.array([1.0, 7.0, 5.0])
    check_grads(lamina.jit(lambda a, x: log_slope(a, x, jnp.log(x))), (a, x), 1, ["rev"])


def test_bounds_are_differentiable():
    def draw(low, high):
        return random.uniform(KEY, (4,), float, low, high) + random.truncated_normal(KEY, low, high)

    check_grads(draw, (np.array([-1.0, 4.0, 7.0, -5.0]), np.array([1.0, 5.0, 9.0, -4.0])), 1)
