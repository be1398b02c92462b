"""One large operation at a time, beside JAX's. With nothing to fuse, this is the worst case."""

import numpy as np

from benchmarks.sweeps import sweep, values

N, ROWS, COLUMNS = 2_000_003, 1501, 1303


def on_matrix(function):
    return lambda: (function, values(ROWS, COLUMNS))


def on(function, *shapes, dtype=np.float32):
    return lambda: (function, *(values(*shape, dtype=dtype) for shape in shapes))


def indexed(function, shape, count, dtype=np.float32):
    """The function takes an array, and random indices along its first axis."""
    places = np.random.default_rng(0).integers(0, shape[0], count, np.int32)
    return lambda: (function, values(*shape, dtype=dtype), places)


def joined(count, width):
    def join(api, jnp, *pieces):
        return jnp.concatenate(pieces, 1)

    return lambda: (join, *(values(N // count // width, width) + n for n in range(count)))


def called(name, *shapes, dtype=np.float32, **options):
    def call(api, jnp, *arrays):
        module, _, function = name.rpartition(".")
        return getattr(getattr(jnp, module) if module else jnp, function)(*arrays, **options)

    return on(call, *shapes, dtype=dtype)


MATRIX = ROWS, COLUMNS
CASES = {
    **{name: called(name, (N,)) for name in ("exp", "sin", "tanh", "arctan", "cbrt", "round")},
    **{f"{name}, float64": called(name, (N,), dtype=float) for name in ("exp", "cos", "arcsinh")},
    **{
        f"{name} along axis {axis}": called(name, MATRIX, axis=axis)
        for name in ("sum", "max", "argmax", "var", "cumsum", "flip", "diff")
        for axis in (0, 1)
    },
    "sum of int8": called("sum", (N,), dtype=np.int8),
    "sum of short rows": called("sum", (N // 5, 5), axis=1),
    "transpose": called("transpose", MATRIX),
    "transpose of three columns": called("transpose", (N // 3, 3)),
    "transpose to channels first": called("transpose", (16, 60, 60, 35), axes=(0, 3, 1, 2)),
    "pad": called("pad", MATRIX, pad_width=3),
    "pad by reflection": called("pad", MATRIX, pad_width=3, mode="reflect"),
    "roll": called("roll", MATRIX, shift=7, axis=1),
    "repeat": called("repeat", (N // 3,), repeats=3),
    "tile": called("tile", (300, 301), reps=(4, 5)),
    "tril": called("tril", MATRIX),
    "outer": called("outer", (ROWS,), (COLUMNS,)),
    "kron": called("kron", (40, 41), (33, 35)),
    "every other column": on_matrix(lambda api, jnp, x: x[:, ::2]),
    "to bfloat16": on_matrix(lambda api, jnp, x: x.astype(jnp.bfloat16)),
    **{
        f"join of {count} columns, {width} wide": joined(count, width)
        for count, width in ((2, 1), (3, 3), (8, 1), (8, 2), (5, 7), (20, 2))
    },
    "gather from a small table": indexed(lambda api, jnp, x, i: x[i], (5000,), N),
    "gather from a large table": indexed(lambda api, jnp, x, i: x[i], (N,), N),
    "gather of float64": indexed(lambda api, jnp, x, i: x[i], (300_000,), N, float),
    "gather of short rows": indexed(lambda api, jnp, x, i: x[i], (100_000, 3), N // 3),
    "gather of long rows": indexed(lambda api, jnp, x, i: x[i], (20_000, 100), N // 100),
    "gather of columns": indexed(lambda api, jnp, x, i: x[:, i], (ROWS, ROWS), ROWS),
    "scatter that adds": indexed(lambda api, jnp, x, i: x.at[i].add(1), (N,), N // 2),
    "scatter that sets": indexed(lambda api, jnp, x, i: x.at[i].set(1), (N,), N // 2),
    "searchsorted": on(
        lambda api, jnp, x: jnp.searchsorted(jnp.linspace(-3, 3, 999), x), (N // 9,)
    ),
    "sort": called("sort", (200_003,)),
    "sort of short rows": called("sort", (20_000, 11)),
    "top_k": on_matrix(lambda api, jnp, x: api.lax.top_k(x, 5)[0]),
    **{
        f"{name} of {shape[0]} x {shape[1]}": called(f"fft.{name}", shape)
        for name in ("fft", "rfft")
        for shape in ((1000, 512), (1000, 375), (3000, 101), (20_000, 15), (1, 300_007))
    },
    "fft2": called("fft.fft2", (600, 750)),
    **{
        f"{name} of {count} x {n} x {n}": called(f"linalg.{name}", (count, n, n), dtype=float)
        for name in ("svdvals", "eigvalsh", "inv")
        for count, n in ((1000, 8), (100, 24), (1, 300))
    },
    "convolve": called("convolve", (N // 4,), (31,)),
}

if __name__ == "__main__":
    sweep("operation", CASES, __doc__)
