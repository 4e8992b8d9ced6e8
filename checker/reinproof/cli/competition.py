"""The command that runs a benchmark in VNN-COMP's layout."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reinproof
from reinproof.cli import options
from reinproof.cli.terminal import command
from reinproof_verify.output.status import worst


def vnncomp(
    instances: Annotated[
        Path, Argument(metavar="INSTANCES.csv", readable=False, help="Rows of NETWORK,QUERY,SECONDS.")
    ],
    out: Annotated[
        Path, Option("--out", metavar="DIR", help="The folder for answers, certificates and results.csv.")
    ] = Path("vnncomp-results"),
    category: Annotated[
        str | None, Option("--category", metavar="NAME", help="For results.csv. Default: the file's folder.")
    ] = None,
    timeout: Annotated[
        float | None, Option("--timeout", metavar="SECONDS", help="The most that any row's own may be.")
    ] = None,
    key: options.Key = None,
    workers: options.Workers = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Solve a VNN-COMP benchmark, and write the competition's result files."""
    with command() as terminal:
        answers, statuses = Counter[str](), set()
        for row in reinproof.run_instances(
            instances,
            category=category,
            out=out,
            timeout=timeout,
            key=key,
            workers=workers,
            device=device,
            progress=terminal.progress,
            announce=terminal.remark,
            interrupted=terminal.stop_gently(),
        ):
            answer, result = row.solution.answer, row.solution.result
            answers[answer] += 1
            statuses.add(result.status)
            if as_json:
                terminal.say_json(row.to_json())
            else:
                terminal.say_headline(f"{answer:<7}", result.status, f"{row.name} ({result.seconds:.1f} s)")
            if result.error:
                terminal.complain(result.error)
        if not as_json:
            counts = ", ".join(f"{count} {answer}" for answer, count in answers.most_common())
            terminal.say(f"{counts}. The results are in {out}")
        terminal.status = worst(statuses)
