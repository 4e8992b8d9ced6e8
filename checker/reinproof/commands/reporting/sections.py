"""One certificate's part of the page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

from reinproof.backend import Unverified
from reinproof.backends import BACKENDS
from reinproof.commands.auditing import Auditor
from reinproof.commands.reporting.counterexample import episode_panels, witness_panel
from reinproof.commands.reporting.figures import facts_of, figures_of
from reinproof.commands.subjects import load_covered
from reinproof.output.panels import Panel
from reinproof.playback.values import Witness
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import Model
from reinproof_verify.output.failures import FAILURES, explain
from reinproof_verify.output.results import Audit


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
    def is_invalid(self) -> bool:
        return bool(self.audit and self.audit.valid is False)

    @property
    def standing(self) -> str:
        if self.audit is None:
            return "Not verified"
        return {True: "Verified", False: "Invalid", None: "Could not be verified"}[self.audit.valid]

    @property
    def figures(self) -> dict[str, str]:
        return {} if self.is_invalid else figures_of(self.certificate)

    @property
    def facts(self) -> dict[str, str]:
        return {} if self.is_invalid else facts_of(self.certificate)


def build_section(auditor: Auditor, certificate: Unverified, audit: Audit | None) -> Section:
    section = Section(certificate, audit)
    if section.is_invalid:
        return section  # charts would lend it an authority that it does not have
    models, missing = _models(auditor, certificate, audit)
    backend = BACKENDS[certificate.spec.backend]
    try:
        for panel in backend.panels(certificate, auditor.pool, models):
            section.panels.append(panel)
        section.is_drawn = True
        section.panels += _counterexample(auditor, certificate, models)
    except Exception as error:  # the evidence may be anyone's, and the simulator may be missing
        auditor.bundles.retell_error(error)
        reason = f"{explain(error)} {auditor.bundles.retell(missing)}".strip()
        section.panels.append(Panel("Some of the evidence cannot be drawn", reason))
    return section


def _models(
    auditor: Auditor, certificate: Unverified, audit: Audit | None
) -> tuple[Mapping[str, Model], str]:
    """The models, or else none and the reason. Much of a report can be drawn without them."""
    try:
        return load_covered(auditor, certificate.path, certificate.contents, auditor.spec).models, ""
    except FAILURES as error:
        if audit is None and (auditor.spec or auditor.network_files):
            raise  # nothing else would tell the user that these are the wrong files
        return {}, explain(error)


def _counterexample(
    auditor: Auditor, certificate: Unverified, models: Mapping[str, Model]
) -> Iterator[Panel]:
    found = BACKENDS[certificate.spec.backend].playback(certificate, auditor.pool, models)
    if isinstance(found, Witness):
        yield witness_panel(found)
    elif found:
        yield from episode_panels(found, cast(Spec, certificate.spec), certificate)
