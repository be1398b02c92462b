"""Times many single calls beside JAX's, in one process, to find the ones that lose."""

import argparse
import os
import statistics
import time

import ml_dtypes
import numpy as np

from benchmarks import report
from benchmarks.measure import started

ROUNDS, ROUND_SECONDS, LISTED = 3, 0.008, 8
WARM_CALLS = 16  # The L3 cache takes about ten to forget the other system's arrays.
PAUSE_SECONDS = 0.005


def values(*shape, dtype=np.float32):
    drawn = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return (drawn * (20 if np.dtype(dtype).kind == "i" else 1)).astype(dtype)


def wait_until_idle():
    """OpenBLAS's threads spin long after a call, which would take a core from the next system."""
    while True:
        start = time.process_time()
        time.sleep(PAUSE_SECONDS)
        if time.process_time() - start < PAUSE_SECONDS / 10:
            return


def fastest_in_turns(calls):
    """Systems take turns, so that a disturbance meets them all."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for system, call in calls.items():
            wait_until_idle()
            times = []
            while sum(times) < ROUND_SECONDS * (1 if len(times) >= WARM_CALLS else 4):
                start = time.perf_counter()
                call().block_until_ready()
                times.append(time.perf_counter() - start)
            best[system] = min(best[system], *times)
    return best


def compare(name, build, apis):
    function, *given = build()
    calls, results = {}, []
    for api in apis:
        compiled = api.jit(lambda *arguments, api=api: function(api, api.numpy, *arguments))
        arguments = api.device_put(given)
        calls[api.__name__] = lambda f=compiled, arguments=arguments: f(*arguments)
        results.append(np.asarray(compiled(*arguments)))
    is_half = results[1].dtype in (np.float16, ml_dtypes.bfloat16)
    ours, theirs = (
        x.astype(np.result_type(x.dtype if x.dtype.kind == "c" else "f")) for x in results
    )
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    if not error <= (2e-2 if is_half else 1e-3):
        raise SystemExit(f"{name}: Lamina is off by {error:.1e}")
    times = fastest_in_turns(calls)
    return report.Row(name, "large", {system: {"run": run} for system, run in times.items()})


def sweep(title, cases, description):
    """Each case gives a function of `(api, numpy, *arguments)`, and then those arguments."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("words", nargs="*", metavar="WORD", help="time the cases named with any")
    parser.add_argument("--all", action="store_true", help="list each case, not only the worst")
    options = parser.parse_args()
    os.environ["LAMINA_CACHE_MB"] = "0"
    apis = [started("lamina"), started("jax")]
    apis[1].config.update("jax_enable_x64", True)
    names = [name for name in cases if any(word in name for word in options.words or [""])]
    if not names:
        parser.error(f"no case is named with that; choose from: {'; '.join(cases)}")
    rows = sorted(
        (compare(name, cases[name], apis) for name in names), key=lambda x: x.ratio("run")
    )
    print(f"| {title} | Lamina | JAX | ratio |\n| :-- | --: | --: | --: |")
    for row in rows[: None if options.all else LISTED]:
        print("| " + " | ".join([row.name, *row.cells("run")]) + " |")
    mean = statistics.geometric_mean(row.ratio("run") for row in rows)
    print(f"| geometric mean of {len(rows)} | | | {mean:.2f}x |")
