"""Artefacts called from C, against the same functions under `jit`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import lamina
from benchmarks.measure import fastest_call
from benchmarks.report import duration, table
from benchmarks.workloads import LARGE, SMALL, programs

CASES = {
    SMALL: ["axpy", "mlp_step"],
    LARGE: ["softmax", "mlp_step", "attention", "nbody", "heat_stencil"],
}

# Prints the least time of a call, over batches that take some milliseconds.
DRIVER = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "f.h"

static void *buffer(const char *name, size_t size) {
  void *memory = aligned_alloc(64, size / 64 * 64 + 64);
  if (fread(memory, 1, size, fopen(name, "rb")) != size) exit(1);
  return memory;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void) {
  void *b[] = {BUFFERS};
  double best = INFINITY, end = now() + 0.5;
  for (long calls = 1; now() < end; calls = 1 + 0.002 / best) {
    double start = now();
    for (long call = 0; call < calls; call++)
      if (f(ARGUMENTS)) return 1;
    best = fmin(best, (now() - start) / calls);
  }
  printf("%g\n", best);
}
"""


def from_c(compiled, arrays, cpu):
    """The time of a call, and the size of the library."""
    with tempfile.TemporaryDirectory() as scratch:
        library = compiled.save(Path(scratch, "libf.so"), cpu=cpu).library
        for number, array in enumerate(arrays):
            Path(scratch, str(number)).write_bytes(np.asarray(array).tobytes())
        buffers = ", ".join(f'buffer("{n}", {array.nbytes})' for n, array in enumerate(arrays))
        arguments = ", ".join(f"b[{number}]" for number in range(len(arrays)))
        source = DRIVER.replace("BUFFERS", buffers).replace("ARGUMENTS", arguments)
        Path(scratch, "main.c").write_text(source)
        link = ["cc", "-O2", "main.c", library, "-lm", f"-Wl,-rpath,{scratch}"]
        subprocess.run(link, cwd=scratch, check=True)
        return float(subprocess.check_output("./a.out", cwd=scratch)), library.stat().st_size


def row(name, function, arguments):
    jitted, arguments = lamina.jit(function), lamina.device_put(arguments)
    arrays = lamina.tree.leaves((arguments, jitted(*arguments)))
    compiled = jitted.lower(*arguments).compile()
    (native, _), (portable, size) = (from_c(compiled, arrays, cpu) for cpu in ("native", None))
    in_python = fastest_call("jitted(*arguments)", jitted=jitted, arguments=arguments)
    return [name, *map(duration, (in_python, native, portable)), f"{size / 1e3:.0f} kB"]


def classifier():
    """A small model with its 19,000 weights built in."""
    random = np.random.default_rng(0)
    first, second = (random.normal(size=shape).astype("f4") for shape in [(64, 256), (256, 10)])
    x = random.normal(size=(1, 64)).astype("f4")
    return lambda x: lamina.nn.softmax(lamina.nn.relu(x @ first) @ second), (x,)


def main():
    builders = programs(lamina, lamina.numpy)
    rows = [row("a classifier, weights built in", *classifier())] + [
        row(f"{name}, {'large' if size else 'small'}", *builders[name](size))
        for size, names in CASES.items()
        for name in names
    ]
    header = ["function", "jit, from Python", "native, from C", "portable, from C", "library"]
    table("Artefacts", header, rows)


if __name__ == "__main__":
    main()
