"""Particles, rigid bodies and qubits."""

import numpy as np

from .inputs import doubles, normal


def define(program, jax, jnp):
    lax = jax.lax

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
    def rigid_transforms(large):
        def move(rotations, points):
            moved = jnp.einsum("nij,nj->ni", rotations @ rotations, points)
            return moved / jnp.sqrt((moved**2).sum(1, keepdims=True))

        n = 300_001 if large else 50
        return move, (normal(n, 3, 3), normal(n, 3))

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
    def particle_in_cell_f64(large):
        cells = 1000 if large else 32

        def step(_, state):
            x, v = state
            left = jnp.floor(x).astype("int32")
            share, right = x - left, (left + 1) % cells
            charge = jnp.zeros(cells).at[left].add(1 - share).at[right].add(share) * cells / len(x)
            field = jnp.cumsum(charge - 1)
            field -= field.mean()
            v += 0.01 * ((1 - share) * field[left] + share * field[right])
            return (x + 0.1 * v) % cells, v

        n = 200_000 if large else 300
        start = np.random.default_rng(0).uniform(0, cells, n), doubles(n)
        return lambda x, v: lax.fori_loop(0, 10, step, (x, v)), start
