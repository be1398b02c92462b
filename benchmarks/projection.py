"""What programs would gain from more cores than this machine has. It is a projection.

A program runs on one thread, with a clock read around each task and each serial stretch. Then the
tasks of each parallel call are replayed on so many cores: the next one goes to the first core that
is free, and the call pays for telling each core and waiting for it. LAPACK counts as serial. Every
core is taken to be as fast as this one is alone, so neither a shared memory bus nor more cache is
foreseen.
"""

import argparse
import ctypes
import heapq
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

import lamina
from benchmarks import campaign, page
from benchmarks.measure import build
from benchmarks.suites import SUITES
from lamina.backend.targets.cpu import host_target
from lamina.driver import compiling
from lamina.driver.executable import Executable
from lamina.driver.native_loader import native_library
from lamina.native.counters import now
from lamina.native.language import Int32, Words, struct, variable
from lamina.native.pool import Task
from lamina.profiling import program_to_profile
from lamina_runtime.convention import Context

CORES = (8, 16, 64)
MEETING, MEETING_PER_CORE = 500, 50  # Nanoseconds. Two cores here meet in about 600.
LONG = 1e6  # Nanoseconds on one core, from which a program is listed.
CALLS, LOG_WORDS = 3, 1 << 22


@struct
class Log(ctypes.Structure):
    """Each stretch's end in nanoseconds. The tasks of a parallel call follow minus their count."""

    entry: Callable[[Context, object], Int32]
    threads: int
    words: Words[int]
    length: int


log = variable(Log)


def note(word: int) -> None:
    log.words[min(log.length, LOG_WORDS - 1)] = word
    log.length += 1


def one_at_a_time(context: Context, task: Task, closure: object, count: int) -> None:
    note(now())
    note(0 - count)
    for index in range(count):
        task(closure, index, 0)
        note(now())


def logged_entry(context: Context, buffers: object) -> int:
    context.parallel = one_at_a_time
    context.threads = log.threads
    log.length = 0
    note(now())
    status = log.entry(context, buffers)
    note(now())
    return cast(int, status)


def executable_of(lowered):
    function, constants = program_to_profile(lowered)
    type, code = function.body.type, compiling.build(function, host_target())
    return Executable(code, type, constants, code.sites)


def record(executable, arguments, threads):
    """The nanoseconds of all serial stretches together, and of each task of each parallel call."""
    library, code = native_library(logged_entry, Log), executable.code
    state, words = Log.from_address(library.address(Log.__name__)), np.zeros(LOG_WORDS, np.int64)
    state.entry, state.threads, state.words = code.entry, threads, words.ctypes.data
    # So LAPACK keeps the one thread that it starts with.
    functions = tuple(name.replace("set_num_threads", "get_num_threads") for name in code.functions)
    scratch = threads * code.thread_bytes  # A top-k visits that of every thread.
    code = replace(code, functions=functions, threaded=False, thread_bytes=scratch)
    logged, runs = Executable(code, executable.type, executable.constants, code.sites), []
    logged.program = logged.program._replace(entry=library.address(logged_entry.__name__))
    for _ in range(CALLS):
        logged(*arguments)
        runs.append(words[: state.length].copy())
    marks = np.flatnonzero(runs[0] <= 0)
    stretches = np.min([np.diff(run[run > 0]) for run in runs], 0)
    firsts, counts = marks - np.arange(len(marks)) - 1, -runs[0][marks]
    calls = [stretches[first : first + n] for first, n in zip(firsts, counts, strict=True)]
    return stretches.sum() - sum(tasks.sum() for tasks in calls), calls


def replay(serial, calls, cores):
    """The nanoseconds that the program would take."""
    for tasks in calls:
        ends = [0] * min(cores, len(tasks))
        for task in tasks.tolist():
            heapq.heapreplace(ends, ends[0] + task)
        serial += max(ends, default=0) + (len(ends) > 1) * (MEETING + MEETING_PER_CORE * len(ends))
    return serial


def project(*names):
    """A probe of each large program. Run it with one thread for OpenBLAS."""
    for name in names:
        function, arguments = build(lamina, name, "large")
        executable = executable_of(lamina.jit(function).lower(*arguments))
        arguments = [np.asarray(lamina.device_put(x)) for x in lamina.tree.leaves(arguments)]
        alone = replay(*record(executable, arguments, 1), 1)
        if alone < LONG:
            continue
        logs = {cores: record(executable, arguments, cores) for cores in CORES}
        gains = {str(cores): float(alone / replay(*log, cores)) for cores, log in logs.items()}
        serial, calls = logs[CORES[0]]
        share = float(serial / replay(serial, calls, 1))
        yield (
            name,
            {"run": float(alone / 1e9), "serial": share, "calls": len(calls), "gains": gains},
        )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.projection", description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help="a program or a set")
    names = [name for each in parser.parse_args().names for name in SUITES.get(each, [each])]
    page.print_projection(campaign.projection(names))


if __name__ == "__main__":
    main()
