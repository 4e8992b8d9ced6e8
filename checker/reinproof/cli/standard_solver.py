"""`reinproof-vnnlib`: the command line that the VNN-LIB standard asks of a solver."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import reinproof
from reinproof.cli import options, run_and_exit
from reinproof.cli.terminal import command
from reinproof.commands.solving.capabilities import CAPABILITIES
from reinproof.commands.solving.instances import existing_form, named_networks
from reinproof.output.files import start_output, write_output
from reinproof_spec.errors import InputError
from reinproof_spec.language.syntax import suggestion
from reinproof_verify.options import parse_networks

app = typer.Typer(
    name="reinproof-vnnlib",
    help="Decide VNN-LIB queries, through the standard's solver interface.",
    epilog="Exit status: 0 for any answer; 2 bad input or a failure.",
    **options.PROGRAM_SETTINGS,
)


@app.callback(invoke_without_command=True)
def _global_options(
    asks_name: Annotated[bool, Option("--name", help="Show the solver's name and exit.")] = False,
    asks_version: Annotated[bool, Option("--version", help="Show its version and exit.")] = False,
) -> None:
    if asks_name or asks_version:
        typer.echo("reinproof" if asks_name else version("reinproof"))
        raise typer.Exit


def _claim_result_file(path: Path | None) -> Path | None:
    """Before the other arguments are looked at, since a fault in one must not leave an earlier `unsat`."""
    try:
        start_output(path, b"error\n")
    except reinproof.ReinproofError as error:
        raise typer.BadParameter(str(error)) from error
    return path


@app.command()
def verify(
    query: Annotated[Path, Argument(metavar="QUERY", readable=False, help="A VNN-LIB 1.0 or 2.0 file.")],
    networks: Annotated[
        list[str] | None, Option("--network", metavar="[NAME=]FILE", help="The ONNX file of its network.")
    ] = None,
    timeout: Annotated[float | None, Option("--timeout", metavar="SECONDS", help="Loading included.")] = None,
    folder: Annotated[
        Path | None,
        Option("--serialise-assignments", metavar="DIR", help="Write a witness here, and do not print it."),
    ] = None,
    result_file: Annotated[
        Path | None,
        Option(
            "--result",
            metavar="FILE",
            help="Write VNN-COMP's result file, and do not print a witness.",
            is_eager=True,
            callback=_claim_result_file,
        ),
    ] = None,
    certificate: Annotated[
        Path | None, Option("--certificate", metavar="NAME.cert.json", help="Keep the signed certificate.")
    ] = None,
    key: options.Key = None,
    workers: options.Workers = None,
    device: options.Device = "cpu",
) -> None:
    """Print sat and a witness, unsat, unknown or timed-out."""
    with command() as terminal:
        pairs = (pair for text in networks or () for pair in named_networks(text).items())
        files = parse_networks(
            [f"{name}={file}" if name else str(existing_form(Path(file))) for name, file in pairs]
        )
        solution = reinproof.solve(
            existing_form(query),
            networks={name: existing_form(file) for name, file in files.items()},
            certificate=certificate,
            timeout=timeout,
            key=key,
            workers=workers,
            device=device,
            announce=terminal.remark,
            interrupted=terminal.stop_gently(),
        )
        if folder:
            solution.serialise(folder)
        if solution.result.error:
            raise solution.result.error
        if result_file:
            write_output(result_file, solution.result_file())
        terminal.say("timed-out" if solution.answer == "timeout" else solution.answer)
        if solution.witness and not (folder or result_file):
            terminal.say_lines(solution.assignment())


@app.command(context_settings={"ignore_unknown_options": True}, epilog=" ".join(CAPABILITIES))
def supports(capability: Annotated[str, Argument(metavar="CAPABILITY", help="One of those below.")]) -> None:
    """Print which queries and models can be decided."""
    with command() as terminal:
        if capability not in CAPABILITIES:
            raise InputError(f"there is no capability {capability!r}{suggestion(capability, CAPABILITIES)}")
        terminal.say_lines(CAPABILITIES[capability]())


def main() -> None:
    run_and_exit(app)


if __name__ == "__main__":
    main()
