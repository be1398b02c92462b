"""Fit the rates of a predator-prey model to noisy counts, by the gradient of an adaptive solver.

The solver chooses its own steps in a `while_loop`, and reverse mode follows the steps that it took.
"""

import time

import numpy as np

import lamina
import lamina.numpy as jnp
from lamina import lax

TRUE_RATES = np.array([1.5, 1.0, 1.0, 3.0])
START = np.array([1.0, 1.0])
INTERVAL, OBSERVATIONS = 0.1, 40
TOLERANCE = 1e-6


def field(rates, populations):
    prey, predators = populations
    births, predation, feeding, deaths = rates
    return jnp.stack(
        [prey * (births - predation * predators), predators * (feeding * prey - deaths)]
    )


def runge_kutta(rates, y, step):
    a = field(rates, y)
    b = field(rates, y + step / 2 * a)
    c = field(rates, y + step / 2 * b)
    return y + step / 6 * (a + 2 * b + 2 * c + field(rates, y + step * c))


def advance(rates, y):
    """The populations one interval later. A step's error is judged against two half steps."""

    def attempt(state):
        remaining, step, y = state
        step = jnp.minimum(step, remaining)
        fine = runge_kutta(rates, runge_kutta(rates, y, step / 2), step / 2)
        error = lax.stop_gradient(jnp.abs(fine - runge_kutta(rates, y, step)).max())
        following = step * jnp.clip(0.9 * (TOLERANCE / error) ** 0.2, 0.2, 5)
        return lax.cond(
            error <= TOLERANCE,
            lambda: (remaining - step, following, fine),
            lambda: (remaining, following, y),
        )

    return lax.while_loop(lambda state: state[0] > 0, attempt, (INTERVAL, INTERVAL, y))[2]


def simulate(rates):
    return lax.scan(lambda y, _: (advance(rates, y),) * 2, START, length=OBSERVATIONS)[1]


def misfit(rates, counts):
    return ((jnp.log(simulate(rates)) - jnp.log(counts)) ** 2).mean()


@lamina.jit
def fit(guess, counts):
    """Gradient descent with momentum: all of it one native call."""

    def descend(_, state):
        rates, velocity = state
        velocity = 0.95 * velocity - 0.005 * lamina.grad(misfit)(rates, counts)
        return rates + velocity, velocity

    return lax.fori_loop(0, 2000, descend, (guess, jnp.zeros(4)))[0]


def main():
    noise = np.random.default_rng(0).normal(0, 0.02, (OBSERVATIONS, 2))
    counts, guess = simulate(TRUE_RATES) * np.exp(noise), np.array([1.2, 0.8, 1.2, 2.6])
    compiled = fit.lower(guess, counts).compile()
    start = time.perf_counter()
    rates = compiled(guess, counts)
    print(f"2000 gradients in {time.perf_counter() - start:.3f} s")
    print("true rates:  ", TRUE_RATES)
    print("fitted rates:", np.round(rates, 3))
    return rates


if __name__ == "__main__":
    main()
