"""The `median-smoothing` back end, as the commands see it."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from reinproof.backend import Certify, ExportedBounds, Unverified
from reinproof.safety import TreeBackend, safety_query
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import (
    Median,
    NetworkQuery,
    Smoothing,
    Spec,
)
from reinproof_spec.language.stages import find_stage

if TYPE_CHECKING:
    from reinproof.preflight.findings import LintLog
    from reinproof_spec.policy import FittedPolicy
    from reinproof_verify.claim import Evidence


class MedianSmoothing(TreeBackend):
    counterexample_caveat = "The policy adds noise, and takes this path more often than the risk allows."

    def certifier(self) -> Certify:
        from reinproof.median.certification import certify_smoothed

        return certify_smoothed

    def lint_policy(self, spec: Spec, policy: FittedPolicy, log: LintLog) -> None:
        from reinproof.median.ranks import Ranks
        from reinproof_spec.smoothing import SmoothedPolicy

        with log.attempt("operators"):
            smoothed = SmoothedPolicy(policy)
            with log.attempt("operators"):
                _ = smoothed.controller.graph
                log.ok("operators", "Every operator after the median can be bounded.")
            with log.attempt("cost"):
                log.ok("cost", Ranks(smoothed, spec, _smoothing(spec)).require_enough_samples())

    def policy_runs_a_state(self, spec: Spec) -> float:
        return _smoothing(spec).samples / cast(Median, find_stage(spec.policy, Median)).draws

    def fall_is_sampling_noise(self, old: Unverified, new: Unverified, confidence: float) -> bool:
        from reinproof.median.comparison import sampling_spread

        spec, _ = safety_query(new.spec)
        fall = (old.contents.claim.radius or 0) - (new.contents.claim.radius or 0)
        return fall <= sampling_spread(spec, _smoothing(spec), new.contents.evidence, confidence)

    def exported_bounds(self, spec: Spec | NetworkQuery, evidence: Evidence) -> ExportedBounds:
        raise InputError(
            "its boxes around the median rest on sampling, which no VNN-LIB tool can check. "
            "`reinproof verify --fresh` tests them on a sample of your own"
        )


def _smoothing(spec: Spec) -> Smoothing:
    return cast(Smoothing, safety_query(spec)[1].smoothing)
