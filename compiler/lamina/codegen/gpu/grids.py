"""Launches one kernel over as many blocks as it can use."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable

from lamina.codegen.cpu.contraction import find_contraction
from lamina.codegen.cpu.loops import Finish
from lamina.codegen.cpu.nest import Span, Spans
from lamina.codegen.cpu.partials import Partials
from lamina.codegen.cpu.run_kernel import run_kernel, run_spans
from lamina.codegen.gpu.blas import find_gemm, run_gemm
from lamina.codegen.gpu.host import Host
from lamina.codegen.gpu.layout import Layout, choose_layout
from lamina.codegen.gpu.products import run_product
from lamina.codegen.gpu.scatter import colliding_axes, electing_kernels, for_scatter
from lamina.codegen.gpu.sweeps import Sweep
from lamina.codegen.gpu.team import Team
from lamina.codegen.gpu.teamwork import run_share
from lamina.codegen.kernels.kernel import Kernel
from lamina.codegen.register import Reg
from lamina_dialects.ir import Value

MOST_IN_ORDER = 32  # Colliding updates that one thread can go through in about two launches' time.


@run_spans.register
def _launch_kernel(host: Host, kernel: Kernel, spans: Spans, finish: Finish) -> None:
    product = find_contraction(kernel, host, spans)
    if product is None:
        _launch(host, kernel, finish)
    elif gemm := find_gemm(host, kernel, product):
        run_gemm(host, kernel, product, gemm, functools.partial(_launch, host))
    else:
        run_product(host, kernel, product, finish)


def _launch(host: Host, kernel: Kernel, finish: Finish, also: Iterable[Value] = ()) -> None:
    if kernel.scatter == "set":
        if math.prod(axis.extent for axis in colliding_axes(kernel)) > MOST_IN_ORDER:
            _launch_election(host, kernel)
            return
    spans = {axis: Span.whole(host.code, axis.extent) for axis in kernel.axes}
    layout = choose_layout(kernel, host, spans, host.device.gpu)
    layout = for_scatter(kernel, layout) if kernel.scatter else layout
    if layout.splits > 1:
        _launch_in_splits(host, kernel, layout)
        return
    host.launch(
        _name(kernel),
        layout.shares(kernel),
        layout.threads,
        [*kernel.arrays, *also],
        lambda team, block: run_share(kernel, layout, team, block, finish),
    )


def _name(kernel: Kernel) -> str:
    if kernel.reductions:
        return "cumulative" if kernel.running else "reduce"
    return "scatter" if kernel.scatter else "map"


def _launch_election(host: Host, kernel: Kernel) -> None:
    winners, steps = electing_kernels(kernel)
    with host.scratch_array(winners):
        for step in steps:
            run_kernel(step, host)


def _launch_in_splits(host: Host, kernel: Kernel, layout: Layout) -> None:
    """Each block keeps its own total. A second launch merges them, in a fixed order."""

    def reduce(team: Team, block: Reg) -> None:
        sweep = Sweep(kernel, layout, team, block)
        partials.enter(team, sweep.split)
        sweep.reduce(partials.keep)

    def accumulate(team: Team, block: Reg) -> None:
        Sweep(kernel, layout, team, block).accumulate(partials.all[0])

    with contextlib.ExitStack() as scratch:
        partials = Partials(kernel, host, layout.splits, scratch)
        grid = layout.shares(kernel), layout.threads, [*kernel.arrays, *partials.all]
        host.launch("reduce", *grid, reduce)
        if kernel.running:
            host.launch("cumulative", *grid, accumulate)
        else:
            partials.finish(host)
