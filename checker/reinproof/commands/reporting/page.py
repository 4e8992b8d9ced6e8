"""From certificates to the page's file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import jinja2

from reinproof.backend import Unverified
from reinproof.backends import BACKENDS
from reinproof.commands.auditing import Auditor, VerifyOptions
from reinproof.commands.inspection import read_all
from reinproof.commands.reporting.sections import Section, build_section
from reinproof.output.files import PathLike, Paths, as_paths, write_output
from reinproof.output.panels import Panel
from reinproof_spec.errors import InputError
from reinproof_verify.output.escapes import printable_lines
from reinproof_verify.output.results import Audit


def report(
    certificates: Paths, out: PathLike, *, trust: Paths = (), **options: Unpack[VerifyOptions]
) -> list[Audit]:
    """Write one page about the certificates. Options: see `Auditor`.

    With `trust` it verifies each and returns what it found. Without, the page says that nothing was verified.
    """
    paths, keys = as_paths(certificates), as_paths(trust)
    if not paths:
        raise InputError("a report needs at least one certificate")
    if not keys and (options.get("spec") or options.get("networks")):
        raise InputError("--spec and --network serve verification, which needs --trust KEY.pub")
    with Auditor(trust=keys, **options) as auditor:
        shown = read_all(auditor.bundles, paths)
        sections = [build_section(auditor, it, auditor.verify(it.path) if keys else None) for it in shown]
    write_output(Path(out), _render(sections).encode())
    return [section.audit for section in sections if section.audit]


def _render(sections: Sequence[Section]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: "\n".join(printable_lines(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    columns = list(dict.fromkeys(name for section in sections for name in section.figures))
    return templates.get_template("report.html").render(
        sections=sections, columns=columns, overlays=_overlays(sections)
    )


def _overlays(sections: Sequence[Section]) -> list[Panel]:
    by_backend: defaultdict[str, dict[int, Unverified]] = defaultdict(dict)
    for number, section in enumerate(sections, 1):
        if section.is_drawn:
            by_backend[section.certificate.spec.backend][number] = section.certificate
    return [panel for name, drawn in by_backend.items() for panel in BACKENDS[name].comparison_panels(drawn)]
