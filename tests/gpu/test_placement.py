"""Programs run where their arrays are, and never anywhere else."""

import logging
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from lamina import lax

CPU = lamina.devices("cpu")[0]
X = np.linspace(-1, 1, 200).reshape(10, 20)
WEIGHTS = np.cos(np.arange(400.0)).reshape(20, 20)


def assert_on(device, result, expected):
    assert result.device is device
    np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-13)


@pytest.fixture
def copies(gpu, monkeypatch):
    """The size of each copy between Python and the GPU, by its direction."""
    made, transfer = {"to_device": [], "to_host": [], "copy": []}, gpu.gpu._transfer

    def counted(direction, to, source, nbytes):
        made[direction].append(nbytes)
        transfer(direction, to, source, nbytes)

    monkeypatch.setattr(gpu.gpu, "_transfer", counted)
    return made


def test_jit_follows_its_arguments(gpu):
    function = lamina.jit(lambda x, scale: jnp.tanh(x) * scale)
    for device in (CPU, gpu) * 4:  # Later calls take each device's fast path.
        x = lamina.device_put(X, device)
        assert_on(device, function(x, 2.0), 2 * np.tanh(X))
        assert_on(device, function(x, x), X * np.tanh(X))


def test_jit_can_be_told_where_to_run(gpu):
    def total(x):
        return {"sum": x.sum(), "constant": 3}

    assert lamina.jit(total)(X)["sum"].device is CPU
    for options in {"backend": "gpu"}, {"device": gpu}:
        result = lamina.jit(total, **options)(X)
        assert_on(gpu, result["sum"], X.sum())
        assert_on(gpu, result["constant"], 3)
    assert_on(gpu, lamina.jit(lambda: jnp.arange(5), backend="gpu")(), np.arange(5))
    assert_on(gpu, lamina.jit(lambda x: lamina.device_put(x, gpu) * 2)(X), 2 * X)
    assert_on(gpu, lamina.grad(lamina.jit(jnp.sum, backend="gpu"))(X), np.ones_like(X))
    assert_on(gpu, lamina.jit(jnp.sin, backend="gpu").lower(X).compile()(X), np.sin(X))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2 * x + jnp.ones(20),
        lambda x: (x @ WEIGHTS).T.reshape(-1)[3:50:2],
        lambda x: x.at[jnp.array([1, 1, 4])].add(1.0)[(x[:, 0] > 0).astype(int)],
        lambda x: x[x > 0.5],
        lambda x: x[:0] + x[0],
        lambda x: jnp.exp(1j * x).sum(0),
        lambda x: lamina.nn.softmax(x).argmax(1),
        lamina.grad(lambda x: (jnp.tanh(x @ WEIGHTS) ** 2).mean()),
        lamina.grad(lambda x: lamina.jit(lamina.nn.relu)(x).sum()),
        lamina.vmap(lambda row: row @ row),
        lambda x: jnp.linalg.inv(x.T @ x + jnp.eye(20)),
        lamina.jit(lambda x: 2 * lamina.pure_callback(np.sin, X, x + 1)),
        lambda x: lamina.hessian(lambda row: jnp.sin(row).prod())(x[0]),
        lambda x: lax.fori_loop(0, 5, lambda i, y: y * 0.5 + x, jnp.zeros_like(X)),
        lambda x: lax.scan(lambda carry, row: (carry + row, carry), jnp.zeros(20), x)[1],
        lambda x: lax.while_loop(lambda y: y.max() < 9, lambda y: 2 * y, x),
        lambda x: lax.cond(x[0, 0] < 0, jnp.sin, jnp.cos, x),
        lamina.grad(lambda x: lax.scan(lambda c, row: (jnp.sin(c + row), c), x[0], x)[1].sum()),
        lamina.grad(lambda x: lax.while_loop(lambda y: y.max() < 9, jnp.exp, x).sum()),
    ],
)
def test_everything_outside_jit_runs_there_too(gpu, function):
    assert_on(gpu, function(lamina.device_put(X, gpu)), function(jnp.asarray(X)))


def test_arrays_can_be_made_there(gpu):
    for make, arguments in {
        "asarray": ([1, 2],),
        "zeros": ((2, 3),),
        "ones_like": (X,),
        "arange": (4,),
        "linspace": (0, 1, 5),
        "eye": (3,),
    }.items():
        assert_on(gpu, getattr(jnp, make)(*arguments, device=gpu), getattr(np, make)(*arguments))


def test_a_primitive_compiles_once_and_copies_only_its_scalars(gpu, copies, caplog):
    x = lamina.device_put(X, gpu)
    x * 2.0 + 1.0
    copies["to_device"].clear()
    with caplog.at_level(logging.DEBUG, "lamina"):
        result = x * 3.0 + 4.0
    assert not caplog.records
    assert (copies["to_device"], copies["to_host"]) == ([8, 8], [])
    assert_on(gpu, result, 3 * X + 4)


@pytest.mark.parametrize("is_there", [False, True])
def test_a_captured_array_is_sent_once(gpu, copies, is_there):
    weights = lamina.device_put(WEIGHTS, gpu) if is_there else WEIGHTS
    function, x = lamina.jit(lambda x: x @ weights), lamina.device_put(X, gpu)
    results = [function(x) for _ in range(4)]
    assert copies["to_device"].count(WEIGHTS.nbytes) == 1 and not copies["to_host"]
    assert_on(gpu, results[-1], X @ WEIGHTS)
    assert function(X).device is (gpu if is_there else CPU)


def test_an_array_behaves_as_any_other(gpu):
    x = lamina.device_put(np.float32([1, 2]), gpu)
    assert repr(x) == "Array([1., 2.], dtype=float32)" and x.block_until_ready() is x
    assert (float(x[1]), x.tolist(), bool(x.sum() > 2)) == (2, [1, 2], True)
    assert lamina.device_put(x).device is gpu and lamina.device_put(1.0, gpu).weak_type
    assert_on(CPU, lamina.device_put(x, CPU), [1, 2])
    assert_on(CPU, pickle.loads(pickle.dumps(x)), [1, 2])


def test_a_donated_array_is_deleted_but_a_closure_keeps_its_own(gpu):
    x = lamina.device_put(X, gpu)
    closure = lamina.jit(lambda: x + 1)
    closure()
    assert_on(gpu, lamina.jit(jnp.negative, donate_argnums=0)(x), -X)
    for use in (np.asarray, jnp.sin, lamina.jit(jnp.sin), lambda x: x.block_until_ready()):
        with pytest.raises(RuntimeError, match="has been deleted"):
            use(x)
    assert_on(gpu, closure(), X + 1)


def test_mixing_devices_is_refused(gpu):
    there = lamina.device_put(X, gpu)
    message = r"needs all its arrays on one device(.|\n)*Fix: move them .* `device_put`"
    for other in (CPU, lamina.devices("simulated")[1]):
        elsewhere = lamina.device_put(X, other)
        for add in (jnp.add, lamina.jit(jnp.add), lamina.vmap(jnp.add)):
            for operands in (there, elsewhere), (elsewhere, there):
                with pytest.raises(ValueError, match=message):
                    add(*operands)
        with pytest.raises(ValueError, match=message):
            lamina.jit(jnp.sin, device=other)(there)
        assert_on(gpu, there + lamina.device_put(elsewhere, gpu), 2 * X)


def test_bad_requests_are_refused(gpu, monkeypatch):
    with pytest.raises(RuntimeError, match="Unknown backend 'tpu'"):
        lamina.jit(jnp.sin, backend="tpu")
    with pytest.raises(ValueError, match="'gpu' is not a device"):
        lamina.device_put(X, "gpu")
    with pytest.raises(ValueError, match="cannot both be given"):
        lamina.jit(jnp.sin, device=gpu, backend="gpu")
    monkeypatch.setenv("LAMINA_GPU", "yes")
    with pytest.raises(ValueError, match="LAMINA_GPU must be one of"):
        lamina.devices("gpu")


@pytest.mark.parametrize("wrap", [lamina.jit, lambda function: function])
def test_an_index_out_of_range_names_its_line_and_leaves_no_trace(gpu, wrap):
    def pick(x, rows):
        return x[rows]

    x, rows, function = lamina.device_put(X, gpu), np.arange(300) % 10, wrap(pick)
    for _ in range(2):
        with pytest.raises(IndexError, match=r"\b10\b(.|\n)*return x\[rows\]"):
            function(x, lamina.device_put(rows + 1, gpu))
        assert_on(gpu, function(x, lamina.device_put(rows, gpu)), X[rows])


def test_a_result_that_cannot_fit_is_a_memory_error(gpu):
    with pytest.raises(MemoryError, match="out of memory"):
        lamina.jit(lambda x: jnp.broadcast_to(x, (1 << 30, 10, 20)), device=gpu)(X)


def test_threads_keep_their_results_and_their_failures_apart(gpu):
    function, x = lamina.jit(lambda x, row: jnp.cumsum(x, 1)[row]), lamina.device_put(X, gpu)

    def call(number):
        row = lamina.device_put(number % 12, gpu)
        if number % 12 >= 10:
            with pytest.raises(IndexError):
                function(x, row)
        else:
            assert_on(gpu, function(x, row), np.cumsum(X, 1)[number % 12])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call, range(240)))


@pytest.mark.parametrize("size", [1, 100_000], ids=["in a kernel", "on the host"])
def test_ctrl_c_stops_a_loop(gpu, size):
    def halve(x):
        return lax.while_loop(lambda y: y.max() > 1, lambda y: y / 2, x)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread receives signals")
    function = lamina.jit(halve, device=gpu)
    function(np.full(size, 8.0))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        function(np.full(size, np.inf))
    assert_on(gpu, function(np.full(size, 8.0)), np.ones(size))
