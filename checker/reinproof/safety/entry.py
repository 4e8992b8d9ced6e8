"""The part of a back end's entry that depends only on its evidence being a tree for each start."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from reinproof.backend import Backend, Fall, Unverified
from reinproof.output.panels import Panel
from reinproof.output.wording import FAILURES, listed
from reinproof_spec.language.spec import (
    NetworkQuery,
    SafetyQuery,
    SampledStarts,
    Spec,
)
from reinproof_verify.wording import attack_size

if TYPE_CHECKING:
    from reinproof.playback.values import Playback
    from reinproof.preflight.findings import LintLog
    from reinproof.workers import Workers
    from reinproof_spec.models import Model
    from reinproof_spec.policy import FittedPolicy
    from reinproof_spec.problem import Problem
    from reinproof_verify.safety.evidence import Counterexample, StartEvidence


def safety_query(spec: Spec | NetworkQuery) -> tuple[Spec, SafetyQuery]:
    """A spec that was dispatched to a tree back end, with its type narrowed."""
    spec = cast(Spec, spec)
    return spec, cast(SafetyQuery, spec.query)


class TreeBackend(Backend):
    counterexample_caveat = ""
    """What a reader must know about a counterexample that takes at least one step."""

    @abstractmethod
    def lint_policy(self, spec: Spec, policy: FittedPolicy, log: LintLog) -> None:
        """Log whether this back end can bound the policy."""

    def policy_runs_a_state(self, spec: Spec) -> float:
        """How many runs of the policy one state of the tree costs, beside its bounds."""
        return 0

    def lint(self, problem: Problem, workers: Workers, log: LintLog) -> None:
        from reinproof.safety.lint import lint_safety

        lint_safety(
            problem, workers, log, self.lint_policy, self.policy_runs_a_state(cast(Spec, problem.spec))
        )

    def describe_counterexample(self, certificate: Unverified) -> list[str]:
        smallest = next(iter(_counterexamples(_read_starts(certificate)).items()), None)
        if smallest is None:
            return []
        seed, attack = smallest
        if not attack.actions:
            return [f"Counterexample: the start state of seed {seed} is unsafe."]
        size = attack_size(cast(Spec, certificate.spec), attack.radius, up=True)
        cause = f"perturbations of at most {size}" if attack.radius else "no attack"
        path = f"actions {listed(attack.actions)} reach {FAILURES[attack.failure]}"
        return [
            f"Counterexample: from seed {seed}, with {cause}, {path}. {self.counterexample_caveat}".strip()
        ]

    def playback(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model], seed: int | None = None
    ) -> Playback | None:
        from reinproof.safety.playback import choose_seed, play_path

        if not (broken := _counterexamples(_read_starts(certificate))):
            return None
        seed = choose_seed(list(broken), seed)
        others = tuple(other for other in broken if other != seed)
        spec, caveat = cast(Spec, certificate.spec), self.counterexample_caveat
        return workers.submit(play_path, spec, models, seed, broken[seed], caveat, others).result()

    def panels(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model]
    ) -> Iterator[Panel]:
        from reinproof.safety.panels import safety_panels

        yield from safety_panels(*safety_query(certificate.spec), _read_starts(certificate))

    def without_seed(self, spec: Spec | NetworkQuery) -> Spec:
        spec, query = safety_query(spec)
        starts = replace(query.starts, seed=0) if isinstance(query.starts, SampledStarts) else query.starts
        smoothing = query.smoothing and replace(query.smoothing, seed=0)
        return replace(spec, query=replace(query, starts=starts, smoothing=smoothing))

    def fall_is_sampling_noise(self, old: Unverified, new: Unverified, confidence: float) -> bool:
        from scipy.stats import fisher_exact

        _, query = safety_query(new.spec)
        if not isinstance(query.starts, SampledStarts):
            return False
        proved = [sum(start.is_proved(query.radius) for start in _read_starts(run)) for run in (old, new)]
        table = [[count, query.starts.count - count] for count in proved]
        return bool(fisher_exact(table, alternative="greater").pvalue > 1 - confidence)

    def fallen_seeds(self, old: Unverified, new: Unverified, tolerance: float) -> list[Fall]:
        from reinproof.safety.falls import fallen_starts

        return fallen_starts(*safety_query(new.spec), _read_starts(old), _read_starts(new), tolerance)


def _read_starts(certificate: Unverified) -> list[StartEvidence]:
    from reinproof_verify.safety.evidence import read_starts

    return read_starts(cast(Spec, certificate.spec), certificate.contents.evidence)


def _counterexamples(starts: list[StartEvidence]) -> dict[int, Counterexample]:
    """By seed, the smallest attack first."""
    broken = [(start.seed, start.counterexample) for start in starts if start.counterexample]
    return dict(sorted(broken, key=lambda pair: pair[1].radius))
