"""Sharded arrays, and programs that the compiler partitions."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina
import lamina.numpy as jnp
from lamina import NamedSharding, P, device_put, jit, lax, tangents
from lamina.sharding import Mesh
from lamina.transforms.jit import Jitted

X = np.random.default_rng(0).normal(size=(10, 6))


def on(mesh, *spec):
    return NamedSharding(mesh, P(*spec))


def test_each_device_holds_only_its_block(grid):
    x = device_put(X, on(grid, "y", "x"))
    assert [s.data.shape for s in x.addressable_shards] == [(4, 3), (4, 3), (2, 3)] * 2
    for shard in x.addressable_shards:
        assert_array_equal(shard.data, X[shard.index])
    assert_array_equal(x, X, strict=True)
    assert x.devices() == set(lamina.devices()[:6])
    assert jnp.ones(3).sharding.is_fully_replicated


def test_any_sharding_becomes_any_other(grid):
    specs = [(), ("x",), (None, "x"), (("x", "y"),), (None, ("y", "x")), ("y", "x"), ("x", "y")]
    x = device_put(X, on(grid, *specs[0]))
    for spec in specs[1:] + specs[-2::-2]:
        x = device_put(x, on(grid, *spec))
        assert x.sharding == on(grid, *spec)
        assert_array_equal(x, X)
    assert_array_equal(device_put(x, on(Mesh(lamina.devices()[::-2], "z"), "z")), X)
    assert device_put(x, lamina.devices()[5]).device == lamina.devices()[5]


def test_arrays_stay_sharded_with_no_python_between_calls(row, monkeypatch):
    step = jit(lambda x, rate: x - rate * x.mean(0), donate_argnums=0)
    x = first = device_put(X, on(row, "x"))
    for call in range(5):
        if call == 3:
            monkeypatch.setattr(Jitted, "_flatten", None)
        x = step(x, 0.5)
        assert x.sharding == on(row, "x")
    assert first.is_deleted()
    assert_allclose(x, X - X.mean(0) * (1 - 0.5**5))
    assert jnp.sin(x).sharding == on(row, "x")


def test_jit_takes_shardings(grid):
    def product(scale, a, b):
        return {"c": scale * a @ b}

    options = {"in_shardings": (on(grid, "x", "y"), None), "out_shardings": on(grid, None, "y")}
    result = jit(product, static_argnums=0, **options)(2, X, X.T)["c"]
    assert result.sharding == on(grid, None, "y")
    assert_allclose(result, 2 * X @ X.T, atol=1e-13)
    with grid:
        zeros = jit(lambda: lax.with_sharding_constraint(jnp.zeros((4, 6)), P("x", "y")))()
    assert zeros.sharding == on(grid, "x", "y")


def test_meshes_with_no_digits_in_common_still_meet(grid):
    other = lamina.make_mesh((3, 2), ("a", "b"))
    assert_array_equal(device_put(X, on(grid, "x")) + device_put(X, on(other, "a")), 2 * X)


@pytest.mark.parametrize("spec", [("x",), ("y", "x"), (("y", "x"),)])
def test_moving_and_looking_up_along_sharded_axes(spec, grid):
    def program(x, rows):
        return [
            jnp.roll(x, 3, 0),
            jnp.pad(x, ((2, 1), (0, 3)), constant_values=7)[1::3, :-1],
            x.at[2:7, 1:4].set(x[5:, 3:]),
            x.at[rows[0]].set(-x[rows[1]]),
            x[rows],
            x.at[rows].add(x[:5]),
            jnp.take_along_axis(x, jnp.argsort(x, 1), 1),
            lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME"),
            jnp.cumsum(x, 0)[::-1],
            lax.cummax(x, 1, reverse=True),
            jnp.argmin(jnp.round(x), 0) + jnp.argmax(jnp.sqrt(x), 0),
            x.reshape(5, 2, 2, 3).transpose(2, 0, 1, 3).reshape(4, 15),
            (x + 1j).T @ x,
            jnp.linalg.cholesky(x.T @ x),
        ]

    rows = np.array([9, 0, 4, 4, 7])
    results = jit(program)(device_put(X, on(grid, *spec)), device_put(rows, on(grid, "y")))
    for result, expected in zip(results, program(jnp.asarray(X), rows), strict=True):
        assert_allclose(result, expected, atol=1e-13)


@pytest.mark.parametrize("whole_program", [True, False])
def test_gradients_of_loops(whole_program, row):
    def loss(x):
        x, _ = lax.scan(lambda x, scale: (jnp.sin(x) * scale + x.mean(0), None), x, jnp.arange(3.0))
        x = lax.while_loop(lambda x: jnp.abs(x).sum() < 500, lambda x: 2 * x + jnp.cos(x), x)
        return lax.cond(x.sum() > 0, jnp.square, jnp.abs, x).sum()

    gradient = jit(lamina.grad(loss)) if whole_program else lamina.grad(jit(loss))
    result = gradient(device_put(X, on(row, "x")))
    assert_allclose(result, gradient(X), rtol=1e-10)
    assert result.sharding == on(row, "x") or not whole_program


def test_a_loop_may_swap_carries_of_different_layouts(grid):
    def swap(a, b, steps):
        return lax.fori_loop(0, steps, lambda _, pair: (pair[1], 2 * pair[0]), (a, b))

    a, b = jit(swap)(device_put(X, on(grid, "x", "y")), device_put(-X, on(grid, "y")), 3)
    assert_array_equal(a, -2 * X)
    assert_array_equal(b, 4 * X)


def test_gradient_of_loops_that_differ_by_lane():
    def lane(x):
        return lax.while_loop(lambda x: x < 9, lambda x: x * 1.5 + jnp.sin(x), x)

    x = np.linspace(0.5, 4, 11)
    expected = lamina.vmap(lamina.grad(lane))(x)
    assert_allclose(lamina.grad(lambda x: lamina.pjit(lane, "i")(x).sum())(x), expected)
    assert_allclose(lamina.pjit(lamina.grad(lane), "i")(x), expected)


def look_up_then_meet(x, index):
    """Only the device with a bad index fails, and the others are soon waiting for it."""
    x = lamina.vmap(lambda row, i: row.at[i].mul(2))(x, index)
    return lax.while_loop(lambda x: x.sum() < 99, lambda x: x + 1, x)


def test_an_error_on_one_device_ends_the_call_on_all(row):
    program, x = jit(look_up_then_meet), device_put(np.zeros((4, 3)), on(row, "x"))
    for culprit in (0, 3, 1):
        with pytest.raises(IndexError, match="7"):
            program(x, device_put(7 * (np.arange(4) == culprit), on(row, "x")))
    assert program(x, np.zeros(4, int)).sum() == 108


def test_an_error_stops_a_device_that_is_in_a_loop_of_its_own():
    def lane(start, index):
        return lax.while_loop(lambda x: x > 0, lambda x: x % 5 + 1, start) + jnp.ones(3)[index]

    with pytest.raises(IndexError):
        lamina.pmap(lane)(np.array([1, 0]), np.array([0, 5]))


def test_a_callback_that_raises_ends_the_call(row):
    def program(x):
        lamina.debug.callback(lambda _: 1 / 0, x)
        return x.sum()

    with pytest.raises(ZeroDivisionError):
        jit(program)(device_put(X, on(row, "x")))


def test_ctrl_c_stops_every_device(row):
    def forever(x):
        lamina.debug.callback(threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start)
        return lax.while_loop(lambda x: x.sum() < np.inf, jnp.sin, x)

    with pytest.raises(KeyboardInterrupt):
        jit(forever)(device_put(X, on(row, "x")))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_from_many_threads_and_after_a_fork(row):
    total, x = jit(jnp.sum), device_put(np.arange(10), on(row, "x"))
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: int(total(x)), range(200))) == {45}
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(total(x)))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 45


def test_simulated_gpus_form_a_mesh():
    mesh = Mesh(lamina.devices("simulated"), "x")

    def program(x):
        return lax.fori_loop(0, 3, lambda _, x: jnp.roll(x, 1, 0) - x.mean(0), x @ (x.T @ x))

    result = jit(program)(device_put(X, on(mesh, "x")))
    assert result.sharding == on(mesh, "x")
    assert_allclose(result, program(jnp.asarray(X)), atol=1e-12)
    summed = lamina.pmap(lambda x: lax.psum(x, "i"), "i", backend="simulated")(X[:2])
    assert_allclose(summed, [X[:2].sum(0)] * 2)
    with pytest.raises(IndexError, match="7"):
        jit(look_up_then_meet)(*device_put((np.zeros((2, 3)), np.array([0, 7])), on(mesh, "x")))


def test_blocks_of_a_kernel_are_spread_over_devices():
    seen = set()

    def kernel(x1, x2, scale):
        seen.add(lamina.core.axes.bound_axes()[0].deal.mesh.size)
        return {"dot": scale * x1 @ x2.T}

    assert_allclose(tangents.batch(kernel, 2, 3)(X, X[:5], 2.0)["dot"], 2 * X @ X[:5].T)
    assert seen == {3}


def test_arrays_from_parts(row):
    sharding = on(row, "x")
    assert_array_equal(lamina.make_array_from_callback(X.shape, sharding, X.__getitem__), X)
    assert_array_equal(lamina.make_array_from_process_local_data(sharding, X), X)


def pair(weights, data):
    return weights, data


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: Mesh(m.devices.reshape(2, 2), ("x", "x")), "`axis_names`.*repeats"),
        (lambda m: Mesh(m.devices, ("x", "y")), r"`devices` has the shape \(4,\)"),
        (lambda m: Mesh([m.flat[0]] * 2, "x"), "a device twice"),
        (lambda m: lamina.make_mesh((9,), ("x",)), "LAMINA_CPU_DEVICES=9"),
        (lambda m: on(m, "y"), "`spec`.*no axis 'y'"),
        (lambda m: on(m, "x", "x"), "`spec`.*repeats the axis 'x'"),
        (lambda m: device_put({"b": X[0]}, on(m, None, "x")), r"`x\['b'\]`.*more axes"),
        (lambda m: jit(pair, in_shardings=on(m, "x"))(X, 1.0), "`data`.*more axes"),
        (lambda m: jit(pair, in_shardings=(on(m),) * 3)(X, X), "in_shardings must be a tree"),
        (lambda m: jit(pair, out_shardings=on(m, "x"))(X, 1.0), r"`result\[1\]`.*more axes"),
        (lambda m: jit(pair, in_shardings=P("x"))(X, X), "`weights` needs a mesh"),
        (lambda m: lamina.make_array_from_process_local_data(on(m, "x"), X, (12, 6)), "local_data"),
        (
            lambda m: jit(pair, in_shardings=(on(m), on(Mesh(m.flat[::-1], "x"))))(X, X),
            "meshes of different devices",
        ),
    ],
)
def test_bad_input_is_named(call, message, row):
    with pytest.raises(ValueError, match=message):
        call(row)
