"""Statistics and optimal transport."""

import numpy as np

from .inputs import doubles, normal


def squared_distances(x, y):
    return ((x[:, None] - y[None]) ** 2).sum(-1)


def define(program, jax, jnp):
    lax = jax.lax

    @program
    def sinkhorn(large):
        def transport(x, y):
            cost = squared_distances(x, y)

            def step(_, g):
                f = -jax.nn.logsumexp(g - cost, 1)
                return -jax.nn.logsumexp(f[:, None] - cost, 0)

            return lax.fori_loop(0, 20, step, jnp.zeros(len(y), y.dtype))

        n = 1000 if large else 30
        return transport, (normal(n, 2), normal(n + 11, 2))

    @program
    def mixture_step_f64(large):
        def step(x, means, scales):
            z = (x[:, None] - means) / scales
            weights = jax.nn.softmax(-0.5 * (z**2).sum(-1) - jnp.log(scales).sum(-1), 1)
            counts = weights.sum(0)[:, None]
            means = weights.T @ x / counts
            return means, jnp.sqrt(weights.T @ x**2 / counts - means**2)

        rows, width, k = (100_000, 10, 12) if large else (200, 2, 3)
        return step, (doubles(rows, width), doubles(k, width), 1 + abs(doubles(k, width, seed=1)))

    @program
    def k_means_step(large):
        def step(x, centres):
            nearest = jax.nn.one_hot(
                squared_distances(x, centres).argmin(1), len(centres), dtype=x.dtype
            )
            return nearest.T @ x / nearest.sum(0)[:, None]

        x = normal(*((50_000, 20) if large else (150, 4)))
        return step, (x, x[: 50 if large else 3])

    @program
    def gaussian_process_grad_f64(large):
        def evidence(scale, x, y):
            kernel = jnp.exp(-squared_distances(x / scale, x / scale)) + 0.1 * jnp.eye(len(x))
            factor = jnp.linalg.cholesky(kernel)
            return (
                y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()
            )

        n = 700 if large else 25
        return jax.grad(evidence), (np.ones(4), doubles(n, 4), doubles(n))

    @program
    def column_statistics(large):
        def standardise(x):
            z = (x - x.mean(0)) / x.std(0)
            return z, z.max(0), (z**3).mean(0)

        return standardise, (normal(*((100_003, 37) if large else (101, 7))),)

    @program
    def histogram(large):
        def count(x):
            bins = jnp.clip((x * 30 + 128).astype("int32"), 0, 255)
            return jnp.zeros(256, x.dtype).at[bins].add(1)

        return count, (normal(3_000_000 if large else 1000),)

    @program
    def running_sums(large):
        return lambda x: jnp.cumsum(x, 0) + jnp.cumsum(x, 1), (
            normal(*((1501, 1999) if large else (21, 33))),
        )

    @program
    def skinny_products(large):
        shape = (200_003, 24) if large else (101, 6)
        return lambda x, w: (x.T @ x, x @ w), (normal(*shape), normal(shape[1], 3))

    @program
    def transposed_sum(large):
        n = 2001 if large else 33
        return lambda x: x + x.T, (normal(n, n),)
