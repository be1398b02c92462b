"""The benchmark harness: its peers, its verdicts and its report. No test depends on a time."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

import lamina
from benchmarks import campaign, on_numpy, page, processes
from benchmarks.__main__ import save
from benchmarks.measure import measure_peer
from benchmarks.suites import programs

MACHINE = {"cpu": "A CPU", "cores": 2, "peak": 1e11, "bandwidth": {"1": 1e11}, "versions": {}}


def figures(run, **more):
    return {"run": run, "compile": 0.1, "memory": 2e6, **more}


@pytest.mark.parametrize("name", ["softmax", "burgers_f64", "discounted_columns", "sinkhorn"])
def test_numpy_computes_what_lamina_does(name):
    function, arguments = programs(lamina, lamina.numpy)[name](False)
    expected = np.asarray(lamina.jit(function)(*arguments))
    function, arguments = programs(on_numpy.api, on_numpy.numpy)[name](False)
    assert campaign.disagreement([function(*arguments)], [expected], same_types=False) is None


def test_disagreements():
    ones = np.ones(3, np.float32)
    assert "another type" in campaign.disagreement([np.ones(3)], [ones])
    assert "off by" in campaign.disagreement([ones * np.nan], [ones])
    assert "off by" in campaign.disagreement([np.array([10**6 + 1])], [np.array([10**6])])


def test_a_peer_that_cannot_run_or_takes_too_long_is_reported(monkeypatch):
    probe = measure_peer, "numpy", "mlp_step", "small"
    assert "NumPy has no grad" in processes.run_probe(*probe)["problem"]
    monkeypatch.setattr(processes, "PATIENCE_SECONDS", 0)
    assert processes.run_probe(*probe) == {"problem": "over 0 s"}


def test_rows_are_merged_and_published_with_their_losses(tmp_path, monkeypatch):
    saved = tmp_path / "figures.json"
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")
    monkeypatch.setattr(page, "CHART", tmp_path / "page.svg")
    page.PAGE.write_text(f"Before\n{page.BEGIN}\nstale\n{page.END}\nAfter\n")
    win = {"lamina": figures(1e-6), "jax": figures(4e-6)}
    loss = {"lamina": figures(2e-3, limit=1e-3, bound="memory"), "jax": figures(1e-3)}
    hang = {"lamina": figures(1e-3), "jax": {"problem": "over 60 s"}}
    save(
        {"machine": MACHINE, "axpy": {"small": win, "large": win}, "nbody": {"large": hang}}, saved
    )
    save({"axpy": {"large": loss}}, saved)
    page.publish(json.loads(saved.read_text()))

    text = page.PAGE.read_text()
    assert text.startswith("Before\n")
    assert text.endswith("After\n")
    assert "stale" not in text
    assert "| axpy † | 1 µs | 4.0x |  | 2 ms | **0.50x** |  | 50% m |" in text
    assert "JAX: over 60 s: nbody (large)" in text
    assert "axpy" in ElementTree.parse(page.CHART).getroot().itertext()
