"""The commands that make keys and certificates."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument

import reinproof
from reinproof.cli import options
from reinproof.cli.terminal import Terminal, command
from reinproof.commands.results import Result
from reinproof.output.files import start_output, write_output
from reinproof.output.junit import Case, junit_xml, unfinished_junit
from reinproof_verify.options import parse_networks
from reinproof_verify.output.status import worst


def keygen(key: Annotated[Path, Argument(metavar="KEY", help="The private key's new file.")]) -> None:
    """Make a signing key, KEY, and its public half, KEY.pub."""
    with command() as terminal:
        pair = reinproof.keygen(key)
        terminal.say(f"private key  {pair.private}  (keep it secret; sign with --key)")
        terminal.say(f"public key   {pair.public}  (give it to auditors, for --trust)")
        terminal.say(f"key id       {pair.key_id}")


def check(
    specs: options.Specs,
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
    """Prove or refute specs, and write signed certificates."""
    with command() as terminal:
        start_output(junit, unfinished_junit())
        results = []
        with open_checker(terminal, key, out, networks, imports, timeout, workers, ray, device) as checker:
            for result in checker.check_all(specs):
                results.append(result)
                _print_result(terminal, result, as_json)
        if junit:
            write_output(junit, junit_xml("reinproof check", [_junit_case(result) for result in results]))
        if not as_json:
            _print_ending(terminal, checker, results, options.as_words(imports, networks))
        terminal.status = worst(result.status for result in results)


def open_checker(
    terminal: Terminal,
    key: options.Key,
    out: options.Out,
    networks: options.Networks,
    imports: options.Imports,
    timeout: options.Timeout,
    workers: options.Workers,
    ray: options.Ray,
    device: options.Device,
) -> "reinproof.Checker":
    return reinproof.Checker(
        key=key,
        out=out,
        networks=parse_networks(networks),
        imports=imports or (),
        timeout=timeout,
        workers=workers,
        ray=ray,
        device=device,
        progress=terminal.progress,
        announce=terminal.remark,
        interrupted=terminal.stop_gently(),
    )


def _print_result(terminal: Terminal, result: Result, as_json: bool) -> None:
    if as_json:
        terminal.say_json(result.to_json())
    else:
        terminal.say_headline(result.verdict, result.status, result.spec)
    if result.error:
        terminal.complain(result.error)
    if not as_json and result.summary:
        for sentence in filter(None, [result.summary, result.agent_comparison]):
            terminal.say_indented(sentence)
    if not as_json and result.certificate:
        if result.was_stopped:
            terminal.say(f"  The run was stopped early{'; more time may prove more' * result.may_improve}.")
        terminal.say(f"  {result.certificate} ({result.backend}, {result.seconds:.1f} s)")
    if result.stale:
        terminal.remark(f"The earlier certificate is kept as {result.stale}")


def _print_ending(
    terminal: Terminal, checker: "reinproof.Checker", results: Sequence[Result], words: list[str]
) -> None:
    if len(results) > 1:
        counts = Counter(result.verdict for result in results)
        terminal.say(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    elif certificate := results[0].certificate:
        from reinproof.commands.training import can_harden

        trust, files = checker.signer.public or "KEY.pub", ["--spec", results[0].spec, *words]
        if results[0].verdict == "violated":
            terminal.suggest("replay", certificate, *files)
            if not checker.network_files and can_harden(results[0].spec):
                terminal.suggest("train", results[0].spec, *words)
        terminal.suggest("verify", certificate, "--trust", trust, *files)


def _junit_case(result: Result) -> Case:
    text = result.message or result.summary
    return Case(str(result.spec), result.status, result.verdict, text, result.seconds)
