"""One measurement of one system. Each runs in a fresh process, so nothing is warm or shared.

NumPy is imported late, since the start-up figure must count that import.
"""

import functools
import importlib
import pickle
import sys
import time
import timeit
from pathlib import Path

TIMING_SECONDS = 0.4
BATCH_SECONDS = 0.002  # Long enough to hide the clock, short enough to fall between disturbances.
FEWEST_BATCHES = 5
CALLBACK_STEPS = 200


def fastest_call(statement, **names):
    """The least time that one execution takes, in seconds."""
    timer = timeit.Timer(statement, globals=names)
    once = min(timer.repeat(2, 1))
    number = max(1, int(BATCH_SECONDS / once))
    batches = max(FEWEST_BATCHES, int(TIMING_SECONDS / (number * once)))
    return min(timer.repeat(batches, number)) / number


def peak_resident_bytes():
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields["VmHWM"].split()[0])


def measure_calls(function, arguments, wait):
    """Run and compile times, and how far memory grows. The compile is the first call's excess."""
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak that building inputs reached.
    resident = peak_resident_bytes()
    start = time.perf_counter()
    result = wait(function(*arguments))
    first_call = time.perf_counter() - start

    # A call's results are ready together, so waiting for the first spares a walk of the tree.
    statement = "function(*arguments)"
    while isinstance(result, tuple | list):
        statement, result = statement + "[0]", result[0]
    if hasattr(result, "block_until_ready"):
        statement += ".block_until_ready()"
    del result
    run = fastest_call(statement, function=function, arguments=arguments)
    return {"run": run, "compile": first_call - run, "memory": peak_resident_bytes() - resident}


def measure_startup(system):
    """The time from before the import to a first result, then that of one trivial call."""
    start = time.perf_counter()
    api = importlib.import_module(system)
    import numpy as np

    increment, x = api.jit(lambda x: x + 1), api.device_put(np.ones(4, np.float32))
    increment(x).block_until_ready()
    startup = time.perf_counter() - start
    call = fastest_call("increment(x).block_until_ready()", increment=increment, x=x)
    eager = fastest_call("(x + x).block_until_ready()", x=x)
    return {"startup": startup, "call": call, "eager": eager, **measure_callbacks(api, x)}


def measure_callbacks(api, x):
    """The time of one callback that does nothing, as a step of a compiled loop."""
    steps = {
        "debug.callback": lambda _, x: api.debug.callback(lambda x: None, x, ordered=True) or x,
        "pure_callback": lambda _, x: api.pure_callback(lambda x: x, x, x),
    }
    figures = {}
    for name, step in steps.items():
        loop = api.jit(functools.partial(api.lax.fori_loop, 0, CALLBACK_STEPS, step))
        seconds = fastest_call("loop(x).block_until_ready()", loop=loop, x=x)
        figures[name] = seconds / CALLBACK_STEPS
    return figures


def measure_workload(system, name, size):
    import numpy as np

    from benchmarks.suites import programs

    large = size == "large"
    api = importlib.import_module("jax" if system == "numba" else system)
    api.config.update("jax_enable_x64", name.endswith("_f64"))
    function, arguments = programs(api, importlib.import_module(f"{api.__name__}.numpy"))[name](
        large
    )
    if system == "numba":
        from numba import njit as jit

        from benchmarks.numba_programs import PROGRAMS

        function = PROGRAMS[name](large)
    else:
        jit = api.jit
        function, arguments = jit(function), api.block_until_ready(api.device_put(arguments))
    # Starting a compiler is paid once in a process, and the start-up figure reports it.
    api.block_until_ready(jit(lambda x: x + 1)(np.ones(4, np.float32)))

    figures = measure_calls(function, arguments, api.block_until_ready)
    results = [np.asarray(leaf) for leaf in api.tree.leaves(function(*arguments))]
    data = sum(np.asarray(leaf).nbytes for leaf in api.tree.leaves(arguments) + results)
    return {**figures, "data": data, "results": results}


if __name__ == "__main__":
    destination, system, *workload = sys.argv[1:]
    figures = measure_workload(system, *workload) if workload else measure_startup(system)
    Path(destination).write_bytes(pickle.dumps(figures))
