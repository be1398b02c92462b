"""Recurrences, dynamic programming and textbook factorisations."""

import numpy as np

from .inputs import doubles, normal


def define(program, jax, jnp):
    lax = jax.lax

    @program
    def smooth_rows(large):
        def smooth(row):
            return lax.scan(lambda s, x: (0.9 * s + 0.1 * x,) * 2, row[0], row)[1]

        return jax.vmap(smooth), (normal(*((1001, 2003) if large else (11, 50))),)

    @program
    def discounted_columns(large):
        def returns(rewards, ends):
            def step(g, x):
                return (x[0] + 0.99 * g * (x[1] < 2),) * 2

            return lax.scan(step, jnp.zeros_like(rewards[0]), (rewards, ends), reverse=True)[1]

        shape = (2003, 1001) if large else (50, 11)
        return returns, (normal(*shape), normal(*shape, seed=1))

    @program
    def time_warping_f64(large):
        def distance(a, b):
            def row(above, x):
                def cell(left, item):
                    here = item[0] + jnp.minimum(left, jnp.minimum(item[1], item[2]))
                    return here, here

                cells = lax.scan(cell, jnp.inf, (abs(x - b), above[1:], above[:-1]))[1]
                return jnp.concatenate([jnp.array([jnp.inf]), cells]), None

            return lax.scan(row, jnp.full(len(b) + 1, jnp.inf).at[0].set(0), a)[0][-1]

        n = 1500 if large else 40
        return distance, (doubles(n), doubles(n + 7))

    @program
    def hidden_markov_grad(large):
        def likelihood(transitions, emissions):
            def step(alpha, emitted):
                return jax.nn.logsumexp(alpha[:, None] + transitions, 0) + emitted, None

            return jax.nn.logsumexp(lax.scan(step, emissions[0], emissions[1:])[0])

        steps, states = (2000, 45) if large else (50, 5)
        return jax.grad(likelihood), (normal(states, states), normal(steps, states))

    @program
    def shortest_paths(large):
        def relax(d):
            return lax.fori_loop(0, len(d), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), d)

        n = 401 if large else 21
        return relax, (abs(normal(n, n)),)

    @program
    def tridiagonal_f64(large):
        def solve(off, diagonal, b):
            def eliminate(i, state):
                d, b = state
                w = off[i - 1] / d[i - 1]
                return d.at[i].add(-w * off[i - 1]), b.at[i].add(-w * b[i - 1])

            n = len(b)
            d, b = lax.fori_loop(1, n, eliminate, (diagonal, b))

            def substitute(k, x):
                i = n - 2 - k
                return x.at[i].set((b[i] - off[i] * x[i + 1]) / d[i])

            return lax.fori_loop(0, n - 1, substitute, b / d)

        n = 200_000 if large else 100
        return solve, (doubles(n), 9 + abs(doubles(n, seed=1)), doubles(n, seed=2))

    @program
    def gram_schmidt_f64(large):
        def orthogonalise(a):
            def step(k, a):
                q = a[:, k] / jnp.sqrt(a[:, k] @ a[:, k])
                later = jnp.where(jnp.arange(a.shape[1]) > k, q @ a, 0)
                return (a - jnp.outer(q, later)).at[:, k].set(q)

            return lax.fori_loop(0, a.shape[1], step, a)

        return orthogonalise, (doubles(*((1003, 150) if large else (30, 10))),)

    @program
    def american_options_f64(large):
        def price(strikes, volatilities):
            steps = 50
            up = jnp.exp(volatilities[:, None] / steps**0.5)
            chance = (np.exp(0.05 / steps) - 1 / up) / (up - 1 / up)
            spot = 100 * up ** jnp.arange(-steps, steps + 1, 2)
            value = jnp.maximum(strikes[:, None] - spot, 0)
            for _ in range(steps):
                spot = spot[:, :-1] * up
                held = chance * value[:, 1:] + (1 - chance) * value[:, :-1]
                value = jnp.maximum(np.exp(-0.05 / steps) * held, strikes[:, None] - spot)
            return value[:, 0]

        n = 10_000 if large else 10
        return price, (100 + 10 * doubles(n), 0.2 + 0.05 * abs(doubles(n, seed=1)))

    @program
    def legendre_series_f64(large):
        def evaluate(coefficients, x):
            before, now = jnp.ones_like(x), x
            total = coefficients[0] + coefficients[1] * x
            for n in range(2, len(coefficients)):
                before, now = now, ((2 * n - 1) * x * now - (n - 1) * before) / n
                total = total + coefficients[n] * now
            return total

        return evaluate, (doubles(150), np.linspace(-1, 1, 100_001 if large else 101))

    @program
    def sequence_alignment(large):
        def best_scores(query, targets):
            gaps = 2 * jnp.arange(targets.shape[1], dtype="int32")

            def row(state, letter):
                above, best = state
                match = jnp.where(targets == letter, 3, -3).astype("int32")
                diagonal = jnp.pad(above[:, :-1], ((0, 0), (1, 0))) + match
                scores = jnp.maximum(jnp.maximum(diagonal, above - 2), 0)
                scores = lax.cummax(scores + gaps, axis=1) - gaps
                return (scores, jnp.maximum(best, scores.max(1))), None

            start = jnp.zeros(targets.shape, "int32"), jnp.zeros(len(targets), "int32")
            return lax.scan(row, start, query)[0][1]

        count, length = (200, 350) if large else (4, 30)
        letters = np.random.default_rng(0).integers(0, 4, (count + 1, length), np.int8)
        return best_scores, (letters[0], letters[1:])

    @program
    def viterbi(large):
        def decode(transitions, emissions, observed):
            def forward(best, symbol):
                scores = best[:, None] + transitions
                return scores.max(0) + emissions[:, symbol], scores.argmax(0).astype("int32")

            best, pointers = lax.scan(forward, emissions[:, observed[0]], observed[1:])

            def backward(state, row):
                return (row[state], state)

            return lax.scan(backward, best.argmax().astype("int32"), pointers, reverse=True)[1]

        steps, states = (3000, 75) if large else (60, 9)
        observed = np.random.default_rng(0).integers(0, 20, steps, np.int32)
        return decode, (normal(states, states), normal(states, 20), observed)

    @program
    def household_savings_f64(large):
        def solve(assets, incomes, chances):
            def step(_, consumption):
                wanted = (0.97 * chances @ consumption**-2) ** -0.5
                before = (wanted + assets - incomes[:, None]) / 1.02
                saved = jax.vmap(jnp.interp, (None, 0, None))(assets, before, assets)
                return 1.02 * assets + incomes[:, None] - saved

            return lax.fori_loop(0, 30, step, 0.02 * assets + incomes[:, None])

        points, states = (2000, 11) if large else (50, 3)
        chances = 0.8 * np.eye(states) + 0.2 / states
        return solve, (np.linspace(0, 7, points) ** 2, np.linspace(0.5, 2, states), chances)
