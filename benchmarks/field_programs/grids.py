"""Finite differences, finite elements and automata."""

import numpy as np

from .inputs import doubles, normal


def define(program, jax, jnp):
    lax = jax.lax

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
    def game_of_life(large):
        def step(_, alive):
            shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
            around = sum(jnp.roll(alive, shift, (0, 1)) for shift in shifts)
            return ((around == 3) | ((alive == 1) & (around == 2))).astype(alive.dtype)

        n = 1000 if large else 30
        return lambda grid: lax.fori_loop(0, 30, step, grid), ((normal(n, n) > 0).astype("uint8"),)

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
    def multigrid_f64(large):
        def around(u):
            return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]

        def smooth(u, f):
            for _ in range(2):
                u = u.at[1:-1, 1:-1].set(0.2 * u[1:-1, 1:-1] + 0.2 * (around(u) + f[1:-1, 1:-1]))
            return u

        def cycle(u, f):
            u = smooth(u, f)
            if len(u) <= 9:
                return u
            residual = jnp.pad(f[1:-1, 1:-1] + around(u) - 4 * u[1:-1, 1:-1], 1)
            coarse = cycle(jnp.zeros_like(u[::2, ::2]), 4 * residual[::2, ::2])
            fine = jnp.zeros_like(u).at[::2, ::2].set(coarse)
            fine = fine.at[1::2, ::2].set(0.5 * (coarse[1:] + coarse[:-1]))
            fine = fine.at[:, 1::2].set(0.5 * (fine[:, 2::2] + fine[:, :-2:2]))
            return smooth(u + fine, f)

        n = 513 if large else 33
        return cycle, (doubles(n, n), doubles(n, n, seed=1))

    @program
    def maxwell_yee(large):
        def propagate(ez, permittivity):
            def step(fields, t):
                ez, hx, hy = fields
                hx = hx.at[:, :-1].add(-0.5 * (ez[:, 1:] - ez[:, :-1]))
                hy = hy.at[:-1].add(0.5 * (ez[1:] - ez[:-1]))
                curl = hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1]
                ez = ez.at[1:, 1:].add(0.5 * curl / permittivity[1:, 1:])
                ez = ez.at[10, 10].add(jnp.sin(0.3 * t))
                return (ez, hx, hy), ez[-5, -5]

            start = ez, jnp.zeros_like(ez), jnp.zeros_like(ez)
            return lax.scan(step, start, jnp.arange(40, dtype=ez.dtype))

        shape = (600, 450) if large else (30, 25)
        return propagate, (normal(*shape), 1 + abs(normal(*shape, seed=1)))

    @program
    def shock_tube_f64(large):
        def flux(q):
            density, momentum, energy = q
            speed = momentum / density
            pressure = 0.4 * (energy - 0.5 * momentum * speed)
            carried = jnp.stack(
                [momentum, momentum * speed + pressure, (energy + pressure) * speed]
            )
            return carried, abs(speed) + jnp.sqrt(1.4 * pressure / density)

        def step(_, q):
            p = jnp.pad(q, ((0, 0), (2, 2)), mode="edge")
            a, b = jnp.diff(p)[:, :-1], jnp.diff(p)[:, 1:]
            slope = jnp.where(a * b > 0, jnp.sign(a) * jnp.minimum(abs(a), abs(b)), 0)
            left, right = (p[:, 1:-1] + slope / 2)[:, :-1], (p[:, 1:-1] - slope / 2)[:, 1:]
            (from_left, left_speed), (from_right, right_speed) = flux(left), flux(right)
            fastest = jnp.maximum(left_speed, right_speed)
            through = (from_left + from_right - fastest * (right - left)) / 2
            return q - 0.4 / fastest.max() * jnp.diff(through)

        x = np.linspace(0, 1, 20_000 if large else 100)
        start = np.where(x < 0.5, [[1], [0], [2.5]], [[0.125], [0], [0.25]])
        return lambda q: lax.fori_loop(0, 30, step, q), (start,)
