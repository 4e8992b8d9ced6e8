"""One certificate's part of the page."""

from collections.abc import Callable
from dataclasses import dataclass, field

from reinproof.backend import Unverified
from reinproof.backends import BACKENDS
from reinproof.commands.session import Session
from reinproof.output.panels import Panel
from reinproof_spec.language.spec import Spec
from reinproof_verify.output.failures import explain
from reinproof_verify.output.results import Audit
from reinproof_verify.wording import percent, rounded_down, rounded_up


@dataclass
class Section:
    """`audit` is None if verification did not run."""

    certificate: Unverified
    audit: Audit | None
    panels: list[Panel] = field(default_factory=list)
    is_drawn: bool = False

    @property
    def is_valid(self) -> bool:
        return bool(self.audit and self.audit.valid)

    @property
    def standing(self) -> str:
        if self.audit is None:
            return "Not verified"
        return {True: "Verified", False: "Invalid", None: "Could not be verified"}[self.audit.valid]

    @property
    def figures(self) -> dict[str, str]:
        claim = self.certificate.contents.claim
        spec = self.certificate.spec
        unit = " \u00d7 errors" if isinstance(spec, Spec) and spec.perturbation.errors else ""
        figures: dict[str, tuple[float | None, Callable[[float], str]]] = {
            "certified bound": (claim.bound, rounded_down),
            "radius": (claim.radius, lambda radius: rounded_down(radius) + unit),
            "attack's radius": (claim.attack_radius, lambda radius: rounded_up(radius) + unit),
            "confidence": (claim.confidence, percent),
        }
        return {name: text(value) for name, (value, text) in figures.items() if value is not None}


def build_section(session: Session, certificate: Unverified, audit: Audit | None) -> Section:
    section = Section(certificate, audit)
    if audit and audit.valid is False:
        return section  # charts would lend it an authority that it does not have
    models = session.loaded_subjects(certificate.contents.subjects)
    try:
        for panel in BACKENDS[certificate.spec.backend].panels(certificate, session.pool, models):
            section.panels.append(panel)
        section.is_drawn = True
    except Exception as error:  # the evidence may be anyone's, and the simulator may be missing
        session.bundles.retell_error(error)
        section.panels.append(Panel("Some of the evidence cannot be drawn", explain(error)))
    return section
