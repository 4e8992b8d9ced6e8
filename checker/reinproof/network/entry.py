"""The `network` back end, as the commands see it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

from reinproof.backend import Backend, Certify, ExportedBounds, Finding, Unverified
from reinproof.output.panels import Panel
from reinproof.output.wording import listed
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import (
    NetworkQuery,
    Spec,
)
from reinproof_verify.backends import assumptions_for
from reinproof_verify.claim import Claim

if TYPE_CHECKING:
    from reinproof.playback.values import Witness
    from reinproof.preflight.findings import LintLog
    from reinproof.workers import Workers
    from reinproof_spec.models import Model
    from reinproof_spec.problem import Problem
    from reinproof_verify.claim import Evidence


class NetworkQueries(Backend):
    def certifier(self) -> Certify:
        from reinproof.network.solver import certify

        return certify

    def nothing_proved(self, problem: Problem) -> Finding:
        return Finding(Claim("unknown", "network"), {}, assumptions_for(problem.spec, None))

    def lint(self, problem: Problem, workers: Workers, log: LintLog) -> None:
        with log.attempt("operators"):
            for model in problem.models.values():
                model.graph()
            log.ok("operators", "Every operator can be bounded.")

    def describe_counterexample(self, certificate: Unverified) -> list[str]:
        witness = certificate.contents.evidence["network.input"]
        return [f"Counterexample: the input {listed(witness.tolist())}."]

    def playback(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model], seed: int | None = None
    ) -> Witness | None:
        from reinproof.network.witness import read_witness

        if seed is not None:
            raise InputError("a VNN-LIB query has no seeds, so leave out --seed")
        if certificate.contents.claim.verdict != "violated":
            return None
        return read_witness(cast(NetworkQuery, certificate.spec), certificate.contents.evidence, models)

    def panels(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model]
    ) -> Iterator[Panel]:
        return iter(())

    def exported_bounds(self, spec: Spec | NetworkQuery, evidence: Evidence) -> ExportedBounds:
        raise InputError("its spec is a VNN-LIB query already. `reinproof show` prints it")
