"""The commands that lead up to a check: writing a spec, trying it out, and training its policy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reinproof
from reinproof.cli import options
from reinproof.cli.terminal import command, shell_command


def train(
    config: Annotated[Path, Argument(metavar="CONFIG.toml", readable=False, help="What to train, and how.")],
    out: Annotated[
        Path | None, Option("--out", metavar="DIR", help="For the spec and models. Default: runs/CONFIG.")
    ] = None,
    checkpoints: Annotated[
        Path | None,
        Option("--checkpoints", metavar="DIR", help="A rerun resumes from here. Default: in --out."),
    ] = None,
    imports: options.Imports = None,
    workers: options.Workers = None,
    device: options.Device = "cpu",
) -> None:
    """Train a policy, and write its models and a spec."""
    with command() as terminal:
        trained = reinproof.train(
            config,
            out=out,
            checkpoints=checkpoints,
            imports=imports or (),
            workers=workers,
            device=device,
            progress=terminal.progress,
        )
        for path in (*trained.models, trained.spec):
            terminal.say(f"Wrote {path}")
        for name, value in trained.figures.items():
            terminal.say(f"  {name}: {value:.4g}")
        terminal.say(f"Next: {shell_command('check', trained.spec, *options.import_words(imports))}")
