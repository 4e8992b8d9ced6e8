"""The `reach` back end, as the commands see it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

from reinproof.backend import Backend, Certify, Unverified, require_models
from reinproof.output.panels import Panel
from reinproof.output.wording import listed
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Spec

if TYPE_CHECKING:
    from reinproof.playback.values import Playback
    from reinproof.preflight.findings import LintLog
    from reinproof.workers import Workers
    from reinproof_spec.models import Model
    from reinproof_spec.problem import Problem


class Reach(Backend):
    def certifier(self) -> Certify:
        from reinproof.reach.certification import certify

        return certify

    def lint(self, problem: Problem, workers: Workers, log: LintLog) -> None:
        from reinproof.backend import Run
        from reinproof.reach.certification import ReachTask

        with log.attempt("operators"):
            ReachTask.inspect(problem, Run(workers))
            log.ok("operators", "Every operator can be bounded.")

    def describe_counterexample(self, certificate: Unverified) -> list[str]:
        start = certificate.contents.evidence["attack.start"]
        return [f"Counterexample: from the start {listed(start.ravel().tolist())}."]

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
