"""`lamina.solve`."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import lamina.numpy as jnp
from lamina import grad, jit, vmap
from lamina.solve import bisect, fixed_point, newton
from lamina.test_util import check_grads
from linalg.matrices import eager_and_compiled, general

ROOT = Path(__file__).parents[2]

SQUARE_ROOTS = {
    "newton": lambda p, start: newton(lambda x: x * x - p, start),
    "bisect": lambda p, start: bisect(lambda x: x * x - p, 0, start),
    "fixed_point": lambda p, start: fixed_point(lambda x: (x + p / x) / 2, start),
}

every_solver = pytest.mark.parametrize("name", SQUARE_ROOTS)


@every_solver
def test_values_and_derivatives(name):
    root = lambda p: SQUARE_ROOTS[name](p, 10.0).value  # noqa: E731
    for value in eager_and_compiled(root, 2.0):
        np.testing.assert_allclose(value, 2**0.5, rtol=1e-15)
    np.testing.assert_allclose(jit(grad(grad(root)))(4.0), -1 / 32)


@every_solver
@pytest.mark.parametrize(("dtype", "extreme"), [("float32", 1e30), ("float64", 1e280)])
def test_each_lane_has_its_own_scale_and_verdict(name, dtype, extreme):
    p = np.array([1 / extreme, 2, extreme, -1, np.nan], dtype)
    value, converged, steps = jit(vmap(SQUARE_ROOTS[name]))(p, 3 * np.sqrt(abs(p)))
    assert value.dtype == dtype and converged.tolist() == [True, True, True, False, False]
    np.testing.assert_allclose(value[:3], np.sqrt(p[:3]), rtol=4 * np.finfo(dtype).eps)
    assert 0 < steps[:3].min() <= steps[:3].max() <= 64


def test_newton_solves_for_trees():
    def crossing(radius):
        def f(point):
            return {"x": point["x"] ** 2 + point["y"] @ point["y"] - radius**2, "y": point["y"] - 1}

        return newton(f, {"x": 1, "y": np.zeros(2)})

    found = crossing(3.0)
    assert found.converged
    np.testing.assert_allclose([found.value["x"], *found.value["y"]], [7**0.5, 1, 1])
    check_grads(jit(lambda radius: crossing(radius).value), (3.0,), order=2)


def test_newton_finishes_an_unknown_that_is_small_beside_another():
    solution = newton(lambda x: [x[0] - 1e10, x[1] ** 2 - 1e-4, x[2] ** 3 + x[2]], [1.0] * 3)
    assert solution.converged
    np.testing.assert_allclose(solution.value, [1e10, 0.01, 0], rtol=1e-8, atol=1e-12)


def test_newton_shortens_steps_that_would_diverge():
    for f, start, root in [
        (jnp.arctan, 10.0, 0),
        (jnp.log, 10.0, 1),
        (lambda z: z * z + 1, 1 + 1j, 1j),
    ]:
        value, converged, _ = newton(f, start)
        assert converged
        np.testing.assert_allclose(value, root, atol=1e-15)


def test_newton_reports_a_flat_start_and_a_lack_of_steps():
    assert not newton(lambda x: x * x - 1, 0.0).converged
    assert newton(jnp.exp, 0.0, max_steps=7)[1:] == (False, 7)
    assert newton(lambda x: x * x, 0.0)[:2] == (0, True)


def test_newton_does_not_take_a_steep_slope_for_a_root():
    assert not newton(lambda x: jnp.sqrt(x - 1) - 1, 1.0).converged
    assert not newton(lambda x: 1 / (x - 1), 1 + 1e-12).converged
    np.testing.assert_allclose(newton(lambda x: jnp.cbrt(x - 1) - 1, 1 + 1e-15).value, 2)


def test_bisect_takes_either_order_and_refuses_a_pole():
    tangent = jit(lambda low, high: bisect(jnp.tan, low, high))
    assert tangent(4.0, 3.0)[:2] == (np.pi, True)
    assert tangent(-1.0, 0.5)[:2] == tangent(0.0, 1.0)[:2] == (0, True)
    for ends in [(1.0, 2.0), (0.5, 1.0)]:
        assert not tangent(*ends).converged and np.isnan(tangent(*ends).value)
    with pytest.raises(TypeError, match="vmap"):
        bisect(jnp.tan, np.zeros(2), 1.0)


def test_a_large_fixed_point_is_differentiated_without_a_jacobian():
    weights, inputs = general(100, 100) / 25, general(100)
    state = lambda inputs: fixed_point(lambda x: jnp.tanh(weights @ x + inputs), 0 * inputs).value  # noqa: E731
    slopes = 1 - np.asarray(state(inputs)) ** 2
    expected = slopes * np.linalg.solve(np.eye(100) - weights.T * slopes, np.ones(100))
    np.testing.assert_allclose(jit(grad(lambda x: state(x).sum()))(inputs), expected, atol=1e-9)


def test_a_fixed_point_at_zero_and_one_that_repels():
    assert fixed_point(lambda x: x / 2, 1.0).converged
    assert not fixed_point(lambda x: 2 * x + 1, 1.0).converged


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/newton_gradient.py"), run_name="__main__")
    fitted = capsys.readouterr().out.splitlines()[-1]
    assert fitted == "fitted: saturation 2.0000e-09 A, resistance 12.000 ohm"
