"""Run the workloads on Lamina and its peers, check that they agree, and print the figures."""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.numba_programs import PROGRAMS as NUMBA_PROGRAMS
from benchmarks.suites import SUITES

NAMES = [name for names in SUITES.values() for name in names]
SIZES = ["small", "large"]
STARTUP_REPEATS = 3
# An installed package has its bytecode cached, so Lamina's checkout must be allowed that too.
ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "PYTHONDONTWRITEBYTECODE": ""}

# Of a result's largest element. Sums are ordered differently, and a solver stops at a residual.
TOLERANCES = {np.dtype(np.float32): 2e-4, np.dtype(np.float64): 1e-7}


class MeasurementError(Exception):
    """A system could not run a workload."""


def measure(system, *workload):
    with tempfile.TemporaryDirectory() as scratch:
        destination = Path(scratch, "figures")
        process = subprocess.run(
            [sys.executable, "-m", "benchmarks.measure", destination, system, *workload],
            env={**os.environ, **ENVIRONMENT, "LAMINA_CACHE_DIR": scratch},
            cwd=Path(__file__).parent.parent,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            last_words = process.stderr.strip().splitlines() or [f"status {process.returncode}"]
            raise MeasurementError(f"{system}: {last_words[-1]}")
        return pickle.loads(destination.read_bytes())


def disagreements(row):
    expected = row.figures["jax"]["results"]
    for system in row.figures.keys() - {"jax"}:
        for result, wanted in zip(row.figures[system]["results"], expected, strict=True):
            where = f"{row.name}, {row.size}: {system}"
            if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
                yield f"{where} gives another type, {result.dtype}{list(result.shape)}"
                continue
            error = np.abs(result - wanted).max() / np.abs(wanted).max()
            if not error <= TOLERANCES[wanted.dtype]:
                yield f"{where} is off by {error:.1e}"


def measure_overheads():
    figures = {}
    for system in ("lamina", "jax"):
        repeats = [measure(system) for _ in range(STARTUP_REPEATS)]
        figures[system] = {key: min(repeat[key] for repeat in repeats) for key in repeats[0]}
    return report.Row("trivial", "small", figures)


def parse_options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    choices = [*SUITES, *NAMES, "overheads"]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(choices)}")
    parser.add_argument("--size", choices=SIZES, help="one size instead of both")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in choices]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(choices)}")
    chosen = options.names or ["workloads", "overheads"]
    names = [name for each in chosen for name in SUITES.get(each, [each])]
    return names, [options.size] if options.size else SIZES


def main():
    names, sizes = parse_options()
    rows, cannot_run, wrong = [], [], []
    for name, size in ((name, size) for name in NAMES if name in names for size in sizes):
        print(f"measuring {name}, {size}", file=sys.stderr)
        systems = ["lamina", "jax"] + ["numba"] * (name in NUMBA_PROGRAMS)
        try:
            row = report.Row(name, size, {each: measure(each, name, size) for each in systems})
        except MeasurementError as error:
            cannot_run.append(f"{name}, {size}: {error}")
            continue
        if problems := list(disagreements(row)):
            wrong += problems
        else:
            rows.append(row)

    print(f"Measured on {len(os.sched_getaffinity(0))} cores. A ratio above 1 favours Lamina.")
    for suite, members in SUITES.items():
        if measured := [row for row in rows if row.name in members]:
            print(f"\n## {suite.capitalize()}")
            report.print_workloads(measured)
    if "overheads" in names:
        report.print_overheads(measure_overheads())
    report.print_problems("Could not run, so left out of every figure", cannot_run)
    report.print_problems("Results that disagree with JAX's, so left out of every figure", wrong)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
