"""Steps of training and inference."""

import numpy as np

from .inputs import doubles, normal


def define(program, jax, jnp):
    lax = jax.lax

    @program
    def batch_norm_grad(large):
        def loss(x, gain):
            y = (x - x.mean((0, 2, 3), keepdims=True)) * lax.rsqrt(
                x.var((0, 2, 3), keepdims=True) + 1e-5
            )
            return (jax.nn.relu(y * gain[:, None, None]) ** 2).sum()

        shape = (32, 48, 35, 35) if large else (4, 6, 7, 7)
        return jax.grad(loss, 1), (normal(*shape), normal(shape[1]))

    @program
    def cross_entropy_grad(large):
        def loss(logits, labels):
            return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

        rows, classes = (1000, 5003) if large else (32, 10)
        return jax.grad(loss), (normal(rows, classes), np.arange(rows, dtype=np.int32) % classes)

    @program
    def embedding_grad(large):
        words, width, count = (20_000, 96, 50_000) if large else (100, 12, 200)
        tokens = np.random.default_rng(0).integers(0, words, count, np.int32)
        return jax.grad(lambda table, t: jnp.tanh(table[t]).sum()), (normal(words, width), tokens)

    @program
    def recurrent_grad(large):
        def loss(w, xs):
            def step(h, x):
                gate, new = jnp.split(jnp.concatenate([h, x], 1) @ w, 2, 1)
                h = h + jax.nn.sigmoid(gate) * (jnp.tanh(new) - h)
                return h, h

            return (lax.scan(step, jnp.zeros_like(xs[0]), xs)[1] ** 2).mean()

        steps, batch, width = (100, 48, 120) if large else (20, 4, 12)
        return jax.grad(loss), (
            normal(2 * width, 2 * width) / width**0.5,
            normal(steps, batch, width),
        )

    @program
    def transformer_grad(large):
        batch, length, heads, width = (4, 200, 6, 192) if large else (2, 10, 2, 16)

        def norm(x):
            return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

        def loss(weights, x):
            q, k, v = (
                a.reshape(batch, length, heads, -1) for a in jnp.split(norm(x) @ weights[0], 3, -1)
            )
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
            scores = jnp.where(jnp.tri(length, dtype=bool), scores, -1e9)
            x += (
                jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
                @ weights[1]
            )
            return ((x + jax.nn.gelu(norm(x) @ weights[2]) @ weights[3]) ** 2).mean()

        sizes = [(1, 3), (1, 1), (1, 4), (4, 1)]
        weights = [normal(a * width, b * width) / (a * width) ** 0.5 for a, b in sizes]
        return jax.grad(loss), (weights, normal(batch, length, width))

    @program
    def adam_update(large):
        def update(params, grads, first, second):
            first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
            second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)

            def step(p, m, v):
                return p - 1e-3 * m / (jnp.sqrt(v) + 1e-8)

            return jax.tree.map(step, params, first, second), first, second

        n = 400 if large else 10
        shapes = [(n, n), (n,)] * 12
        return update, tuple(
            [abs(normal(*s, seed=i + j)) for j, s in enumerate(shapes)] for i in range(4)
        )

    @program
    def poisson_residual_grad_f64(large):
        def network(weights, x):
            return jnp.tanh(jnp.tanh(x @ weights[0]) @ weights[1]) @ weights[2]

        def loss(weights, points):
            def laplacian(x):
                return jnp.trace(jax.hessian(network, 1)(weights, x))

            return ((jax.vmap(laplacian)(points) - 1) ** 2).mean()

        count, width = (2000, 50) if large else (20, 10)
        weights = [doubles(2, width), doubles(width, width) / width**0.5, doubles(width)]
        return jax.grad(loss), (weights, doubles(count, 2))

    @program
    def cached_decoding(large):
        batch, groups, heads, length, width = (4, 4, 3, 700, 64) if large else (1, 2, 2, 20, 16)

        def rotate(x, position):
            angles = position * 1e4 ** (-jnp.arange(0, width, 2, dtype=x.dtype) / width)
            even, odd, cos, sin = x[..., ::2], x[..., 1::2], jnp.cos(angles), jnp.sin(angles)
            return jnp.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)

        def decode(keys, values, queries):
            def step(state, position):
                keys, values, q = state
                keys = keys.at[:, position].set(rotate(q.mean(2), position))
                values = values.at[:, position].set(q[:, :, 0])
                scores = jnp.einsum("bghd,btgd->bght", rotate(q, position), keys) / width**0.5
                weights = jax.nn.softmax(jnp.where(jnp.arange(length) <= position, scores, -1e9))
                q += jnp.einsum("bght,btgd->bghd", weights, values)
                q *= lax.rsqrt((q**2).mean(-1, keepdims=True) + 1e-6)
                return (keys, values, q), q[..., 0]

            positions = jnp.arange(length - 12, length, dtype="int32")
            return lax.scan(step, (keys, values, queries), positions)[1]

        cache = (batch, length, groups, width)
        return decode, (normal(*cache), normal(*cache, seed=1), normal(batch, groups, heads, width))
