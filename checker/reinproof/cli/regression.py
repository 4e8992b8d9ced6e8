"""The command that gates CI."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

import reinproof
from reinproof.cli import options
from reinproof.cli.checking import open_checker
from reinproof.cli.terminal import Terminal, command
from reinproof.output.files import start_output, write_output
from reinproof.output.junit import Case, junit_xml, unfinished_junit
from reinproof_spec.errors import InputError
from reinproof_verify.output.escapes import printable
from reinproof_verify.output.status import worst


def regress(
    specs: options.Specs,
    baseline: Annotated[
        Path, Option("--baseline", metavar="DIR", help="The folder of earlier certificates.")
    ],
    trust: options.Trust = None,
    tolerance: Annotated[
        str, Option("--tolerance", metavar="SHARE", help="How far a radius, bound or return may fall.")
    ] = "2%",
    markdown: Annotated[
        Path | None, Option("--markdown", metavar="FILE", help="Also write a summary for a pull request.")
    ] = None,
    key: options.Key = None,
    out: options.Out = None,
    networks: options.Networks = None,
    imports: options.Imports = None,
    timeout: options.Timeout = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    junit: options.Junit = None,
) -> None:
    """Fail as check does, or if specs earn less than their baselines."""
    with command() as terminal:
        from reinproof.commands.regression.markdown import markdown_summary

        start_output(junit, unfinished_junit())
        start_output(markdown, b"### reinproof did not finish\n")
        certificates = reinproof.Baseline(baseline, trust or (), _parse_share(tolerance))
        comparisons = []
        with open_checker(terminal, key, out, networks, imports, timeout, workers, ray, device) as checker:
            for spec in specs:
                comparisons.append(certificates.compare(checker, spec))
                _print_comparison(terminal, comparisons[-1], as_json)
        if not as_json:
            _print_table(terminal, comparisons)
        if markdown:
            write_output(markdown, markdown_summary(comparisons).encode())
        if junit:
            cases = [
                Case(str(it.result.spec), it.status, it.finding, "\n".join(it.explanation), it.result.seconds)
                for it in comparisons
            ]
            write_output(junit, junit_xml("reinproof regress", cases))
        terminal.status = worst(comparison.status for comparison in comparisons)


def _parse_share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"--tolerance must be a share, such as 0.02 or 2%, and not {text}") from None


def _print_comparison(terminal: Terminal, comparison: "reinproof.Comparison", as_json: bool) -> None:
    if as_json:
        terminal.say_json(comparison.to_json())
    else:
        terminal.say_headline(comparison.finding, comparison.status, comparison.result.spec)
    if comparison.result.error:
        terminal.complain(comparison.result.error)
    elif not as_json:
        terminal.say_indented("\n".join(comparison.explanation))


def _print_table(terminal: Terminal, comparisons: Sequence["reinproof.Comparison"]) -> None:
    from reinproof.commands.regression.comparison import brief_with_return

    rows = [("spec", "baseline", "now", "change")]
    rows += [
        (
            printable(it.result.spec),
            brief_with_return(it.baseline),
            brief_with_return(it.result.claim),
            it.finding,
        )
        for it in comparisons
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    terminal.say()
    for row in rows:
        terminal.say("   ".join(map(str.ljust, row, widths)).rstrip())
