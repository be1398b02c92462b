"""What JAX does around a call is the same under `accelerate` as on XLA."""

import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback, serialize_executable
from jax.experimental.layout import Format, Layout

import lamina
from lamina.jax_adapter import registry

CASES = []


def case(function):
    CASES.append(function)
    return function


def queued_input():
    """XLA copies this on a thread of its own, and then runs the call there too."""
    return np.ones(4_000_001, np.float32)[1:]


@case
def donation():
    x, kept = jnp.arange(1000.0) + 0, jnp.arange(4.0) + 0
    places = [x.unsafe_buffer_pointer(), kept.unsafe_buffer_pointer()]
    results = jax.jit(lambda x, kept: (x[::-1] + 1, kept), donate_argnums=(0, 1))(x, kept)
    return x.is_deleted(), [y.unsafe_buffer_pointer() for y in results] == places, results


@case
def large_donations_that_trade_places():
    def update(x, y, z):
        return y.at[3].set(x[5]), x.at[5].add(y[3]), z, z.at[0].set(-1)

    x, y, z = (jnp.arange(10_000.0) * n for n in (1, 2, 3))
    on_host = np.asarray(z)  # XLA may not write what NumPy can see.
    return jax.jit(update, donate_argnums=(0, 1, 2))(x, y, z), on_host


@case
def references():
    counts = jax.new_ref(jnp.zeros(3))

    @jax.jit
    def count(index):
        counts[index] += 2

    count(1)
    count(1)
    return counts[...]


@case
def callbacks():
    seen, printed = [], []

    def log(i, total):
        io_callback(lambda i: seen.append(int(i)), None, i, ordered=True)
        return total + io_callback(lambda: np.int32(len(seen)), total, ordered=True)

    @jax.jit
    def function(x):
        total = jax.lax.fori_loop(0, 3, log, 0)
        jax.debug.callback(lambda: printed.append(True))
        return jax.pure_callback(lambda x: jnp.flip(x), x, x) + total

    result = function(function(jnp.arange(3.0)))
    jax.effects_barrier()
    return result, seen, printed


@case
def a_callback_that_raises():
    def refuse(x):
        raise LookupError("not that one")

    function = jax.jit(lambda x: jax.pure_callback(refuse, x[0], x[0]) + 1)
    for x in jnp.ones(1), queued_input():
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="LookupError: not that"):
            function(x).block_until_ready()
    jax._src.dispatch.runtime_tokens.clear()  # Or JAX raises it once more, at exit.


@case
def checks():
    checked = jax.jit(checkify.checkify(lambda x, i: x[i], errors=checkify.index_checks))
    return [str(checked(np.arange(3), index)[0].get()) for index in (2, 7)]


@case
def indices_out_of_range():
    def pick(x, i):
        return x[i], x.at[i].get(mode="fill"), x.at[i].set(9), jax.lax.switch(i, [jnp.sum] * 2, x)

    return jax.jit(pick)(np.arange(3.0), 7)


@case
def layouts():
    x = jnp.arange(6).reshape(2, 3)
    by_columns = Format(Layout((1, 0)), x.sharding)
    doubled = jax.jit(lambda x: 2 * x, out_shardings=by_columns)(x)
    others = jax.jit(lambda x: (x.T + 1, x, x, jnp.zeros((0, 2))))(doubled)
    return doubled.format.layout.major_to_minor, doubled, others


@case
def exported_functions():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: (x * x).sum(0)))(shape)
    return jax.jit(exported.call)(np.ones((5, 2), np.float32))


@case
def threads():
    function = jax.jit(lambda x: (x @ x @ x).max())
    inputs = [np.full((128, 128), i, np.float32) for i in range(8)] * 8
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda x: float(function(x)), inputs))


@pytest.mark.parametrize("observe", CASES, ids=lambda function: function.__name__)
def test_it_is_as_on_xla(observe, on_xla):
    expected = jax.tree.map(np.array, observe())
    lamina.accelerate(strict=True)
    np.testing.assert_equal(jax.tree.map(np.array, observe()), expected)


def test_functions_that_have_run_move_to_lamina(on_xla):
    function, x = jax.jit(lambda x: x + 1), np.ones(3, np.float32)
    assert "lamina" not in function.lower(x).compile().as_text().partition("ENTRY")[2]
    lamina.accelerate(strict=True)
    assert 'custom_call_target="lamina"' in function.lower(x).compile().as_text()


def test_a_donated_array_is_updated_in_place(accelerated):
    update, x = jax.jit(lambda x, i: x.at[i].set(1), donate_argnums=0), jnp.zeros(100_000)
    assert update.lower(x, 7).compile().memory_analysis().temp_size_in_bytes == 0
    assert np.flatnonzero(update(x, 7)).tolist() == [7]


def test_subnormals_are_kept_on_every_thread(accelerated):
    halve = jax.jit(lambda x: x * np.float32(0.5))
    for x in np.full(3, 2.0**-130, np.float32), queued_input() * np.float32(2.0**-130):
        assert np.unique(np.asarray(halve(x))).tolist() == [2.0**-131]


def test_lamina_s_own_options_change_nothing(accelerated):
    with lamina.debug_nans(True), lamina.enable_x64(False), lamina.disable_jit():
        assert np.isnan(jax.jit(lambda x: jnp.log(x - 2))(1.0))


def test_there_is_one_pool(accelerated):
    def threads():
        return len(os.listdir("/proc/self/task"))

    x = jnp.ones(1 << 20).block_until_ready()
    lamina.jit(lamina.numpy.sin)(np.asarray(x))
    function, before = jax.jit(jnp.cos).lower(x).compile(), threads()
    function(x).block_until_ready()
    assert threads() == before


def test_a_program_goes_with_its_executable_but_outlasts_a_queued_call(accelerated):
    may_finish, caller = threading.Event(), threading.get_ident()

    def wait(x):
        if threading.get_ident() != caller:
            may_finish.wait(60)
        return x

    # If the copy wins its race with the call, XLA runs that at once, and nothing is queued.
    gated = jax.jit(lambda x: jax.pure_callback(wait, x[0], x[0]))
    gate = next(x for x in (gated(queued_input()) for _ in range(200)) if not x.is_ready())
    before = dict(registry._programs)  # A collection may free a place, which is then taken again.
    result = jax.jit(lambda x: x * 3)(gate)
    (place,) = (n for n, guest in list(registry._programs.items()) if guest is not before.get(n))
    failure = weakref.ref(registry._programs[place].program.fail)
    jax.clear_caches()
    gc.collect()
    assert failure() is not None
    may_finish.set()
    assert result == 3
    for _ in range(100):  # XLA lets go on its own thread, just after the result is ready.
        gc.collect()
        if failure() is None:
            return
    pytest.fail("the program was not freed")


def test_a_serialised_executable_never_runs_another_program(accelerated):
    x = np.ones(3, np.float32)
    saved = serialize_executable.serialize(jax.jit(lambda x: x + 1).lower(x).compile())
    jax.clear_caches()
    gc.collect()
    gc.collect()
    others = [jax.jit(lambda x, n=n: x * n).lower(x).compile() for n in (2, 3)]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="code is not in this proc"):
        serialize_executable.deserialize_and_load(*saved)(x).block_until_ready()
    assert [float(function(x)[0]) for function in others] == [2, 3]
