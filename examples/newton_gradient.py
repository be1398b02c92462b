"""Fit a diode's parameters to measured currents, differentiating through Newton's method.

The current through a diode and a resistor in series has no formula: it solves an equation. Its
derivatives come from that equation, not from the iterations that solved it.
"""

import lamina
import lamina.numpy as jnp
from lamina.solve import newton

THERMAL_VOLTAGE = 0.026


def log_current(log_parameters: lamina.Array, voltage: lamina.Array) -> lamina.Array:
    saturation, resistance = jnp.exp(log_parameters)

    def voltage_left_over(log_current: lamina.Array) -> lamina.Array:
        current = jnp.exp(log_current)
        return voltage - resistance * current - THERMAL_VOLTAGE * jnp.log1p(current / saturation)

    solution = newton(voltage_left_over, jnp.log(voltage / resistance))
    return jnp.where(solution.converged, solution.value, jnp.nan)


log_currents = lamina.vmap(log_current, in_axes=(None, 0))
with_slopes = lamina.vmap(lamina.value_and_grad(log_current), in_axes=(None, 0))


@lamina.jit
def improve(
    log_parameters: lamina.Array, voltages: lamina.Array, measured: lamina.Array
) -> tuple[lamina.Array, lamina.Array]:
    """One Gauss-Newton step, and the error before it."""
    predicted, gradients = with_slopes(log_parameters, voltages)
    misses = predicted - measured
    step, *_ = jnp.linalg.lstsq(gradients, misses)
    return log_parameters - step, jnp.linalg.norm(misses)


def main() -> None:
    voltages = jnp.linspace(0.2, 1.5, 40)
    measured = log_currents(jnp.log(jnp.array([2e-9, 12.0])), voltages)
    log_parameters = jnp.log(jnp.array([1e-6, 1.0]))
    for step in range(6):
        log_parameters, error = improve(log_parameters, voltages, measured)
        print(f"step {step}: error {error:.1e}")
    saturation, resistance = jnp.exp(log_parameters)
    print(f"fitted: saturation {saturation:.4e} A, resistance {resistance:.3f} ohm")


if __name__ == "__main__":
    main()
