"""The command that shows a failure."""

from pathlib import Path
from typing import Annotated

from typer import Option

import reinproof
from reinproof.cli import options
from reinproof.cli.terminal import command
from reinproof_verify.options import parse_networks
from reinproof_verify.output.status import Status


def replay(
    certificate: options.Certificate,
    out: Annotated[
        list[Path] | None,
        Option(
            "-o",
            "--out",
            metavar="FILE",
            help="Arrays (.npz), an animation (.gif) or frames (.png). Repeatable.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        Option("--seed", metavar="N", help="The one from this seed. Default: the smallest attack."),
    ] = None,
    all_steps: Annotated[bool, Option("--all-steps", help="Print every step of a long run.")] = False,
    spec: options.OwnSpec = None,
    networks: options.Networks = None,
    imports: options.Imports = None,
) -> None:
    """Print a counterexample step by step, without verifying it."""
    with command() as terminal:
        replayed = reinproof.replay(
            certificate,
            out or (),
            seed=seed,
            spec=spec,
            networks=parse_networks(networks),
            imports=imports or (),
            workers=1,
            progress=terminal.progress,
        )
        terminal.say_headline("NOT VERIFIED", Status.UNKNOWN, f"the counterexample in {certificate}")
        for line in replayed.lines(all_steps=all_steps):
            terminal.say(f"  {line}".rstrip())
        for file in replayed.files:
            terminal.say(f"Wrote {file}")
        if replayed.no_animation:
            terminal.say(f"No animation: {replayed.no_animation}")
