"""The `reach` back end, as the commands see it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

from reinproof.backend import Backend, Certify, Unverified, require_models
from reinproof.output.panels import Panel
from reinproof.output.wording import FAILURES
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Spec
from reinproof_spec.language.status import Status
from reinproof_verify.wording import attack_size

if TYPE_CHECKING:
    from reinproof.playback.values import Playback
    from reinproof.preflight.findings import LintLog
    from reinproof.workers import Workers
    from reinproof_spec.models import Model
    from reinproof_spec.problem import Problem
    from reinproof_verify.claim import Claim

_TIGHT = 1.1  # an attack within this factor of the proved radius explains it


class Reach(Backend):
    def certifier(self) -> Certify:
        from reinproof.reach.certification import certify

        return certify

    def lint(self, problem: Problem, workers: Workers, log: LintLog) -> None:
        from reinproof.reach.lint import lint_reach

        lint_reach(problem, workers, log)

    def describe_counterexample(self, certificate: Unverified) -> list[str]:
        return [f"Counterexample: {_counterexample(certificate)}."]

    def playback(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model], seed: int | None = None
    ) -> Playback | None:
        from reinproof.reach.playback import play_attack

        if seed is not None:
            raise InputError("its counterexample begins at a state, and not at a seed, so leave out --seed")
        spec, evidence = cast(Spec, certificate.spec), dict(certificate.contents.evidence)
        return workers.submit(play_attack, spec, models, evidence).result()

    def panels(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model]
    ) -> Iterator[Panel]:
        from reinproof.reach.panels import reach_panels
        from reinproof.reach.portrait import portrait_of

        require_models(models)
        spec = cast(Spec, certificate.spec)
        yield from reach_panels(spec, portrait_of(spec, certificate.contents.evidence, models, workers))

    def compared_figure(self, claim: Claim) -> tuple[str, float | None]:
        return (
            ("radius", claim.radius) if claim.bound is None else ("proved share of the starts", claim.bound)
        )

    def compared_figures(self, old: Claim, new: Claim) -> tuple[str, float | None, float | None]:
        """A share is given only while no radius is proved for all the starts, and any radius outranks it."""
        if old.radius is None and new.radius is None and old.bound is not None:
            return super().compared_figures(old, new)
        return "radius", old.radius, new.radius

    def causes_of_fall(self, new: Unverified) -> list[str]:
        claim = new.contents.claim
        causes = [] if claim.attack_radius is None else [_counterexample(new)]
        if claim.verdict != "violated" and (claim.attack_radius or math.inf) > _TIGHT * (claim.radius or 0):
            causes.append("no attack is known near what is proved, so looser bounds may be the cause")
        return causes


def _counterexample(certificate: Unverified) -> str:
    from reinproof_spec.language.dynamics.predicates import dynamics_of
    from reinproof_spec.simulators.equations.environment import describe_state

    spec, evidence = cast(Spec, certificate.spec), certificate.contents.evidence
    radius = certificate.contents.claim.attack_radius
    attack = f"an attack of {attack_size(spec, radius, up=True)}" if radius else "no attack"
    start = describe_state(dynamics_of(spec.environment), evidence["attack.start"][0])
    failure = FAILURES[Status(int(evidence["attack.failure"][0]))]
    return f"from {start}, with {attack}, the run reaches {failure} at step {len(evidence['attack.frame']):,}"
