"""Several certificates side by side. Only figures that measure the same thing share a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from reinproof.backend import Unverified
from reinproof.backends import BACKENDS
from reinproof.commands.reporting.figures import subject_of
from reinproof.commands.reporting.sections import Section
from reinproof.output.panels import Panel
from reinproof_verify.wording import rounded_down


@dataclass
class Table:
    heading: str
    rows: list[tuple[int, Section, dict[str, str]]] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for *_, cells in self.rows for name in cells))


def tables(sections: Sequence[Section]) -> list[Table]:
    by_subject: dict[object, Table] = {}
    for number, section in enumerate(sections, 1):
        heading, subject = subject_of(section.certificate)
        by_subject.setdefault(subject, Table(heading)).rows.append((number, section, _cells(section)))
    return list(by_subject.values())


def overlays(sections: Sequence[Section]) -> list[Panel]:
    groups: defaultdict[tuple[str, object], dict[int, Unverified]] = defaultdict(dict)
    for number, section in enumerate(sections, 1):
        if section.is_drawn:
            certificate = section.certificate
            groups[certificate.spec.backend, subject_of(certificate)[1]][number] = certificate
    return [panel for (name, _), group in groups.items() for panel in BACKENDS[name].comparison_panels(group)]


def _cells(section: Section) -> dict[str, str]:
    if not section.facts:
        return {}
    mean = section.certificate.clean_return
    clean = (
        {} if mean is None or not section.certificate.defines_return else {"clean return": rounded_down(mean)}
    )
    return {**section.figures, "horizon": section.facts["Horizon"], **clean}
