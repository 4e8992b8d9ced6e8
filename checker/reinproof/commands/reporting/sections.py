"""One certificate's part of the page."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from reinproof.commands.counterexamples import describe_counterexample
from reinproof.commands.inspection import Unverified
from reinproof.commands.reporting.frames import counterexample_panel
from reinproof.commands.reporting.panels import Panel
from reinproof.commands.reporting.reward import reward_panels
from reinproof.commands.reporting.safety import safety_panels
from reinproof.commands.results import Audit
from reinproof.commands.session import Session
from reinproof.output.failures import explain
from reinproof_spec.language.spec import NetworkQuery, RewardQuery, SafetyQuery, Spec
from reinproof_verify.reward.evidence import Curve, read_evidence
from reinproof_verify.safety.evidence import read_starts
from reinproof_verify.wording import percent, rounded_down, rounded_up


@dataclass
class Section:
    """`audit` is None if verification did not run."""

    certificate: Unverified
    audit: Audit | None
    panels: list[Panel] = field(default_factory=list)
    curve: Curve | None = None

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
        figures: dict[str, tuple[float | None, Callable[[float], str]]] = {
            "certified bound": (claim.bound, rounded_down),
            "radius": (claim.radius, rounded_down),
            "attack's radius": (claim.attack_radius, rounded_up),
            "confidence": (claim.confidence, percent),
        }
        return {name: text(value) for name, (value, text) in figures.items() if value is not None}


def build_section(session: Session, certificate: Unverified, audit: Audit | None) -> Section:
    section = Section(certificate, audit)
    if audit and audit.valid is False:
        return section  # charts would lend it an authority that it does not have
    try:
        for panel in _panels(session, section):
            section.panels.append(panel)
    except Exception as error:  # the evidence may be anyone's, and the simulator may be missing
        section.panels.append(Panel("Some of the evidence cannot be drawn", explain(error)))
    return section


def _panels(session: Session, section: Section) -> Iterator[Panel]:
    spec, contents = section.certificate.spec, section.certificate.contents
    if isinstance(spec, NetworkQuery):
        yield from (Panel("The witness", line) for line in describe_counterexample(section.certificate))
    elif isinstance(spec.query, SafetyQuery):
        yield from _safety(session, spec, spec.query, section.certificate)
    elif isinstance(spec.query, RewardQuery) and (evidence := read_evidence(contents.evidence)):
        section.curve = evidence.curve
        yield from reward_panels(spec, spec.query, evidence, contents.claim.bound)


def _safety(session: Session, spec: Spec, query: SafetyQuery, certificate: Unverified) -> Iterator[Panel]:
    starts = read_starts(spec, certificate.contents.evidence)
    yield from safety_panels(spec, query, starts)
    if broken := [(start.seed, start.counterexample) for start in starts if start.counterexample]:
        yield counterexample_panel(session, spec, *min(broken, key=lambda pair: pair[1].radius))
