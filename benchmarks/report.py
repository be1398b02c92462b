"""The measurements as Markdown tables. Every ratio is a peer's figure over Lamina's."""

from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.suites import FLOOR


@dataclass(frozen=True)
class Row:
    """One workload at one size. `figures` holds each system's measurements, by its name."""

    name: str
    size: str
    figures: dict

    def ratio(self, figure, peer="jax"):
        return self.figures[peer][figure] / self.figures["lamina"][figure]

    def cells(self, figure, peer="jax"):
        times = (duration(self.figures[system][figure]) for system in ("lamina", peer))
        return [*times, f"{self.ratio(figure, peer):.2f}x"]


def duration(seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3)
    value = seconds * scale
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def megabytes(count):
    return f"{count / 1e6:.1f} MB"


def table(title, header, rows):
    if rows:
        print(f"\n### {title}\n")
        for cells in (header, [":--"] + ["--:"] * (len(header) - 1), *rows):
            print("| " + " | ".join(cells) + " |")


def print_workloads(rows):
    small, large = ([row for row in rows if row.size == size] for size in ("small", "large"))
    for title, group in (("Small inputs", small), ("Large inputs", large)):
        table(
            title,
            [
                "workload",
                "Lamina run",
                "JAX run",
                "ratio",
                "Lamina compile",
                "JAX compile",
                "ratio",
            ],
            [[row.name, *row.cells("run"), *row.cells("compile")] for row in group],
        )

    groups = {
        "small": small,
        "large": large,
        "large, outside FLOOR": [row for row in large if row.name not in FLOOR],
    }
    table(
        "Geometric means of the ratios",
        ["inputs", "workloads", "run", "lowest run", "compile"],
        [
            [
                title,
                str(len(group)),
                f"{geometric_mean(row.ratio('run') for row in group):.2f}x",
                f"{min(row.ratio('run') for row in group):.2f}x",
                f"{geometric_mean(row.ratio('compile') for row in group):.2f}x",
            ]
            for title, group in groups.items()
            if group
        ],
    )
    table(
        "Against Numba",
        [
            "workload",
            "Lamina run",
            "Numba run",
            "ratio",
            "Lamina compile",
            "Numba compile",
            "ratio",
        ],
        [
            [f"{row.name}, {row.size}", *row.cells("run", "numba"), *row.cells("compile", "numba")]
            for row in rows
            if "numba" in row.figures
        ],
    )
    table(
        "Growth of peak memory while compiling and running, large inputs",
        ["workload", "inputs and outputs", "Lamina", "JAX"],
        [
            [
                row.name,
                megabytes(row.figures["lamina"]["data"]),
                *(megabytes(row.figures[system]["memory"]) for system in ("lamina", "jax")),
            ]
            for row in large
        ],
    )


def print_overheads(row):
    table(
        "Overheads",
        ["", "Lamina", "JAX", "ratio"],
        [
            ["a call of a trivial jitted function", *row.cells("call")],
            ["an eager sum of small arrays", *row.cells("eager")],
            ["a `debug.callback` in a loop", *row.cells("debug.callback")],
            ["a `pure_callback` in a loop", *row.cells("pure_callback")],
            ["import and a first trivial compile", *row.cells("startup")],
        ],
    )


def print_problems(title, problems):
    if problems:
        print(f"\n### {title}\n")
        for problem in problems:
            print(f"- {problem}")
