import io
import threading

import numpy as np
import pytest

import lamina.numpy as jnp
from lamina import grad, jit, vmap
from lamina.host_callback import TapFunctionException, id_print, id_tap, outfeed_receiver


def test_a_tap_that_raises_stops_neither_the_program_nor_later_taps():
    stream = io.StringIO()

    def broken(value, what):
        raise KeyError(what)

    @jit
    def function(x):
        x = id_print(x + 1, what="first", output_stream=stream)
        x = id_tap(broken, x + 1, what="second")
        return id_print(x + 1, what="third", output_stream=stream)

    with pytest.raises(TapFunctionException, match=r"'mine'.*second") as caught:  # noqa: SIM117
        with outfeed_receiver(receiver_name="mine"):
            result = function(0)
    assert result == 3
    assert stream.getvalue() == "what: first\n1\nwhat: third\n3\n"
    assert isinstance(caught.value.__cause__, KeyError)


def test_every_call_needs_a_receiver(capsys):
    function = jit(id_print)
    for _ in range(3):
        with pytest.raises(ValueError, match="outfeed_receiver is not started"):
            function(0)
        with outfeed_receiver():
            function(5)
    assert capsys.readouterr().out == "5\n" * 3


def test_several_arrays_arrive_together():
    x, y, seen = np.arange(50, dtype=np.int32).reshape(10, 5), np.ones(100, np.int32), []
    with outfeed_receiver():
        passed = jit(lambda x, y: id_tap(seen.append, (x, y, x * 2.0)))(x, y)
    (tapped,) = seen
    assert all(type(array) is np.ndarray for array in tapped)
    for arrays in (tapped, passed):
        for got, expected in zip(arrays, (x, y, x * 2.0), strict=True):
            np.testing.assert_array_equal(got, expected)


def test_printing_trees_and_large_arrays(capsys):
    large = np.arange(10_000, dtype=np.int32).reshape(10, 10, 5, -1)
    with outfeed_receiver():
        jit(lambda x: id_print((x, {"twice": [2 * x]}), b=2, a=1))(jnp.arange(2))
        assert capsys.readouterr().out == "a: 1 b: 2\n( [0 1]\n  { twice=[ [0 2] ] } )\n"
        np.testing.assert_array_equal(jit(id_print)(large), large)
    assert capsys.readouterr().out == np.array2string(large, threshold=1024) + "\n"


def test_taps_are_the_identity_to_transformations():
    seen = []
    with outfeed_receiver():
        slopes = jit(vmap(grad(lambda x: id_tap(seen.append, 2 * x, result=x) ** 2)))(jnp.ones(2))
    assert slopes.tolist() == [2, 2] and seen == [2, 2]


def test_a_receiver_serves_other_threads_and_lets_its_blocks_error_through():
    thread = threading.Thread(target=id_tap, args=(lambda _: 1 / 0, 1))
    with pytest.raises(TapFunctionException, match="ZeroDivisionError"), outfeed_receiver():
        thread.start()
        thread.join()
    with pytest.raises(TypeError, match="needs a function first"), outfeed_receiver():
        id_tap(lambda _: 1 / 0, 1)
        id_tap(1, print)
