"""Scatters that threads share, against NumPy, which also applies updates in order."""

import numpy as np
import pytest

import lamina
from benchmarks.projection import executable_of, record
from lamina.backend.emit.cpu import merging, owning


@pytest.mark.parametrize(
    ("combine", "shapes"), [("add", None), ("set", None), ("add", ("n, 33", "m", "m, 33"))]
)
def test_threads_own_the_rows_of_a_large_table(combine, shapes, monkeypatch):
    rng, emitted, emit = np.random.default_rng(0), [], owning.emit_by_owners
    monkeypatch.setattr(owning, "emit_by_owners", lambda *x: emitted.append(x) or emit(*x))
    table, updates = rng.standard_normal((30_011, 33)), rng.standard_normal((50_003, 33))
    rows = rng.integers(0, len(table) + 100, len(updates))
    scatter = lamina.jit(
        lambda x, i, new: getattr(x.at[i], combine)(new, mode="drop"), shapes=shapes
    )
    wanted, is_inside = table.copy(), rows < len(table)
    if combine == "add":
        np.add.at(wanted, rows[is_inside], updates[is_inside])
    else:
        wanted[rows[is_inside]] = updates[is_inside]
    np.testing.assert_array_equal(scatter(table, rows, updates), wanted)
    assert emitted
    for count in (0, 3) if shapes else ():  # Fewer rows and updates than there are threads.
        wanted = table[:1] + updates[:count].sum(0)
        np.testing.assert_allclose(scatter(table[:1], 0 * rows[:count], updates[:count]), wanted)


@pytest.mark.parametrize(("combine", "row"), [("add", ()), ("max", ()), ("add", (3,))])
def test_a_task_clears_and_merges_only_what_it_touches(combine, row, monkeypatch):
    rng, made, make = np.random.default_rng(0), [], merging.WindowedPartials
    monkeypatch.setattr(merging, "WindowedPartials", lambda *x: made.append(x) or make(*x))
    size, count = 20_011, 700_001
    table, updates = (rng.integers(-99, 99, (n, *row)).astype(float) for n in (size, count))
    scatter = lamina.jit(lambda x, i, new: getattr(x.at[i], combine)(new, mode="drop"))
    band = np.arange(count) * size // count + rng.integers(0, 90, count)
    two_bands = band // 9 + size // 2 * rng.integers(0, 2, count)
    for rows in (rng.integers(0, size + 100, count), band, two_bands):
        wanted, is_inside = table.copy(), rows < size
        (np.add if combine == "add" else np.maximum).at(wanted, rows[is_inside], updates[is_inside])
        np.testing.assert_array_equal(scatter(table, rows, updates), wanted)
    assert made


def test_only_indices_in_a_band_get_many_parts():
    rng, size, count = np.random.default_rng(0), 200_003, 500_001
    updates = rng.integers(-99, 99, count).astype(np.float32)
    band = (np.arange(count) * size // count + rng.integers(0, 90, count)) % size
    scatter = lamina.jit(lambda i, new: lamina.numpy.zeros(size, new.dtype).at[i].add(new))
    logged = executable_of(scatter.lower(band, updates))
    for rows, parts in ((band, 16), (band[::-1].copy(), 16), (rng.permutation(band), 2)):
        *_, updating, _merging = record(logged, [rows, updates], threads=1)[1]
        assert len(updating) == parts
        np.testing.assert_array_equal(scatter(rows, updates), np.bincount(rows, updates, size))
