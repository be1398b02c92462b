"""Each kind of op, compiled once for symbolic lengths, equals NumPy at the edges of those."""

import itertools

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from backend import small_machines
from backend.guarded import Guards
from lamina import lax, nn
from lamina.backend.pipeline import after_passes, stages
from lamina.backend.targets.cpu import host_target
from lamina.transforms.saving import program_of
from lamina_dialects.symbols import declare
from random_programs import symbolic
from random_programs.machines import CPUS, GPUS

LENGTHS = [(0, 3), (3, 0), (1, 1), (2, 17), (16, 15), (33, 2), (150, 70)]


def positive_definite(a):
    return a @ a.T / (1 + a.shape[0]) + jnp.eye(a.shape[0])


def attention(q, k, v):
    return nn.softmax(q @ k.T / 4, axis=-1) @ v


def recurrence(xs, w):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w / 8 + x),) * 2, jnp.zeros(xs.shape[1:]), xs)


def halved_until_small(x):
    return lax.while_loop(lambda y: jnp.abs(y).sum() > 0.1, lambda y: jnp.sin(y) / 2, x)


def convolved(x, taps):
    layout = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, taps, (2,), [(1, 2)], dimension_numbers=layout)


def indices(x):
    return (jnp.abs(x) * 100).astype(jnp.int32)


PROGRAMS = {
    "broadcast": (lambda x, y: jnp.exp(x[:, None]) * y + 1, "n", "m"),
    "sums": (lambda x: (x.sum(0), x.sum(1), (x * x).sum()), "n, m"),
    "sum of copies": (lambda x: jnp.broadcast_to(1 / (x[0] - x[0]), x.shape[1:] * 2).sum(), "2, n"),
    "cumulative": (lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 1, reverse=True)), "n, m"),
    "transpose": (lambda x: x.T.reshape(-1) + 1, "n, m"),
    "short rows": (lambda x: x / jnp.linalg.norm(x, axis=1, keepdims=True), "n, 3"),
    "slices": (lambda x: (x[1:] - x[:-1], x[::2, ::-1], x[:5, -2:]), "n, m"),
    "stencil": (lambda x: (p := jnp.pad(x, 1))[2:, 1:-1] + p[1:-1, :-2] - x, "n, m"),
    "join": (lambda x, y: jnp.concatenate([x, y * 2, x]) + 1, "n", "m"),
    "iota": (lambda x: jnp.tril(x) + jnp.arange(x.shape[1]) / (1 + x.shape[0]), "n, m"),
    "gather": (lambda x, i: jnp.take(x, indices(i), 0, mode="fill", fill_value=0), "n, 20", "m"),
    "scatter": (lambda x, i: x.at[indices(i) % 20].add(i, mode="drop"), "n", "m"),
    "matmul": (lambda x, y: (x @ y, x.T @ x, y @ y.T), "n, m", "m, n"),
    "dense layer": (lambda x, w: nn.gelu(x @ w), "n, m, 24", "24, 40"),
    "attention": (attention, "n, 16", "m, 16", "m, 16"),
    "convolution": (convolved, "n, m, 8", "3, 8, 16"),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x, 0)), "n, m"),
    "top k": (lambda x: lax.top_k(jnp.pad(x, ((0, 0), (3, 0)), constant_values=-9), 3), "n, m"),
    "random": (lambda x: lamina.random.uniform(lamina.random.key(0), x.shape), "n, m"),
    "scan": (recurrence, "n, m, 8", "8, 8"),
    "scan's gradient": (lamina.grad(lambda *a: recurrence(*a)[1].sum(), (0, 1)), "n, m, 8", "8, 8"),
    "tape": (lamina.grad(lambda x: halved_until_small(x).sum()), "n"),
    "lanes": (lamina.vmap(halved_until_small), "n, m"),
    "small solves": (lamina.vmap(lambda a: jnp.linalg.solve(positive_definite(a), a)), "n, 3, 3"),
    "solve": (lambda a, b: jnp.linalg.solve(positive_definite(a), b), "n, n", "n, m"),
    "many columns": (lambda a, b: jnp.linalg.solve(positive_definite(a), b), "60, 60", "60, n"),
    "complex columns": (lambda a, b: jnp.linalg.solve(a + 20j * jnp.eye(60), b), "60, 60", "60, n"),
    "cholesky": (lambda a: jnp.linalg.cholesky(positive_definite(a)), "n, n"),
    "spectra": (lambda a: (jnp.linalg.svdvals(a), jnp.linalg.eigvalsh(a @ a.T)), "n, m"),
    "qr": (lambda a: jnp.abs(jnp.linalg.qr(a, mode="complete")[1]), "n, m"),
    "transforms": (lambda x: (jnp.fft.rfft(x), jnp.fft.fft(x.T, axis=0)), "n, 24"),
    "complex products": (lambda x: jnp.cumprod(jnp.exp(1j * x), 0).prod(1), "n, m"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_compile_equals_numpy_at_every_length(name, monkeypatch):
    function, *shapes = PROGRAMS[name]
    guards, rng = Guards(monkeypatch, at_end=True), np.random.default_rng(0)
    guards.target = small_machines.shrunk(host_target())
    compiled = lamina.jit(function, shapes=tuple(shapes))
    for guards.at_end, (n, m) in zip([True, False] * len(LENGTHS), LENGTHS, strict=False):
        arguments = [rng.normal(size=eval(f"{shape},", {"n": n, "m": m})) for shape in shapes]
        with lamina.disable_jit():
            expected = lamina.tree.leaves(function(*map(jnp.asarray, arguments)))
        for result, wanted in zip(lamina.tree.leaves(compiled(*arguments)), expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-9, atol=1e-9, strict=True)
    assert guards.symbolic_compiles


WEIGHTS = np.random.default_rng(0).normal(size=(128, 128)).astype("f4")
BOUNDED = {
    "one task": (lambda x: jnp.exp(x[:, :1]) * x[0, :70] + 1, "f8"),
    "one tile": (lambda x: x @ WEIGHTS.T, "f4"),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_a_length_whose_bound_is_small(name, monkeypatch):
    (function, dtype), guards = BOUNDED[name], Guards(monkeypatch, at_end=True)
    compiled = lamina.jit(function, shapes="n, 128", constraints="1 <= n <= 400")
    for n in (400, 33):
        x = np.random.default_rng(n).integers(4, size=(n, 128)).astype(dtype)
        with lamina.disable_jit():
            expected = function(jnp.asarray(x))
        np.testing.assert_allclose(compiled(x), expected, atol=1e-4)  # Sums of 128 in float32.
    assert guards.symbolic_compiles


@pytest.mark.parametrize(("fewest", "groups"), [(0, 2), (2000, 1)])
def test_matmuls_that_may_have_few_rows_keep_their_own_tiles(fewest, groups):
    weights = np.random.default_rng(0).integers(-1, 2, (64, 2048)).astype("f4")
    back = weights.T.copy()

    def layer(x):
        return nn.relu(x @ weights) @ back

    compiled = lamina.jit(layer, shapes="n, 64", constraints=f"n >= {fewest}")
    lowered = compiled.lower(x := np.ones((fewest + 3, 64), "f4"))
    program, _ = program_of(lowered, lowered.types)
    tiled = after_passes(program, host_target(), stages(last="form-tiles"))
    assert [op.name for op in tiled.body.ops].count("tiles") == groups
    if not fewest:
        np.testing.assert_array_equal(compiled(x), np.maximum(x @ weights, 0) @ back)


@pytest.mark.parametrize(
    ("seed", "machine"), list(zip(range(4, 16), itertools.cycle(CPUS))), ids=str
)
def test_a_random_program_equals_its_static_compiles(seed, machine, monkeypatch):
    symbolic.check_seed(seed, machine, monkeypatch)


def test_a_gpus_passes_refuse_a_symbolic_length_and_name_the_line():
    x = lamina.ShapeDtypeStruct((declare("n")["n"].length,), np.float32)
    with pytest.raises(NotImplementedError, match=r"a GPU.*\[n\], at .*test_symbolic_lengths.py"):
        lamina.jit(lambda x: jnp.exp(x), device=GPUS[0]).lower(x).compile().memory_analysis()
