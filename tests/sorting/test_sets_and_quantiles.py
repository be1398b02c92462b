import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina.test_util import check_grads

RNG = np.random.default_rng(0)
NAMES = {
    "x": RNG.normal(size=(4, 11, 3)),
    "gaps": np.where(
        RNG.random((5, 9)) < [[0], [0.2], [0.5], [0.8], [1]], np.nan, RNG.random((5, 9))
    ),
    "w": RNG.integers(0, 4, 11),
    "i": RNG.integers(0, 9, (12, 2)),
    "j": RNG.integers(5, 14, 7),
    "many": RNG.integers(0, 999, (2, 400)),
    "q": np.array([0, 0.13, 0.5, 0.77, 1]),
    "none": np.zeros(0),
}
METHODS = (
    "linear lower higher nearest midpoint inverted_cdf interpolated_inverted_cdf hazen weibull"
)
METHODS += " median_unbiased normal_unbiased"
QUANTILES = [
    f"[np.quantile(x, q, 1, method=method) for method in {METHODS.split()}]",
    "np.median(x), np.median(i, 0), np.median(x, (2, 0), keepdims=True), np.median(x[0, 0, 0])",
    "np.percentile(x, [10, 95], -1, keepdims=True), np.percentile(i, 40)",
    "np.nanmedian(gaps, 1), np.median(gaps, 1), np.nanpercentile(gaps, 100 * q, 1)",
    "np.quantile(x, q, 1, method='inverted_cdf', weights=w)",
    "np.nanquantile(gaps[:3], 0.4, 1, method='inverted_cdf', weights=gaps[:1] + np.ones((3, 1)))",
    "np.median(none), np.median(np.array([[1, np.inf, np.inf], [0, 1, np.inf]]), 1)",
    "np.isin(many[0], many[1]), np.isin(i, j, invert=True)",
]
SETS = [
    "np.unique(i, True, True, True), np.unique(i % 2, True, True, True, axis=0)",
    "np.unique(i.T % 2, axis=-1), np.unique(none, True, True, True)",
    "np.unique(gaps, return_counts=True), np.unique(gaps, equal_nan=False)",
    "np.sort(np.unique_values(i)), np.unique_all(i), np.unique_counts(i), np.unique_inverse(i)",
    "np.union1d(i, j), np.setxor1d(i, j), np.setdiff1d(i, j), np.setdiff1d(j[:2], i[0], True)",
    "np.intersect1d(i, j), np.intersect1d(*many, return_indices=True), np.intersect1d(none, j)",
]


def assert_matches_numpy(expression, run):
    expected = eval(expression, {"np": np, **NAMES})
    results = run(lambda names: eval(expression, {"np": jnp, **names}))(NAMES)
    for result, wanted in zip(*map(lamina.tree.leaves, (results, expected)), strict=True):
        assert result.dtype == wanted.dtype
        np.testing.assert_allclose(result, wanted, rtol=1e-13, atol=1e-15, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about rows with no samples.
@pytest.mark.parametrize("expression", QUANTILES + SETS)
def test_eager(expression):
    assert_matches_numpy(expression, lambda function: function)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", QUANTILES[1:])
def test_compiled(expression):
    assert_matches_numpy(expression, lamina.jit)


def test_sized_results_are_padded_or_cut_short():
    def sized(x, y):
        return [
            *jnp.unique(x, True, True, True, size=6),
            *jnp.unique_counts(x, size=2),
            jnp.union1d(x, y, size=6, fill_value=9),
            *jnp.intersect1d(x, y, return_indices=True, size=3),
            jnp.setdiff1d(x, y, size=3),
            jnp.setxor1d(x, y, size=4),
        ]

    results = lamina.jit(sized)(np.array([3, 1, 1, 2, 5]), np.array([2, 3, 7]))
    assert [result.tolist() for result in results] == [
        *([1, 2, 3, 5, 1, 1], [1, 3, 0, 4, 1, 1], [2, 0, 0, 1, 3], [2, 1, 1, 1, 0, 0]),
        *([1, 2], [2, 1]),
        [1, 2, 3, 5, 7, 9],
        *([2, 3, 2], [3, 0, 5], [0, 1, 3]),
        [1, 5, 0],
        [1, 5, 7, 1],
    ]


def test_quantiles_are_differentiable_in_samples_and_fraction():
    check_grads(jnp.quantile, (NAMES["x"][0], 0.33), 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: lamina.jit(jnp.unique)(x), TypeError, "`unique` without a static `size`"),
        (lambda x: jnp.quantile(x, 1.5), ValueError, "from 0 to 1"),
        (lambda x: jnp.quantile(x, 0.5, method="best"), ValueError, "`method` must be one of"),
        (lambda x: jnp.quantile(x, 0.5, weights=x), ValueError, "inverted_cdf"),
        (lambda x: jnp.median(x * 1j), TypeError, "not defined for complex"),
        (lambda x: jnp.median(x, overwrite_input=True), NotImplementedError, "overwrite_input"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones(3))
