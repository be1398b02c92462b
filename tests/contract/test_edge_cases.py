"""Faults that users of array compilers have reported, cut down, each with its right value."""

import itertools
import math

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lamina.numpy as jnp
from lamina import grad, hessian, lax, random, sparse, vmap
from lamina.scipy.sparse.linalg import cg, gmres
from lamina.scipy.special import xlogy

a = jnp.array
A = np.array([[4.0, 1.0], [1.0, 3.0]])
KEY = random.PRNGKey(1)


def close(found, expected, rtol=1e-14):
    """By default, to a few roundings."""
    assert_allclose(found, expected, rtol=rtol)


class TestSolvers:
    def test_a_root_that_is_a_tree_with_an_integer_beside_it(self, run):
        def root(p):
            return lax.custom_root(
                lambda x: [x[0] ** 2 - p],
                [1.0],
                lambda f, x: ([p**0.5], 7),
                lambda g, y: [y[0] / g([1.0])[0]],
                has_aux=True,
            )[0][0]

        close(run(grad(root))(9.0), 1 / 6)

    def test_a_root_whose_tangents_come_from_another_solver(self, run):
        def total(b):
            solvers = lambda f, x: jnp.linalg.solve(A, b), lambda g, y: cg(g, y)[0]
            return lax.custom_root(lambda x: A @ x - b, jnp.zeros(2), *solvers).sum()

        close(run(grad(total))(jnp.ones(2)), [2 / 11, 3 / 11])

    def test_running_out_of_iterations(self, run):
        shift = jnp.roll(jnp.eye(6), 1, 0)
        assert run(lambda b: gmres(shift, b, restart=2, maxiter=5)[1])(jnp.eye(6)[0]) == 5
        assert run(lambda b: cg(A, b, maxiter=1)[1])(a([1.0, 2.0])) == 1

    @pytest.mark.parametrize("solve", [cg, gmres])
    def test_a_right_hand_side_of_any_scale(self, run, solve):
        solution = run(lambda scale: solve(A, scale * a([5.0, 4.0]))[0])
        for scale in (0.0, 1e-20, 1e-170, 1e170):
            close(solution(scale), [scale, scale], 1e-5)

    def test_the_gradient_through_a_hermitian_operator(self, run):
        operator = a([[2, 1j], [-1j, 3]])
        close(run(grad(lambda t: cg(operator, t * a([0j, 1.0]))[0][0].imag))(1.0), -0.2)

    def test_one_singular_matrix_in_a_batch(self, run):
        x = run(jnp.linalg.solve)(a([A, a(A).at[1].set(0)]), jnp.ones((2, 2, 1)))
        assert jnp.isfinite(x).all((1, 2)).tolist() == [True, False]


class TestLoopsAndBranches:
    def test_reverse_mode_takes_each_lanes_own_steps(self, run):
        def settle(v):
            return lax.while_loop(lambda u: u > 1.5, lambda u: jnp.sqrt(u - 1), v)

        close(run(grad(lambda x: vmap(settle)(x).sum()))(a([0.5, 26.0])), [1, 0.0125])
        assert run(grad(lambda x, n: lax.fori_loop(0, n, lambda i, u: u * x, 1.0)))(2.0, 5) == 80

    def test_an_untaken_branch_does_not_poison_a_gradient(self, run):
        def slope(choose):
            return run(grad(lambda w: vmap(lambda x: choose(w, x))(a([0.0, 4.0])).sum()))(3.0)

        assert slope(lambda w, x: lax.cond(x > 0, lambda: w / x, lambda: w)) == 1.25
        assert slope(lambda w, x: lax.select(x > 0, w / x, w)) == 1.25

    def test_weak_carries_promote_one_after_another(self, run):
        def step(c, x):
            return (c[0] + x, c[1] + c[0], c[2] + c[1]), None

        carries = run(lambda xs: lax.scan(step, (0.0, 0.0, 0.0), xs)[0])(jnp.ones(4, "float32"))
        assert carries == (4, 6, 4) and all(carry.dtype == "float32" for carry in carries)

    def test_a_scan_of_no_steps(self, run):
        carry, ys = run(lambda xs: lax.scan(lambda c, x: (c + x.sum(), x), 2.0, xs))(
            jnp.zeros((0, 3))
        )
        assert carry == 2 and ys.shape == (0, 3)

    def test_an_update_in_place_reads_the_old_values(self, run):
        shifted = run(lambda x: (-x).at[1:].set((-x)[:-1])[None])(jnp.arange(8).reshape(4, 2))
        assert shifted.ravel().tolist() == [0, -1, 0, -1, -2, -3, -4, -5]

    def test_the_gradient_of_updates_in_branches_is_linear_in_time_and_memory(self, run):
        def step(i, b):
            return lax.cond(b[i - 1] > 0, lambda: b.at[i].set(jnp.sin(b[i - 1])), lambda: b)

        # Were each step to copy or save a row, this would move 160 GB.
        count = 100_000
        gradient = grad(lambda x: vmap(lambda row: lax.fori_loop(1, count, step, row))(x).sum())
        values = np.array(
            [*itertools.accumulate(range(count - 2), lambda x, _: math.sin(x), initial=1)]
        )
        expected = np.zeros((2, count))
        expected[:, 0] = 1 + np.cumprod(np.cos(values)).sum()
        close(run(gradient)(jnp.ones((2, count))), expected, count * 1e-15)


class TestGradientsAtEdges:
    def test_a_value_that_is_not_used(self, run):
        chosen = grad(lambda x: jnp.where(x > 4, jnp.sqrt(x - 4), 3 * x).sum())
        close(run(chosen)(a([1.0, 4.0, 8.0])), [3, 3, 0.25])
        close(run(grad(lambda x: jnp.log(x).at[0].set(x[0]).sum()))(a([0.0, 2.0])), [1, 0.5])

    def test_powers_and_logarithms_at_zero(self, run):
        def powers(x):
            return (x ** a([0.0, 1.0, 2.0])).sum()

        assert (run(grad(powers))(0.0), run(hessian(powers))(0.0)) == (1, 2)
        close(run(grad(xlogy))(0.0, 2.0), math.log(2))

    def test_tails_that_would_cancel(self, run):
        close(run(grad(jnp.expm1))(-50.0), math.exp(-50))
        close(run(grad(jnp.tanh))(25.0), 4 * math.exp(-50))

    def test_squares_that_would_overflow_or_underflow(self, run):
        close(run(grad(jnp.arctan2))(1e200, 1e200), 5e-201)
        close(run(grad(lambda y: 1e-200 / y))(1e-200), -1e200)

    def test_a_zero_factor_and_a_tie(self, run):
        close(run(grad(jnp.prod))(a([3.0, 0.0, 2.0])), [0, 6, 0])
        close(run(grad(lambda x: jnp.cumprod(x).sum()))(a([3.0, 0.0, 2.0])), [1, 9, 0])
        close(run(grad(jnp.max))(a([2.0, 1.0, 2.0])), [0.5, 0, 0.5])


class TestIeeeAndIntegers:
    @pytest.mark.parametrize("length", [3, 100, 5000, 100_000])
    def test_one_nan_is_the_extreme(self, run, length):
        x = jnp.ones(length).at[length // 3].set(nan)
        assert np.isnan(run(lambda x: (jnp.max(x), jnp.min(x)))(x)).all()

    def test_order_and_signs(self, run):
        assert run(jnp.argsort)(a([-nan, 0.0, -0.0, -inf])).tolist() == [3, 1, 2, 0]
        assert run(lambda x: lax.top_k(x, 2)[1])(a([1.0, -nan, inf])).tolist() == [1, 2]
        assert not run(lambda x: jnp.signbit(x + 0.0))(a(-0.0))

    def test_division_by_zero_and_shifts_by_the_width(self, run):
        least = -(2**63)
        divided = run(jnp.divmod)(a([9, -9, 0, least]), a([0, 0, 0, -1]))
        assert_array_equal(divided, [[0, 0, 0, least], [0, 0, 0, 0]])
        assert_array_equal(run(lambda x, n: (x << n, x >> n))(a([5, -5]), 64), [[0, 0], [0, -1]])

    def test_a_long_float32_sum(self, run):
        close(run(jnp.sum)(jnp.full(20_000_000, 0.1, "float32")), 2e6, 1e-6)


class TestIndexing:
    def test_a_narrow_index_into_a_long_axis(self, run):
        assert run(lambda i: jnp.arange(800)[i])(jnp.int8(-1)) == 799
        assert run(lambda i: jnp.arange(800).reshape(400, 2)[300, i])(jnp.int8(1)) == 601

    @pytest.mark.parametrize("index", [4, -5])
    def test_the_gradient_of_a_read_out_of_range(self, run, index):
        with pytest.raises(IndexError):
            run(grad(lambda x, i: x[i]))(jnp.ones(4), index)

    def test_the_gradient_goes_to_the_updates_that_landed(self, run):
        clipped = grad(lambda u: jnp.zeros(3).at[a([9, 0])].max(u, mode="clip").sum())
        assert run(clipped)(a([2.0, -1.0])).tolist() == [1, 0]
        weights = a([1.0, 2.0, 3.0])
        dropped = grad(lambda u: jnp.zeros(3).at[a([9, -1, -1])].add(u, mode="drop") @ weights)
        assert run(dropped)(jnp.ones(3)).tolist() == [0, 3, 3]

    def test_repeated_factors_with_a_zero_among_them(self, run):
        product = grad(lambda u: jnp.ones(1).at[a([0, 0, 0])].multiply(u)[0])
        assert run(product)(a([3.0, 0.0, 2.0])).tolist() == [0, 6, 0]


class TestRandomNumbers:
    def test_poisson_at_extreme_means(self, run):
        assert run(random.poisson)(KEY, a([0.0, 1e30, inf])).tolist() == [0, 2**63 - 1, 2**63 - 1]
        close(run(lambda key: random.poisson(key, 1e9, (100_000,)).var())(KEY), 1e9, 0.02)

    def test_half_precision(self, run):
        logits = jnp.zeros(1000, "bfloat16")
        chosen = run(lambda key: random.categorical(key, logits, shape=(20_000,)))(KEY)
        assert (chosen < 500).mean() == pytest.approx(0.5, abs=0.02)
        assert stats.chisquare(np.bincount(chosen, minlength=1000)).pvalue > 1e-5
        assert (
            run(lambda key: random.uniform(key, (100_000,), "float16", 100, 101).max())(KEY) < 101
        )


def sparse_softmax(dense):
    return sparse.softmax(sparse.CSR.fromdense(dense)).todense()


class TestSparseSoftmax:
    def test_no_entries(self, run):
        both = run(lambda x: (sparse_softmax(x), grad(lambda x: sparse_softmax(x).sum())(x)))
        assert_array_equal(both(jnp.zeros((2, 3))), np.zeros((2, 2, 3)))

    def test_huge_and_infinite_entries_affect_only_their_own_row(self, run):
        found = run(sparse_softmax)(a([[1e3, -inf, 1e3], [0, 0, 0], [0, -inf, 0]]))
        assert_array_equal(found, [[0.5, 0, 0.5], [0, 0, 0], [0, nan, 0]])

    def test_duplicates_are_summed_first_in_any_order(self, run):
        normalise = run(lambda *parts: sparse.softmax(sparse.COO(parts, (1, 3)), 1).todense())
        assert normalise(a([1.0, 2, 1]), a([[0, 0, 0], [2, 0, 2]])).tolist() == [[0.5, 0, 0.5]]


class TestCallbacks:
    def test_a_constant_effect_in_a_differentiated_scan(self, run, note):
        slope = grad(lambda x: lax.scan(lambda c, _: (note(1) or 2 * c, None), x, length=3)[0])
        assert run(slope)(1.0) == 8
        assert note == [1, 1, 1]

    def test_lanes_take_their_own_branches(self, run, note):
        run(vmap(lambda x: lax.cond(x > 0, note, lambda _: None, x)))(a([3, -1, 5]))
        assert note == [3, 5]

    def test_lanes_take_their_own_steps(self, run, note):
        def count(n):
            return lax.while_loop(lambda i: i < n, lambda i: note(10 * n + i) or i + 1, 0)

        assert run(vmap(count))(a([1, 3])).tolist() == [1, 3]
        assert note == [10, 30, 31, 32]
