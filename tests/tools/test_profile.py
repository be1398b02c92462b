"""`lamina profile`: its parts, their counts and their work. No test depends on a time."""

import json
import linecache
import re
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import lamina
import lamina.numpy as jnp
from lamina import lax
from lamina.backend.pipeline import run_passes
from lamina.backend.targets.cpu import host_target
from lamina.driver.analysis import plan
from lamina.profiling import limits
from lamina.profiling.timing import measure
from lamina.transforms.saving import program_of
from lamina_tools.cli import app

MODEL = """\
import lamina.numpy as jnp
from lamina import lax
def model(x, w):
    def step(_, h):
        return jnp.tanh(h @ h + w)
    return lax.fori_loop(0, 7, step, jnp.sort(x))
def pick(table, index):
    return table[index - 200]
def decay(x):
    return lax.fori_loop(0, 7, lambda _, x: jnp.tanh(x), x)
def invert(a):
    return jnp.linalg.inv(a + 50 * jnp.eye(len(a), dtype=a.dtype))
def spectrum(a):
    return jnp.linalg.eigvalsh(a)
"""


def traced(function, *arrays):
    lowered = lamina.jit(function).lower(*arrays)
    return program_of(lowered, lowered.types)


def timings(function, *arrays):
    program, constants = traced(function, *arrays)
    type = program.body.type
    plan(program)
    return measure(program, type, constants, arrays, budget=0).timings


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "model.py").write_text(MODEL)
    return lambda line: CliRunner().invoke(app, ["profile", "--seconds", "0", *line.split()])


def test_a_kernel_is_listed_with_its_runs_limit_and_source(command):
    output = command("model.py:model --arg f32[256,256] --arg f32[256,256]").output
    assert re.search(r" 7 +\d+% (arithmetic|memory) .*dot_general.*for at model.py:6", output)
    assert "model.py:5: return jnp.tanh(h @ h + w)" in output
    assert "sort" in output


def test_a_loop_that_runs_in_tiles_is_one_part(command):
    output = command("model.py:decay --arg f32[100000]").output
    assert re.search(r" 1 +\d+% (arithmetic|memory) .* tiles: .*tanh", output)


def test_the_rest_are_summed_up(command):
    output = command("model.py:model --arg f32[64,64] --arg f32[64,64] --top 1").output
    assert output.rstrip().endswith("more parts")


def test_values_come_from_a_file_when_made_up_ones_fail(command):
    failure = command("model.py:pick --arg f32[100] --arg i32[50]")
    assert failure.exit_code == 1
    assert "model.py:8" in failure.output
    assert ".npy" in failure.output
    np.save("index.npy", np.full(50, 250, ">i4"))
    assert command("model.py:pick --arg f32[100] --arg index.npy").exit_code == 0


@pytest.mark.parametrize("type", ["c64[40,40]", "f64[40,40]", "i32[40,40]"])
def test_other_dtypes_and_lapack(command, type):
    assert " lu\n" in command(f"model.py:invert --arg {type}").output
    if type.startswith("c"):
        assert "lapack: " in command(f"model.py:spectrum --arg {type}").output


def test_every_length_must_be_known(command):
    assert "one size" in command("model.py:pick --arg f32[n] --arg i32[5]").output


def test_runs_are_counted_through_loops_and_branches():
    def halve(x):
        def step(state):
            count, x = state
            return count + 1, lax.cond(count % 4 == 0, jnp.sin, jnp.cos, x)

        return lax.while_loop(lambda state: state[0] < 12, step, (0, x))[1]

    runs = {
        member.name: timing.runs
        for timing in timings(halve, np.ones(100, np.float32))
        if timing.part.inside and timing.part.inside[-1].name == "switch"
        for op in timing.part.ops
        for region in op.regions
        for member in region.ops
    }
    assert (runs["sin"], runs["cos"]) == (3, 9)


def test_a_loop_over_scalars_is_one_part():
    def decay(xs):
        return lax.scan(lambda s, x: (0.5 * s + x,) * 2, xs[0], xs)[1]

    found = timings(decay, np.ones(1000))
    assert [timing.runs for timing in found if "for" in {op.name for op in timing.part.ops}] == [1]
    assert not any(timing.part.inside for timing in found)


def test_a_loop_s_own_scalar_work_is_a_part():
    def descend(x):
        return lax.fori_loop(0, 5, lambda _, x: x * jnp.exp(-x.sum()), x)

    (scalar,) = (t for t in timings(descend, np.ones(500)) if t.part.is_scalar and t.part.inside)
    assert "exp" in {op.name for op in scalar.part.ops}
    assert scalar.runs >= 5


def test_laps_change_no_result_and_other_programs_have_none():
    seen = []

    def watched(x):
        y = lax.fori_loop(0, 3, lambda _, x: x / x.sum() + 1, x)
        lamina.debug.callback(lambda y: seen.append(np.array(y)), y)
        return y

    x = np.arange(1.0, 200)
    assert "readcyclecounter" not in str(run_passes(traced(watched, x)[0], host_target()))
    timings(watched, x)
    np.testing.assert_array_equal(seen[-1], seen[0])


def test_the_limit_is_the_longer_of_two(monkeypatch):
    monkeypatch.setattr(limits, "bandwidth", lambda footprint: 10 if footprint > 100 else 50)
    monkeypatch.setattr(limits, "peak_flops", lambda: 100)
    assert limits.limit({1000: 50, 100: 50}, flops=100) == (6, "memory")
    assert limits.limit({1000: 50}, flops=900) == (9, "arithmetic")


def layer(w, x):
    product = x @ w
    return jnp.tanh(product)


def network(weights, x):
    for w in weights:
        x = layer(w, x)
    return x


def source(location):
    return linecache.getline(*location).strip()


def sampled(function, *arguments):
    """On a busy machine, samples come slowly."""
    for seconds in (0.2, 2, 10):
        if (found := lamina.profile(function, *arguments, seconds=seconds)).rows[0].is_sampled:
            return found
    raise AssertionError("no samples were taken")


def test_a_loop_over_scalars_is_divided_among_its_lines():
    def step(_, x):
        expensive = jnp.sin(jnp.exp(jnp.sin(x)) ** 1.5)
        return expensive + 1

    (row, *_) = sampled(lambda x: lax.fori_loop(0, 20_000, step, x), 1.0).rows
    assert row.title.startswith("for") and source(row.lines[0].location).startswith("expensive")
    assert sum(line.seconds for line in row.lines) == pytest.approx(row.seconds)


def test_products_that_share_a_routine_keep_their_own_line_caller_and_direction():
    weights, x = [np.full((128, 128), 0.01, "f4")] * 3, np.ones((512, 128), "f4")
    found = sampled(lamina.grad(lambda weights: network(weights, x).sum()), weights)
    products = [line for line in found.lines if source(line.location) == "product = x @ w"]
    assert sorted(line.is_backward for line in products) == [False, True]
    assert {source(caller) for line in products for caller in line.callers} == {"x = layer(w, x)"}
    assert "Backward: " in str(found) and "float32[512,128]" in str(found)


def test_layers_share_a_row_and_are_judged_by_the_memory_of_them_all():
    weights = [np.full((512, 512), 0.001, "f4") for _ in range(8)]
    found = lamina.profile(network, weights, np.ones(512, "f4"), seconds=0)
    rows = [row for row in found.rows if "dot_general" in row.title]
    assert sum(row.copies for row in rows) == 8 and len(rows) <= 3
    for row in rows:
        assert row.streams.most_common(1)[0][0] == pytest.approx(8 << 20, rel=0.2)


def test_peak_memory_includes_tapes():
    def settle(x):
        return lax.while_loop(lambda s: s[0] < 100, lambda s: (s[0] + 1, jnp.sin(s[1])), (0, x))[1]

    x = np.ones(1000)
    found = lamina.profile(lamina.grad(lambda x: settle(x).sum()), x, seconds=0)
    assert 100 * x.nbytes <= found.tape_bytes <= found.peak_bytes < 400 * x.nbytes


def test_static_keyword_and_donated_arguments():
    step = lamina.jit(lambda x, row, to: x.at[row].set(to), static_argnames="row", donate_argnums=0)
    x = jnp.array(np.zeros((100, 100)))
    found = lamina.profile(step, x, row=3, to=1.0, seconds=0)
    assert found.memory.alias_size_in_bytes == x.nbytes and not x.any()


def test_the_explorer_shows_the_times(command, tmp_path):
    assert (
        "Wrote" in command("model.py:model --arg f32[64,64] --arg f32[64,64] --html a.html").output
    )
    data = json.loads(re.search('json">(.*?)</script>', (tmp_path / "a.html").read_text())[1])
    (lines,) = (dict(source["lines"]) for source in data["sources"])
    assert data["profile"]["lines"][str(lines["        return jnp.tanh(h @ h + w)"])] > 0
    assert all(box["seconds"] > 0 for box in data["kernels"] if "dot_general" in box["fused"])
