"""Artefacts through `lamina_runtime.load`."""

import multiprocessing
import os
import struct
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lamina
import lamina.numpy as jnp
from aot.toolchain import needs, output, save, saved_and_loaded
from lamina_runtime import ArtefactError, lapack, load
from lamina_runtime.manifest import MAGIC

pytestmark = needs("cc")

RANDOM = np.random.default_rng(0)
Pair = namedtuple("Pair", "first second")


def normal(*shape):
    return RANDOM.normal(size=shape)


def test_trees_keep_their_shape_and_their_leaves_get_names(tmp_path):
    def layer(params, pair, power, *, int):
        y = (pair.first @ params["w"] + params["b"][0]) ** power
        return {"y": y, "rest": [pair.second * int, None, (pair.first,)]}

    params, pair = {"w": normal(3, 2), "b": [normal(2)]}, Pair(normal(4, 3), np.float32(2))
    jitted = lamina.jit(layer, static_argnums=2)
    saved = jitted.lower(params, pair, 2, int=3).compile().save(tmp_path / "libmy-layer.so")
    artefact, wanted = load(saved.library), layer(params, pair, 2, int=3)
    leaves = params["b"][0], params["w"], *pair, 3
    for result in artefact(params, pair, int=3), artefact(*leaves):
        assert lamina.tree.structure(result) == lamina.tree.structure(wanted)
        lamina.tree.map(np.testing.assert_allclose, result, wanted)
    header = (tmp_path / "my_layer.h").read_text()
    for name in "params_b_0 params_w pair_first int_ out_rest_2_0 out_y".split():  # noqa: SIM905
        assert f"*{name}" in header


def test_a_leaf_that_was_not_compiled_in_is_not_ignored(tmp_path):
    layers = [{"w": normal(2), "b": None}, Pair(normal(2), ())]
    artefact = saved_and_loaded(lambda layers: sum(lamina.tree.leaves(layers)), [layers], tmp_path)
    np.testing.assert_allclose(artefact(layers), layers[0]["w"] + layers[1].first)
    with pytest.raises(TypeError, match=r"compiled without layers\[2\]\['w'\]"):
        artefact([*layers, layers[0]])
    with pytest.raises(TypeError, match=r"compiled without layers\[0\]\['b'\]"):
        artefact([{"w": normal(2), "b": normal(2)}, layers[1]])


def test_a_native_artefact_gives_the_bits_of_the_jit_on_any_number_of_threads(tmp_path):
    weights = jnp.asarray(normal(300, 200))

    def model(x):
        return lamina.nn.softmax(jnp.tanh(x @ weights)).sum(0)

    x = normal(500, 300)
    wanted = lamina.jit(model)(x)
    for threads in (1, 3, None):
        artefact = saved_and_loaded(model, [x], tmp_path, cpu="native", threads=threads)
        with ThreadPoolExecutor(4) as callers:
            for result in callers.map(artefact, [x] * 12):
                np.testing.assert_array_equal(result, wanted)
    with multiprocessing.get_context("fork").Pool(1, _keep, [artefact]) as child:
        np.testing.assert_array_equal(child.apply_async(_call_kept, [x]).get(60), wanted)


def _keep(artefact):
    _keep.artefact = artefact


def _call_kept(x):
    return _keep.artefact(x)


def test_every_kind_of_dtype_passes_through_the_least_cpu(tmp_path):
    dtypes = "bool int8 uint64 float16 bfloat16 float32 complex64 complex128".split()  # noqa: SIM905
    arrays = [(np.arange(37) % 5).astype(dtype) for dtype in dtypes] + [np.zeros((0, 3))]

    def squares(*arrays):
        return [x * x for x in arrays], jnp.floor(arrays[5] / 3)

    cpu = "x86-64" if os.uname().machine == "x86_64" else "aarch64"
    results, floors = saved_and_loaded(squares, arrays, tmp_path, cpu=cpu)(*arrays)
    for result, x in zip(results, arrays, strict=True):
        assert result.dtype == x.dtype and result.tolist() == (x * x).tolist()
    np.testing.assert_array_equal(floors, arrays[5] // 3)


def test_lapack_is_a_dependency_only_of_a_large_spectrum(tmp_path):
    for size, unit in ((3, 1), (130, 1j), (131, 1)):
        a = normal(size, size) + size * unit * np.eye(size)
        saved = save(jnp.linalg.inv, [a], tmp_path / "libinverse.so")
        np.testing.assert_allclose(load(saved.library)(a) @ a, np.eye(size), atol=1e-12)
        assert "LAPACK" not in " ".join(saved.notes)
        assert b"openblas" not in saved.library.read_bytes()
    saved = save(jnp.linalg.svdvals, [a], tmp_path / "libvalues.so")
    np.testing.assert_allclose(load(saved.library)(a), np.linalg.svdvals(a), rtol=1e-12)
    assert "LAPACK" in " ".join(saved.notes) and b"openblas" in saved.library.read_bytes()


def test_the_gradient_of_a_loop_of_unknown_length_allocates_and_says_so(tmp_path):
    def grown(x):
        return lamina.lax.while_loop(lambda y: y < 100, lambda y: y * x, x)

    assert saved_and_loaded(lamina.grad(grown), [2.0], tmp_path)(3.0) == 5 * 3.0**4
    header = (tmp_path / "f.h").read_text()
    assert "Allocates memory" in header and "with_workspace" not in header


def test_arguments_are_checked(tmp_path):
    pick = saved_and_loaded(lambda x, i: x[i], [np.ones(4, "f4"), 0], tmp_path)
    assert pick(np.arange(8, dtype="f4")[::2], i=3) == 6
    assert repr(pick) == "f(x: float32[4], i: int64[]) -> (out: float32[])"
    for arguments, error, message in [
        ((np.ones(4), 0), TypeError, r"x: float32\[4\], but was given float64\[4\]"),
        ((np.ones(5, "f4"), 0), ValueError, r"given float32\[5\]"),
        ((np.ones(4, "f4"), 0.5), TypeError, "given float64"),
        ((np.ones(4, "f4"),), TypeError, r"takes the arguments \(x, i\)"),
        ((np.ones(4, "f4"), 9), IndexError, r"index 9 is out of bounds.*test_loading.py:\d+"),
    ]:
        with pytest.raises(error, match=message):
            pick(*arguments)


def test_a_file_that_is_rebuilt_is_loaded_afresh(tmp_path):
    old, new = (saved_and_loaded(lambda x, k=k: k * x, [1.0], tmp_path) for k in (2, 3))
    assert (old(1.0), new(1.0)) == (2, 3)


def test_loading_needs_no_compiler(tmp_path):
    save(jnp.exp, [1.0], tmp_path / "libf.so")
    script = """
import sys
sys.modules.update(dict.fromkeys(["lamina", "lamina_dialects", "mlir", "llvmlite", "ml_dtypes"]))
import lamina_runtime
print(lamina_runtime.load("libf.so")(0.0))
"""
    assert output(sys.executable, "-c", script, cwd=tmp_path) == "1.0\n"


def test_a_bad_file_is_refused_before_any_of_it_runs(tmp_path):
    good = save(jnp.exp, [1.0], tmp_path / "libf.so").library.read_bytes()
    version = good.index(MAGIC) + len(MAGIC)
    other_machine = struct.pack("<H", 62 + 183 - good[18])
    for content, message in [
        (b"", "not a shared library"),
        (b"import this\n" * 20, "not a shared library"),
        (save(jnp.exp, [1.0], tmp_path / "f.o").library.read_bytes(), "-o libNAME.so"),
        *((good[:length], "is truncated") for length in (10, 100, len(good) // 2, len(good) - 1)),
        (Path(np._core._multiarray_umath.__file__).read_bytes(), "not made by `lamina compile`"),
        (good[:version] + b"\3" + good[version + 1 :], "has format version 3"),
        (good[: version + 8] + b"?" + good[version + 9 :], "is damaged"),
        (good[:18] + other_machine + good[20:], "was compiled for"),
    ]:
        (tmp_path / "bad.so").write_bytes(content)
        with pytest.raises(ArtefactError, match=f"bad.so .*{message}"):
            load(tmp_path / "bad.so")


def test_format_version_1_stays_readable(tmp_path):
    source = Path(__file__).with_name("format1.c")
    output("cc", "-shared", "-fPIC", source, "-o", tmp_path / "libold.so")
    old = load(tmp_path / "libold.so")
    doubled, nothing = old({"x": np.array([1, 2, 3], "i4")})["y"]
    assert doubled.tolist() == [2, 4, 6] and nothing is None
    with pytest.raises(ValueError, match="-7 is negative"):
        old(np.array([1, -7], "i4"))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the file is for x86-64")
def test_a_library_from_the_first_release_still_runs():
    # Lamina 0.1.0 compiled `{"y": state["scale"] * SQUARES[i]}` for f64[] and i64[n].
    old = load(Path(__file__).with_name("format1.x86_64.elf"))
    assert old({"scale": 0.5}, np.arange(19))["y"].tolist() == [n * n / 2 for n in range(19)]
    with pytest.raises(IndexError, match="index 100 is out of bounds"):
        old({"scale": 1.0}, np.array([100]))


def test_damage_is_found_before_any_of_the_file_runs(tmp_path):
    table = normal(500)
    path = save(lambda x: jnp.sin(x * table), [table], tmp_path / "libf.so").library
    good, wanted, refused = path.read_bytes(), load(path)(table), 0
    for place in [*range(0, 200, 3), *RANDOM.integers(len(good), size=300)]:
        damaged = bytearray(good)
        damaged[place] ^= 1 << RANDOM.integers(8)
        path.write_bytes(damaged)
        try:
            # The only bytes that may change are those that the system's loader never reads.
            np.testing.assert_array_equal(load(path)(table), wanted)
        except ArtefactError:
            refused += 1
    assert refused > 300


@needs("strip")
def test_a_library_may_be_stripped_or_linked_by_its_user(tmp_path):
    save(jnp.exp, [1.0], tmp_path / "libf.so")
    output("strip", "-R", ".comment", "libf.so", cwd=tmp_path)
    output("cc", "-shared", save(jnp.exp, [1.0], tmp_path / "g.o").library, "-o", tmp_path / "g.so")
    assert load(tmp_path / "libf.so")(0.0) == load(tmp_path / "g.so")(0.0) == 1


@pytest.mark.parametrize("file", ["libf.so", "libf.a"])
def test_no_file_holds_a_path_of_this_machine(file, tmp_path):
    def function(a, i):
        return jnp.linalg.eigvals(a)[i]

    saved = save(function, [np.eye(9), 0], tmp_path / file, cmake=True)
    assert str(lapack.library_path()) in " ".join(saved.notes)
    folders = tmp_path, Path(__file__).parent, lapack.library_path().parents[3], sys.prefix
    for written in tmp_path.iterdir():
        assert not any(os.fsencode(folder) in written.read_bytes() for folder in folders)
