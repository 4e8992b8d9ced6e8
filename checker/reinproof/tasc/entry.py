"""The `tasc` back end, as the commands see it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reinproof.backend import Certify, ExportedBounds, Run
from reinproof.safety import TreeBackend, safety_query
from reinproof_spec.language.spec import (
    NetworkQuery,
    Spec,
)

if TYPE_CHECKING:
    from reinproof.preflight.findings import LintLog
    from reinproof_spec.policy import FittedPolicy
    from reinproof_spec.problem import Problem
    from reinproof_verify.claim import Evidence
    from reinproof_verify.safety.evidence import StartEvidence


class Tasc(TreeBackend):
    covers_rounded_inputs = False

    def certifier(self) -> Certify:
        from reinproof.tasc.certification import certify_safety

        return certify_safety

    def require_enough_samples(self, spec: Spec, policy: FittedPolicy) -> None:
        from reinproof.search.claims import require_enough_starts

        require_enough_starts(safety_query(spec)[1])

    def lint_policy(self, spec: Spec, policy: FittedPolicy, log: LintLog) -> None:
        from reinproof_spec.unrolling import controller_for

        with log.attempt("operators"):
            _ = controller_for(policy, safety_query(spec)[1]).graph
            log.ok("operators", "Every operator can be bounded.")

    def search_briefly(self, problem: Problem, run: Run) -> list[StartEvidence]:
        from reinproof.search.settings import BRIEF_SETTINGS
        from reinproof.tasc.certification import certify_safety
        from reinproof_verify.safety.evidence import read_starts

        finding = run.with_fallback(problem.spec, lambda: certify_safety(problem, run, BRIEF_SETTINGS))
        return read_starts(safety_query(problem.spec)[0], finding.evidence)

    def exported_bounds(self, spec: Spec | NetworkQuery, evidence: Evidence) -> ExportedBounds:
        from reinproof.tasc.export import Exclusions

        return Exclusions(*safety_query(spec), evidence)
