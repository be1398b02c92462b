"""Programs as scientists and ML users write them, in the form of `workloads.py`.

They vary what tuning tends to miss: float64, sizes that are no multiple of anything, skinny and
transposed products, reductions over leading axes, and long unrolled Python loops.
"""

import numpy as np

FLOOR = {"skinny_products", "transposed_sum", "adam_update"}


def programs(jax, jnp):
    lax = jax.lax
    found = {}

    def program(build):
        found[build.__name__] = build
        return build

    def normal(*shape, seed=0, dtype=np.float32):
        return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)

    def doubles(*shape, seed=0):
        return normal(*shape, seed=seed, dtype=np.float64)

    def squared_distances(x, y):
        return ((x[:, None] - y[None]) ** 2).sum(-1)

    # Grids

    @program
    def burgers_f64(large):
        def solve(u):
            def step(u, _):
                left, right = jnp.roll(u, 1), jnp.roll(u, -1)
                return u - 0.01 * u * (right - left) + 0.1 * (left - 2 * u + right), None

            return lax.scan(step, u, None, length=200)[0]

        return solve, (doubles(50_001 if large else 101),)

    @program
    def wave_3d(large):
        def solve(u):
            def step(_, state):
                before, now = state
                p = jnp.pad(now, 1)
                around = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1] + p[1:-1, 2:, 1:-1]
                around += p[1:-1, :-2, 1:-1] + p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2]
                return now, 2 * now - before + 0.1 * (around - 6 * now)

            return lax.fori_loop(0, 20, step, (u, u))[1]

        return solve, (normal(*((97, 101, 103) if large else (9, 10, 11))),)

    @program
    def reaction_diffusion(large):
        def laplacian(a):
            return sum(jnp.roll(a, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * a

        def solve(u, v):
            def step(_, state):
                u, v = state
                reacted = u * v * v
                du = 0.16 * laplacian(u) - reacted + 0.035 * (1 - u)
                return u + du, v + 0.08 * laplacian(v) + reacted - 0.1 * v

            return lax.fori_loop(0, 40, step, (u, v))

        n = 500 if large else 30
        return solve, (1 - 0.1 * abs(normal(n, n)), 0.1 * abs(normal(n, n, seed=1)))

    @program
    def edge_filter(large):
        def edges(image):
            grey = image @ jnp.array([0.299, 0.587, 0.114], image.dtype)
            p, (h, w) = jnp.pad(grey, 1, mode="edge"), grey.shape
            taps = {(i, j): p[i : i + h, j : j + w] for i in range(3) for j in range(3)}
            across = sum(k * (taps[i, 2] - taps[i, 0]) for i, k in enumerate((1, 2, 1)))
            down = sum(k * (taps[2, j] - taps[0, j]) for j, k in enumerate((1, 2, 1)))
            return jnp.sqrt(across**2 + down**2)

        return edges, (normal(*((1080, 1920, 3) if large else (27, 35, 3))),)

    @program
    def mandelbrot(large):
        def escape(x, y):
            def step(s):
                return s[0] ** 2 - s[1] ** 2 + x, 2 * s[0] * s[1] + y, s[2] + 1

            inside = lambda s: (s[0] ** 2 + s[1] ** 2 < 4) & (s[2] < 50)
            return lax.while_loop(inside, step, (x, y, jnp.zeros_like(x)))[2]

        count = lambda x, y: jax.vmap(jax.vmap(escape, (0, None)), (None, 0))(x, y).mean()
        n = 600 if large else 20
        return count, (np.linspace(-2, 1, n, dtype="f"), np.linspace(-1, 1, n, dtype="f"))

    # Recurrences and dynamic programming

    @program
    def smooth_rows(large):
        smooth = lambda row: lax.scan(lambda s, x: (0.9 * s + 0.1 * x,) * 2, row[0], row)[1]
        return jax.vmap(smooth), (normal(*((1001, 2003) if large else (11, 50))),)

    @program
    def discounted_columns(large):
        def returns(rewards, ends):
            step = lambda g, x: (x[0] + 0.99 * g * (x[1] < 2),) * 2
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
    def unrolled_lorenz_f64(large):
        def advance(state):
            for _ in range(60):
                x, y, z = state.T
                state += 0.001 * jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - z], 1)
            return state

        return advance, (doubles(100_003 if large else 33, 3),)

    @program
    def pendulums_f64(large):
        def swing(state):
            def step(s, _):
                speed = s[1] - 0.01 * jnp.sin(s[0])
                return jnp.array([s[0] + 0.01 * speed, speed]), None

            return lax.scan(step, state, None, length=200)[0]

        return jax.vmap(swing), (doubles(10_001 if large else 17, 2),)

    # Particles and statistics

    @program
    def lennard_jones_grad_f64(large):
        def energy(x):
            d = x[:, None] - x[None]
            d -= 20 * jnp.round(d / 20)
            inverse = 1 / ((d**2).sum(-1) + jnp.eye(len(x)) + 0.5) ** 3
            return (inverse**2 - inverse).sum()

        return jax.grad(energy), (10 * doubles(1001 if large else 27, 3),)

    @program
    def neighbour_springs_grad(large):
        def energy(x, first, second):
            return ((jnp.sqrt(((x[first] - x[second]) ** 2).sum(-1) + 1e-3) - 1) ** 2).sum()

        n = 100_000 if large else 100
        pairs = np.random.default_rng(0).integers(0, n, (2, 5 * n), np.int32)
        return jax.grad(energy), (normal(n, 3), *pairs)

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
    def rigid_transforms(large):
        def move(rotations, points):
            moved = jnp.einsum("nij,nj->ni", rotations @ rotations, points)
            return moved / jnp.sqrt((moved**2).sum(1, keepdims=True))

        n = 300_001 if large else 50
        return move, (normal(n, 3, 3), normal(n, 3))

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

    # Learning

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
            step = lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-8)
            return jax.tree.map(step, params, first, second), first, second

        n = 400 if large else 10
        shapes = [(n, n), (n,)] * 12
        return update, tuple(
            [abs(normal(*s, seed=i + j)) for j, s in enumerate(shapes)] for i in range(4)
        )

    @program
    def skinny_products(large):
        shape = (200_003, 24) if large else (101, 6)
        return lambda x, w: (x.T @ x, x @ w), (normal(*shape), normal(shape[1], 3))

    @program
    def transposed_sum(large):
        n = 2001 if large else 33
        return lambda x: x + x.T, (normal(n, n),)

    @program
    def poisson_residual_grad_f64(large):
        def network(weights, x):
            return jnp.tanh(jnp.tanh(x @ weights[0]) @ weights[1]) @ weights[2]

        def loss(weights, points):
            laplacian = lambda x: jnp.trace(jax.hessian(network, 1)(weights, x))
            return ((jax.vmap(laplacian)(points) - 1) ** 2).mean()

        count, width = (2000, 50) if large else (20, 10)
        weights = [doubles(2, width), doubles(width, width) / width**0.5, doubles(width)]
        return jax.grad(loss), (weights, doubles(count, 2))

    # Simulation, finance, signals and imaging

    @program
    def lattice_boltzmann(large):
        directions = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        c = np.array(directions, np.float32)
        weights = np.array([4 / 9 / 4 ** (i * i + j * j) for i, j in directions], np.float32)

        def step(_, f):
            density = f.sum(-1, keepdims=True)
            u = f @ c / density
            along, speed = u @ c.T, (u**2).sum(-1, keepdims=True)
            f = f + 1.2 * (density * weights * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed) - f)
            return jnp.stack([jnp.roll(f[..., k], d, (0, 1)) for k, d in enumerate(directions)], -1)

        start = weights * (1 + 0.01 * normal(*((400, 150) if large else (20, 10)), 9))
        return lambda f: lax.fori_loop(0, 20, step, f), (start,)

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
    def quantum_circuit(large):
        qubits = 18 if large else 6

        def probabilities(angles, state):
            for layer in angles:
                for qubit in range(qubits):
                    cos, sin = jnp.cos(layer[qubit]), -1j * jnp.sin(layer[qubit])
                    gate = jnp.array([[cos, sin], [sin, cos]])
                    state = jnp.moveaxis(jnp.tensordot(gate, state, (1, qubit)), 0, qubit)
            return jnp.abs(state.reshape(-1)) ** 2

        return probabilities, (normal(2, qubits), normal(*[2] * qubits).astype(np.complex64))

    @program
    def ray_tracing(large):
        def render(rays, centres):
            rays = rays / jnp.linalg.norm(rays, axis=-1, keepdims=True)
            nearest, shade = jnp.full(rays.shape[:2], 1e9, rays.dtype), 0.0
            for centre in centres:
                along = (rays * centre).sum(-1)
                inside = along**2 - centre @ centre + 0.5
                depth = along - jnp.sqrt(jnp.maximum(inside, 0))
                hit = (inside > 0) & (depth < nearest)
                facing = ((centre - depth[..., None] * rays) * rays).sum(-1)
                nearest, shade = jnp.where(hit, depth, nearest), jnp.where(hit, facing, shade)
            return shade.mean(0)

        ahead = np.array([0, 0, 4], np.float32)
        rays = normal(*((480, 640) if large else (12, 16)), 3) + ahead
        return render, (rays, normal(12, 3) + ahead)

    @program
    def game_of_life(large):
        def step(_, alive):
            shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
            around = sum(jnp.roll(alive, shift, (0, 1)) for shift in shifts)
            return ((around == 3) | ((alive == 1) & (around == 2))).astype(alive.dtype)

        n = 1000 if large else 30
        return lambda grid: lax.fori_loop(0, 30, step, grid), ((normal(n, n) > 0).astype("uint8"),)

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
    def mel_spectrogram(large):
        def features(audio, filters):
            starts = 160 * jnp.arange((len(audio) - 400) // 160)
            frames = audio[starts[:, None] + jnp.arange(400)] * np.hanning(400).astype("f")
            return jnp.log(jnp.abs(jnp.fft.rfft(frames, 512)) ** 2 @ filters + 1e-6)

        return features, (normal(480_000 if large else 2000), abs(normal(257, 80)))

    @program
    def finite_elements_f64(large):
        def stiffness_times(u, nodes, triangles):
            corners = nodes[triangles]
            edges = jnp.roll(corners, -1, 1) - jnp.roll(corners, 1, 1)
            area = abs(edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0]) / 2
            local = jnp.einsum("eik,ejk->eij", edges, edges) / (4 * area[:, None, None])
            forces = jnp.einsum("eij,ej->ei", local, u[triangles])
            return jnp.bincount(triangles.ravel(), forces.ravel(), length=len(u))

        n = 400 if large else 8
        nodes = np.indices((n, n)).reshape(2, -1).T + 0.05 * doubles(n * n, 2)
        first = np.arange(n * n, dtype=np.int32).reshape(n, n)[:-1, :-1].reshape(-1, 1, 1)
        triangles = (first + np.array([[0, 1, n], [1, n + 1, n]], np.int32)).reshape(-1, 3)
        return stiffness_times, (doubles(n * n), np.ascontiguousarray(nodes), triangles)

    @program
    def back_projection(large):
        def reconstruct(sinogram, angles):
            n = sinogram.shape[1]
            x = jnp.linspace(-n / 3, n / 3, n, dtype=sinogram.dtype)

            def add_view(image, view):
                row, angle = view
                place = x * jnp.cos(angle) + x[:, None] * jnp.sin(angle) + n / 2 - 0.5
                left = jnp.floor(place)
                index, share = left.astype("int32"), place - left
                return image + (1 - share) * row[index] + share * row[index + 1], None

            return lax.scan(add_view, jnp.zeros((n, n), x.dtype), (sinogram, angles))[0]

        views, n = (90, 255) if large else (10, 23)
        return reconstruct, (normal(views, n), np.linspace(0, np.pi, views, dtype="f"))

    return found
