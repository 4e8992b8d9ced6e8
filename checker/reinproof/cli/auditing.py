"""The commands that read certificates."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import reinproof
from reinproof.cli import options
from reinproof.cli.terminal import Terminal, command
from reinproof_verify.options import parse_networks
from reinproof_verify.output.status import Status, worst
from reinproof_verify.wording import clean_return

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorRecord


def bundle(
    certificates: Annotated[
        list[Path], Argument(metavar="CERT", readable=False, help="Certificates (.cert.json).")
    ],
    out: Annotated[Path, Option("-o", "--out", metavar="FILE.zip", help="The bundle.")] = Path("case.zip"),
    specs: Annotated[
        list[Path] | None,
        Option("--spec", metavar="SPEC", help="Take the files that this names. Repeatable."),
    ] = None,
    networks: options.Networks = None,
    imports: options.Imports = None,
    include: Annotated[
        list[Path] | None,
        Option("--include", metavar="FILE", help="Data that your simulator reads. Repeatable."),
    ] = None,
) -> None:
    """Pack certificates, with the files that they need, for an auditor."""
    with command() as terminal:
        made = reinproof.bundle(
            certificates,
            out,
            spec=specs or (),
            networks=parse_networks(networks),
            imports=imports or (),
            include=include or (),
        )
        terminal.say(f"Wrote {out}, which holds:")
        for file in made.files:
            terminal.say(f"  {file.role:<13}{file.name}  (from {file.source})")
        terminal.suggest("verify", out, "--trust", "KEY.pub", *options.as_words(list(made.imports)))


def verify(
    certificates: options.Certificates,
    trust: options.Trust = None,
    spec: options.OwnSpec = None,
    networks: options.Networks = None,
    imports: options.Imports = None,
    sample: Annotated[
        int | None, Option("--sample", metavar="K", help="Replay only K episodes. This never exits 0.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Also test a sampled claim on a seed of your own.")
    ] = False,
    workers: options.Workers = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Re-check certificates, independently of the checker."""
    with (
        command() as terminal,
        reinproof.Auditor(
            trust=trust or (),
            spec=spec,
            networks=parse_networks(networks),
            imports=imports or (),
            sample=sample,
            fresh=fresh,
            workers=workers,
            ray=ray,
            progress=terminal.progress,
        ) as auditor,
    ):
        for audit in auditor.verify_all(certificates):
            terminal.say_audit(audit, as_json)
            terminal.status = worst([terminal.status, audit.status])


def show(certificates: options.Certificates, as_json: options.Json = False) -> None:
    """Print what certificates claim, without verifying them."""
    with command() as terminal:
        for shown in reinproof.show_all(certificates):
            if as_json:
                terminal.say_json(shown.to_json())
            else:
                _say_contents(terminal, shown)
        if not as_json:
            terminal.suggest("verify", *certificates, "--trust", "KEY.pub")


def _say_contents(terminal: Terminal, shown: "reinproof.Unverified") -> None:
    contents = shown.contents
    terminal.say_headline("NOT VERIFIED", Status.UNKNOWN, f"{shown.path} says of itself:")
    sections = {
        f"Claim: {contents.claim.verdict}, by {contents.claim.backend}": [
            shown.summary,
            *filter(None, [clean_return(shown.clean_return) * shown.defines_return, shown.agent_comparison]),
        ],
        "Assumptions": [f"- {assumption}" for assumption in contents.assumptions],
        "Signer": contents.key_ids,
        "Subjects": [f"sha256:{it.sha256}  {it.name} ({it.role})" for it in contents.subjects],
        "Simulator": _describe_simulator(contents.simulator) if contents.simulator else [],
    }
    for title, lines in sections.items():
        if lines:
            terminal.say(title)
        for line in lines:
            terminal.say(f"  {line}")
    terminal.say("Spec")
    terminal.say_indented(contents.spec_text.strip())


def _describe_simulator(record: "SimulatorRecord") -> list[str]:
    libraries = ", ".join(f"{name} {version}" for name, version in record.libraries.items())
    return [f"{record.id}, {record.version}", *filter(None, [libraries, record.architecture])]


def report(
    certificates: options.Certificates,
    out: Annotated[Path, Option("-o", "--out", metavar="FILE.html", help="The page.")] = Path("report.html"),
    trust: options.Trust = None,
    spec: options.OwnSpec = None,
    networks: options.Networks = None,
    imports: options.Imports = None,
    workers: options.Workers = None,
) -> None:
    """Draw certificates as one web page. With --trust, verify them first."""
    with command() as terminal:
        audits = reinproof.report(
            certificates,
            out,
            trust=trust or (),
            spec=spec,
            networks=parse_networks(networks),
            imports=imports or (),
            workers=workers,
            progress=terminal.progress,
        )
        for audit in audits:
            terminal.say_audit(audit, as_json=False)
        terminal.say(
            f"Wrote {out}" + ("" if audits else ", marked as not verified; --trust KEY.pub verifies")
        )
        terminal.status = worst(audit.status for audit in audits if not audit.valid)


def export_vnnlib(
    certificate: options.Certificate,
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="DIR", help="A new folder. Default: NAME-vnnlib, here.")
    ] = None,
    spec: options.OwnSpec = None,
    networks: options.Networks = None,
    imports: options.Imports = None,
    sample: Annotated[
        int | None, Option("--sample", metavar="K", help="Only K queries, chosen at random.")
    ] = None,
    workers: options.Workers = None,
) -> None:
    """Write a safety certificate's bounds as VNN-LIB queries."""
    with command() as terminal:
        export = reinproof.export_vnnlib(
            certificate,
            out or f"{certificate.name.removesuffix('.cert.json')}-vnnlib",
            spec=spec,
            sample=sample,
            networks=parse_networks(networks),
            imports=imports or (),
            workers=workers,
            progress=terminal.progress,
        )
        terminal.say(f"Wrote queries for {export.queries:,} of {export.exclusions:,} excluded actions.")
        terminal.say(f"Each should be unsat. They are listed in {export.folder / 'instances.csv'}")
