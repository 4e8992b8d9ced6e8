"""The `receps` back end, as the commands see it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from reinproof.backend import Backend, Certify, ExportedBounds, Unverified
from reinproof.output.panels import Panel
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import (
    NetworkQuery,
    RewardQuery,
    Spec,
)
from reinproof_verify.wording import counted

if TYPE_CHECKING:
    from reinproof.playback.values import Playback
    from reinproof.preflight.findings import LintLog
    from reinproof.workers import Workers
    from reinproof_spec.models import Model
    from reinproof_spec.policy import FittedPolicy
    from reinproof_spec.problem import Problem
    from reinproof_verify.claim import Claim, Evidence
    from reinproof_verify.reward.evidence import RewardEvidence


class Receps(Backend):
    defines_policy_in_float64 = True

    def certifier(self) -> Certify:
        from reinproof.receps.certification import certify_reward

        return certify_reward

    def require_enough_samples(self, spec: Spec, policy: FittedPolicy) -> None:
        from reinproof.receps.budgets import budget_at
        from reinproof.receps.prospects import require_enough_episodes

        _, query = _reward_query(spec)
        sensors = math.prod(policy.observation_shape)
        require_enough_episodes(query, budget_at(spec, query.radius, policy.decoder.choices, sensors))

    def lint(self, problem: Problem, workers: Workers, log: LintLog) -> None:
        from reinproof.receps.lint import lint_reward

        lint_reward(problem, _reward_query(problem.spec)[1], workers, log)

    def describe_counterexample(self, certificate: Unverified) -> list[str]:
        if (evidence := _read_evidence(certificate)) is None:
            return []
        attacked = evidence.violation_returns
        returns, how = (
            (evidence.returns, "with no attack") if attacked is None else (attacked, "under attack")
        )
        return [
            f"Counterexample: {counted(len(returns), 'episode')} {how} have a mean of {returns.mean():.4g}."
        ]

    def playback(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model], seed: int | None = None
    ) -> Playback | None:
        from reinproof.receps.playback import failing_sample, play_worst

        (spec, query), evidence = _reward_query(certificate.spec), _read_evidence(certificate)
        sample = evidence and failing_sample(
            query, evidence, certificate.contents.claim.verdict == "violated"
        )
        return play_worst(spec, models, sample, seed, workers) if sample else None

    def panels(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model]
    ) -> Iterator[Panel]:
        from reinproof.receps.panels import reward_panels
        from reinproof_verify.columns import Columns
        from reinproof_verify.reward.evidence import take_evidence

        if (bound := certificate.contents.claim.bound) is not None:
            evidence = take_evidence(Columns(certificate.contents.evidence))
            yield from reward_panels(*_reward_query(certificate.spec), evidence, bound)

    def comparison_panels(self, certificates: Mapping[int, Unverified]) -> list[Panel]:
        from reinproof.receps.panels import compared_curves

        read = {number: _read_evidence(certificate) for number, certificate in certificates.items()}
        curves = {n: it.curve for n, it in read.items() if it and it.curve and len(it.curve.radii) > 1}
        spec, _ = _reward_query(next(iter(certificates.values())).spec)
        return [compared_curves(spec, curves)] if len(curves) > 1 else []

    def compared_figure(self, claim: Claim) -> tuple[str, float | None]:
        return "bound", claim.bound

    def without_seed(self, spec: Spec | NetworkQuery) -> Spec:
        spec, query = _reward_query(spec)
        return replace(spec, query=replace(query, seed=0))

    def fall_is_sampling_noise(self, old: Unverified, new: Unverified, confidence: float) -> bool:
        from reinproof.receps.comparison import fell_significantly

        before, after = _read_evidence(old), _read_evidence(new)
        return bool(before and after and not fell_significantly(before.returns, after.returns, confidence))

    def exported_bounds(self, spec: Spec | NetworkQuery, evidence: Evidence) -> ExportedBounds:
        raise InputError("a reward certificate rests on sampling, and has no bounds to export")


def _reward_query(spec: Spec | NetworkQuery) -> tuple[Spec, RewardQuery]:
    spec = cast(Spec, spec)
    return spec, cast(RewardQuery, spec.query)


def _read_evidence(certificate: Unverified) -> RewardEvidence | None:
    from reinproof_verify.reward.evidence import read_evidence

    return read_evidence(certificate.contents.evidence)
