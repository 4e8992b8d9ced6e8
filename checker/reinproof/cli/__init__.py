"""The command line. Each command parses options, calls the Python API and prints."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

import typer

from reinproof.cli import auditing, authoring, checking, competition, debugging, options, regression
from reinproof.commands.watchdog import has_abandoned_work
from reinproof_verify.output.printer import reserve_stdout

app = typer.Typer(
    name="reinproof",
    help="Prove what a reinforcement-learning policy does under attack.",
    epilog="Exit status: 0 certified; 1 violated, invalid or regressed; 2 bad input or a failure; 3 unknown.",
    **options.PROGRAM_SETTINGS,
)
app.command()(authoring.init)
app.command()(authoring.lint)
app.command()(checking.keygen)
app.command()(checking.check)
app.command()(auditing.bundle)
app.command()(auditing.verify)
app.command()(auditing.show)
app.command()(debugging.replay)
app.command()(auditing.report)
app.command()(auditing.export_vnnlib)
app.command()(competition.vnncomp)
app.command()(regression.regress)
app.command()(authoring.train)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"reinproof {version('reinproof')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Show the version and exit."
    ),
) -> None:
    """Holds the options that come before a command's name."""


def run(arguments: Sequence[str], program: typer.Typer = app) -> int:
    """Run a command in this process and return its exit status."""
    try:
        program(list(arguments), prog_name=program.info.name)
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def main() -> None:
    run_and_exit(app)


def run_and_exit(program: typer.Typer) -> None:
    """Stdout is kept for results: what libraries and workers print goes to stderr."""
    sys.stdout = reserve_stdout()
    try:
        status = run(sys.argv[1:], program)
        if has_abandoned_work():  # an orderly exit would wait for it
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(status)
        sys.exit(status)
    finally:
        sys.stdout = sys.stderr
        gc.freeze()  # or the interpreter would search every library's objects for cycles before it exits
