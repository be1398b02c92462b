"""The `lamina` command. Each subcommand imports the compiler itself, so that `--help` is quick."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

from lamina_tools.errors import UsageError

app = typer.Typer(
    help="Look inside the Lamina compiler.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Importing rich would double the time of `--help`.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

TargetOption = Annotated[
    str, typer.Option(metavar="NAME", help="cpu for this machine, or x86-64-v3, sm_90, gfx942, ...")
]


@app.command()
def dump(
    function: Annotated[
        str, typer.Argument(metavar="FILE.py:FUNC", help="A plain or jitted function.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Option("--arg", metavar="TYPE", help="One per argument: f32[64,256] or a .npy file."),
    ] = None,
    stages: Annotated[
        list[str] | None,
        typer.Option("--stage", metavar="NAME", help="traced, a pass, llvm or asm. Default: all."),
    ] = None,
    target: TargetOption = "cpu",
) -> None:
    """Print a function's program at each stage of compilation."""
    from lamina_tools.stages import dump_stages

    with _reporting_mistakes():
        typer.echo(dump_stages(function, arguments or [], stages or [], target))


@app.command()
def opt(
    file: Annotated[
        typer.FileText,
        typer.Argument(metavar="FILE.mlir", encoding="utf-8-sig", help="- is standard input."),
    ],
    passes: Annotated[
        list[str] | None,
        typer.Option("--pass", metavar="NAME", help="Run in order. With none, only verify."),
    ] = None,
    target: TargetOption = "cpu",
    locations: Annotated[bool, typer.Option("--locations", help="Print each op's source.")] = False,
) -> None:
    """Run passes on a file of IR, and print the result."""
    from lamina_tools.stages import optimize

    with _reporting_mistakes():
        typer.echo(optimize(file, passes or [], target, locations))


@contextlib.contextmanager
def _reporting_mistakes() -> Iterator[None]:
    try:
        yield
    except UsageError as mistake:
        typer.echo(f"Error: {mistake}", err=True)
        raise typer.Exit(1) from None


def main() -> None:
    app(prog_name="lamina")
