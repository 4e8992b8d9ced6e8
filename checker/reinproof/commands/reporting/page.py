"""From certificates to the page's file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import jinja2

from reinproof.commands.auditing import Auditor, VerifyOptions
from reinproof.commands.inspection import read_all
from reinproof.commands.reporting.comparison import overlays, tables
from reinproof.commands.reporting.sections import Section, build_section
from reinproof.output.files import PathLike, Paths, as_paths, write_output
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
    return templates.get_template("report.html").render(
        sections=sections, tables=tables(sections), overlays=overlays(sections)
    )
