"""Saved figures as tables, and as the end of docs/performance.md."""

import contextlib
import io
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import scaling_programs
from benchmarks.chart import chart
from benchmarks.networks import NETWORKS
from benchmarks.report import Row, duration, print_problems, table
from benchmarks.scaling import PATIENCE_SECONDS, SCALING
from benchmarks.suites import ACCELERATED, FLOOR, NAMES, SCRIPTS, SIZES, SUITES

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
BEGIN, END = "<!-- figures: begin -->", "<!-- figures: end -->"
TITLES = {"lamina": "Lamina", "jax": "JAX", "numpy": "NumPy", "numba": "Numba"}
TITLES |= {"onnxruntime": "ONNX Runtime", "torch": "PyTorch"}
NO_COUNTERPART = re.compile(r"(?:NumPy has no |'numpy.ndarray' object has no attribute ')(\w+)")


def publish(figures):
    before, _, rest = PAGE.read_text().partition(BEGIN)
    with contextlib.redirect_stdout(io.StringIO()) as tables:
        print_figures(figures, f"\n![JAX's run time over Lamina's, by program]({CHART.name})")
    PAGE.write_text(f"{before}{BEGIN}\n{tables.getvalue()}{END}{rest.partition(END)[2]}")
    CHART.write_text(chart({suite: _ratios(figures, names) for suite, names in SUITES.items()}))


def rows_of(figures, names):
    return [Row(name, *entry) for name in names for entry in figures.get(name, {}).items()]


def _ratios(figures, names):
    ratios = defaultdict(dict)
    for row in rows_of(figures, names):
        if row.has("run"):
            ratios[row.name][row.size] = row.ratio("run")
    return ratios


def print_figures(figures, picture=None):
    _print_machine(figures["machine"])
    suites = {suite: rows_of(figures, names) for suite, names in SUITES.items()}
    _print_summary(suites)
    if picture:
        print(picture)
    for suite, rows in suites.items():
        _print_programs(suite.capitalize(), rows)
    _print_accelerated(rows_of(figures, ACCELERATED))
    print_problems("Left out", _problems(rows_of(figures, NAMES + ACCELERATED)))
    _print_networks([figures[name] for name in NETWORKS if name in figures])
    _print_scaling({name: figures[name] for name in SCALING if name in figures})
    for name, print_one in _OVERHEADS.items():
        if name in figures:
            print_one(figures[name])
    for name in filter(figures.get, SCRIPTS):
        title = name.replace("_", " ").capitalize()
        text = figures[name].get("markdown") or f"Not measured: {figures[name]['problem']}"
        print(f"\n{text}" if text.startswith("#") else f"\n### {title}\n\n{text}")


def _print_machine(machine):
    peers = ", ".join(f"{TITLES[name]} {version}" for name, version in machine["versions"].items())
    rates = ", ".join(
        f"{rate / 1e9:.0f} GB/s in {n} MiB" for n, rate in machine["bandwidth"].items()
    )
    print(
        f"{machine['cpu']}, cores: {machine['cores']}. Measured limits: "
        f"{machine['peak'] / 1e9:.0f} GFLOP/s in float32; {rates}.\n"
        f"Against {peers}. A ratio above 1 favours Lamina, and a loss is in bold."
    )


def _times(ratio):
    text = f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"
    return text if ratio >= 1 else f"**{text}**"


def _best_peer(row):
    peers = [peer for peer in ("numpy", "numba") if row.has("run", peer)]
    return min(peers, key=lambda peer: row.figures[peer]["run"], default=None)


def _with_routines(rows):
    """The ratios of compile times, when Lamina's cache has the routines that programs share."""
    known = (row.figures for row in rows if "with_routines" in row.figures["lamina"])
    return [each["jax"]["compile"] / each["lamina"]["with_routines"] for each in known]


def _print_summary(suites):
    def averages(ratios):
        return f"{_times(geometric_mean(ratios))} / {_times(median(ratios))}" if ratios else ""

    def line(title, rows):
        runs = [row.ratio("run") for row in rows]
        peers = [row.ratio("run", peer) for row in rows if (peer := _best_peer(row))]
        return [
            title,
            str(len(rows)),
            averages(runs),
            _times(min(runs)),
            averages([row.ratio("compile") for row in rows]),
            averages(cached := _with_routines(rows)),
            _times(min(cached)) if cached else "",
            averages(peers) + f" of {len(peers)}" * bool(peers),
        ]

    groups, compiles = {}, ["compile, JAX", "routines cached", "lowest"]
    for suite, rows in suites.items():
        small, large = ([r for r in rows if r.size == size and r.has("run")] for size in SIZES)
        groups |= {f"{suite}, small": small, f"{suite}, large": large}
        if any(row.name in FLOOR for row in large):
            groups[f"{suite}, large without †"] = [row for row in large if row.name not in FLOOR]
    table(
        "Geometric mean / median of the ratios",
        ["programs", "count", "run, JAX", "lowest", *compiles, "run, NumPy or Numba"],
        [line(title, rows) for title, rows in groups.items() if rows],
    )


def _print_programs(title, rows):
    def run_cells(row):
        if "run" not in row.figures.get("lamina", ()):
            return [""] * 3
        peer = _best_peer(row)
        return [
            duration(row.figures["lamina"]["run"]),
            _times(row.ratio("run")) if row.has("run") else "",
            _times(row.ratio("run", peer)) + "ⁿ" * (peer == "numba") if peer else "",
        ]

    def line(name, small, large):
        ours, last = large.figures.get("lamina", {}), large if large.has("run") else small
        share = f"{ours['limit'] / ours['run']:.0%} {ours['bound'][0]}" if "limit" in ours else ""
        costs = [""] * 4
        if last.has("run"):
            memory = (
                str(round(last.figures[system]["memory"] / 1e6)) for system in ("lamina", "jax")
            )
            cold = [last.cells("compile")[0], _times(last.ratio("compile"))]
            costs = [*cold, "".join(map(_times, _with_routines([last]))), " / ".join(memory)]
        return [name + " †" * (name in FLOOR), *run_cells(small), *run_cells(large), share, *costs]

    found = {(row.name, row.size): row for row in rows}
    runs = [heading for size in SIZES for heading in (size, "JAX", "NumPy")]
    table(
        title,
        ["program", *runs, "of limit", "compile", "JAX", "routines cached", "MB / JAX's"],
        [
            line(name, *(found.get((name, size), Row(name, size, {})) for size in SIZES))
            for name in dict.fromkeys(row.name for row in rows)
        ],
    )


def _print_accelerated(rows):
    rows = [row for row in rows if row.has("run")]
    lines = [
        [row.name, *_versus(row.figures, "run"), *_versus(row.figures, "compile")] for row in rows
    ]
    if rows:
        run, compile = (
            geometric_mean(row.ratio(key) for row in rows) for key in ("run", "compile")
        )
        lines.append(
            [f"geometric mean of {len(rows)}", "", "", _times(run), "", "", _times(compile)]
        )
    header = ["program", "run", "XLA", "ratio", "compile", "XLA", "ratio"]
    table("JAX's libraries, under `accelerate`", header, lines)


def _print_networks(families):
    peers, lines, ratios = ("jax", "onnxruntime", "torch"), [], []
    for name, found in (item for family in families for item in family["rows"].items()):
        row = Row(name, "", found)
        if known := [row.ratio("run", peer) for peer in peers if row.has("run", peer)]:
            ours = found["lamina"]
            ratios.append(min(known))
            cells = (_times(row.ratio("run", x)) if row.has("run", x) else "" for x in peers)
            share = (
                f"{ours['limit'] / ours['run']:.0%} {ours['bound'][0]}" if "limit" in ours else ""
            )
            compiles = _times(row.ratio("compile")) if row.has("compile") else ""
            times = duration(ours["run"]), duration(ours["compile"])
            lines.append([name, times[0], *cells, _times(min(known)), share, times[1], compiles])
    if ratios:
        mean = _times(geometric_mean(ratios))
        lines.append([f"geometric mean of {len(ratios)}", "", "", "", "", mean, "", "", ""])
    header = ["program", "run", *map(TITLES.get, peers), "best peer", "of limit", "compile", "JAX"]
    table("Neural networks", header, lines)
    problems = (item for family in families for item in family["problems"].items())
    print_problems("Networks left out", [f"{TITLES[system]}: {why}." for system, why in problems])


def _print_scaling(programs):
    lines, ratios = [], [[], [], []]
    for name, found in programs.items():
        name, ours, theirs = name.removeprefix("scaling_"), found["lamina"], found["jax"]
        sizes = [str(size) for size in scaling_programs.SIZES[name]]
        if not (done := [size for size in sizes if "compile" in ours.get(size, ())]):
            lines.append([name, ours.get("problem", "too slow"), *[""] * 9])
            continue
        cells, limit = [], None
        for size, column in zip(done, ratios, strict=False):
            peer, seconds = theirs.get(size, {}), ours[size]["compile"]
            limit = peer.get("over", limit)  # A larger size would take at least as long.
            if known := peer.get("compile", limit):
                column.append(known / seconds)
            cells += [duration(seconds), ">" * bool(limit) + _times(column[-1]) if known else ""]
        cells += [f"over {PATIENCE_SECONDS} s", ""] * (len(sizes) - len(done))
        first, last = ours[done[0]], ours[done[-1]]
        grown = max(last["ops"] / first["ops"], int(done[-1]) / int(done[0]))
        growths = [
            f"{last[key] / first[key] / grown:.2f}" * (grown > 1) for key in ("compile", "memory")
        ]
        peaks = (own.get(done[-1], {}).get("memory") for own in (ours, theirs))
        memory = " / ".join(str(round(peak / 1e6)) for peak in peaks if peak is not None)
        lines.append([name, ", ".join(sizes), *cells, *growths, memory])
    if all(ratios):
        means = (cell for column in ratios for cell in ("", _times(geometric_mean(column))))
        lines.append([f"geometric mean of {len(ratios[0])}", "", *means, "", "", ""])
    times = [heading for size in ("usual", "larger", "largest") for heading in (size, "JAX")]
    header = ["program", "sizes", *times, "time's growth", "memory's", "MB / JAX's"]
    table("Compiling large programs", header, lines)


def _problems(rows):
    names = defaultdict(dict)
    for row in rows:
        for system, figures in row.figures.items():
            problem = figures.get("problem", "")
            if missing := NO_COUNTERPART.search(problem):
                if not row.has("run", "numba"):
                    names[f"NumPy has no `{missing[1]}`"][row.name] = None
            elif problem:
                names[f"{TITLES[system]}: {problem}"][f"{row.name} ({row.size})"] = None
    return [f"{problem}: {', '.join(programs)}." for problem, programs in names.items()]


def _cell(figures, key):
    return duration(figures[key]) if key in figures else figures.get("problem", "")


def _versus(figures, key):
    row = Row(key, "", figures)
    ratio = _times(row.ratio(key)) if row.has(key) else ""
    return [_cell(figures["lamina"], key), _cell(figures["jax"], key), ratio]


def _keys(figures):
    return [key for key in {k: None for own in figures.values() for k in own} if key != "problem"]


def _print_calls(figures, title="Overheads"):
    lines = [[key, *_versus(figures, key)] for key in _keys(figures)]
    table(title, ["", "Lamina", "JAX", "ratio"], lines)


def _print_compiles(figures):
    lines = [[f"{int(key):,}", *_versus(figures, key)] for key in _keys(figures)]
    table("Compile time against a program's size", ["operations", "Lamina", "JAX", "ratio"], lines)


def _print_interfaces(figures):
    def cell(at_size, title):
        ours, _, ratio = _versus(at_size, title)
        return f"{ours}, {ratio}" if ratio else ours

    rows = {
        f"{name}, {size}": {system: own.get(size) or own for system, own in systems.items()}
        for name, systems in figures.items()
        for size in SIZES
    }
    titles = [key for key in _keys(next(iter(rows.values()))) if key not in SIZES]
    table(
        "Interfaces: Lamina's time, and its ratio to JAX called the same way",
        ["program", *titles],
        [[name, *(cell(at_size, title) for title in titles)] for name, at_size in rows.items()],
    )


def _print_threads(figures):
    one, *others = figures.values()

    def cell(own, key):
        if key not in one or key not in own:
            return own.get("problem", "")
        speed = one[key] / own[key]
        return f"{speed:.2f}x" if speed >= 0.1 else f"{speed:.1g}x"

    table(
        "Threads: mean speed, relative to Lamina on one thread",
        ["program", *figures],
        [[key, _cell(one, key), *(cell(own, key) for own in others)] for key in _keys(figures)],
    )


def print_projection(figures):
    rows = {name: row for name, row in figures.items() if name != "problem"}
    counts = list(dict.fromkeys(cores for row in rows.values() for cores in row["gains"]))

    def line(name, row):
        gains = (f"{row['gains'][cores]:.1f}x" for cores in counts)
        return [name, duration(row["run"]), f"{row['serial']:.0%}", f"{row['calls']:,}", *gains]

    lines = [line(*item) for item in rows.items()]
    medians = (f"{median(row['gains'][cores] for row in rows.values()):.1f}x" for cores in counts)
    table(
        "Many cores: a projection, not a measurement",
        ["program", "1 core", "serial", "parallel calls", *(f"{cores} cores" for cores in counts)],
        lines and [*lines, [f"median of {len(rows)}", "", "", "", *medians]],
    )
    print_problems("Not projected", [figures["problem"]] if "problem" in figures else [])


_OVERHEADS = {
    "calls": _print_calls,
    "interfaces": _print_interfaces,
    "compiles": _print_compiles,
    "threads": _print_threads,
    "projection": print_projection,
    "hook": lambda figures: _print_calls(figures, "Overheads of `accelerate`"),
}
