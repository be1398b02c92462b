"""Keys and samples are JAX's, which here is the oracle."""

import functools

import jax
import numpy as np
import pytest

import lamina
from lamina import random

NAMES = {"np": np, "table": np.arange(60.0).reshape(4, 5, 3) % 7 / 3, "p": np.arange(9.0) / 36}
EXACT = [
    "r.split(key, (2, 3)), r.fold_in(key, 2**32 - 1), r.PRNGKey(-5), r.PRNGKey(np.int32(-5))",
    "r.bits(key, (3, 50)), r.bits(key, (), 'uint32'), r.bits(key, (70,), 'uint8')",
    "r.uniform(key, (99,)), r.uniform(key, (3, 2), 'float32')",
    "r.randint(key, (99,), -3, 10**12), r.randint(key, (2, 9), np.arange(9), 7, 'int32')",
    "r.randint(key, (99,), 0, 2**32, 'uint32'), r.randint(key, (99,), -999, 999, 'int8')",
    "r.bernoulli(key, p), r.bernoulli(key, np.float32(0.3), (99,), 'high')",
    "r.rademacher(key, (40,)), r.geometric(key, 0.1, (40,))",
    "r.categorical(key, table), r.categorical(key, table, 1, (6, 4, 3))",
    "r.categorical(key, table, 1, (2, 4, 3), replace=False)",
    "r.permutation(key, 2000), r.permutation(key, table, 1), r.permutation(key, table, 1, True)",
    "r.choice(key, table, (2, 3), axis=1), r.choice(key, 9, (4,), False)",
    "r.choice(key, 9, (40,), p=p), r.choice(key, 9, (4,), False, p)",
]
CLOSE = [
    "r.uniform(key, (9,), float, -p, 5), r.normal(key, (99,)), r.normal(key, (9,), complex)",
    "r.normal(key, (99,), 'float32'), r.truncated_normal(key, -1, 2.5, (40,), 'float32')",
    "[f(key, (9,)) for f in (r.exponential, r.gumbel, r.laplace, r.logistic, r.cauchy, r.maxwell)]",
    "[f(key, 1.5, (40,)) for f in (r.pareto, r.rayleigh, r.wald, r.lognormal)]",
    "r.weibull_min(key, 2, 3, (9,)), r.triangular(key, 1, 2, 5, (9,))",
    "r.double_sided_maxwell(key, p[:2], 2, (9,)), r.orthogonal(key, 2, (2,), m=3)",
    "r.multivariate_normal(key, p[:2], np.array([[2, 1], [1, 3]]), (5,))",
    "r.gumbel(key, (9,), mode='high'), r.t(key, 3.0, (9,))",
    "r.gamma(key, table + 0.1)",
]


def evaluate(library, expression):
    def draw(key):
        return eval(expression, {"r": library.random, "key": key, **NAMES})

    return library.tree.leaves(library.jit(draw)(library.random.PRNGKey(2**40 + 3)))


@pytest.mark.parametrize("expression", EXACT + CLOSE)
def test_streams(expression):
    with jax.enable_x64(True):
        expected = evaluate(jax, expression)
    for result, wanted in zip(evaluate(lamina, expression), expected, strict=True):
        # The two libraries round elementary functions differently, most of all erf_inv.
        tolerance = 0 if expression in EXACT else 1e-5 if wanted.dtype == "float32" else 1e-10
        np.testing.assert_allclose(result, wanted, rtol=tolerance, strict=True)
        assert expression not in EXACT or result.tolist() == wanted.tolist()


def test_the_cipher_gives_its_published_answer():
    # Of Random123, for a key and a counter of zero.
    with lamina.disable_jit():
        assert random.fold_in(random.PRNGKey(0), 0).tolist() == [0x6B200159, 0x99BA4EFE]
    assert random.fold_in(random.PRNGKey(0), 0).tolist() == [0x6B200159, 0x99BA4EFE]


def test_a_batch_of_keys_draws_what_each_would():
    keys = random.split(random.PRNGKey(0), 5)

    def draw(key):
        return random.normal(random.fold_in(key, 1), (20,)), random.poisson(key, 12.0, (2,))

    for batch, *singly in zip(lamina.vmap(draw)(keys), *map(draw, keys), strict=True):
        np.testing.assert_array_equal(batch, singly)


def test_32_bit_mode(request):
    request.addfinalizer(functools.partial(lamina.config.update, "jax_enable_x64", True))
    lamina.config.update("jax_enable_x64", False)
    expression = "r.bits(key, (9,)), r.uniform(key, (9,)), r.randint(key, (9,), 0, 5)"
    for result, wanted in zip(evaluate(lamina, expression), evaluate(jax, expression), strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
    counts = np.asarray(random.poisson(random.key(0), 1e9, (100_000,)))
    assert counts.dtype == "int32" and counts.var() == pytest.approx(1e9, rel=0.02)
