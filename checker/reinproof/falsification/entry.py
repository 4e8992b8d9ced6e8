"""The `falsification` back end, as the commands see it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from reinproof.backend import Backend, Certify, Fall, Unverified
from reinproof.output.panels import Panel
from reinproof.output.wording import FAILURES
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import NetworkQuery, SafetyQuery, SampledStarts, Spec
from reinproof_verify.wording import attack_size

if TYPE_CHECKING:
    from reinproof.playback.values import Playback
    from reinproof.preflight.findings import LintLog
    from reinproof.workers import Workers
    from reinproof_spec.models import Model
    from reinproof_spec.problem import Problem
    from reinproof_verify.claim import Claim
    from reinproof_verify.falsification.evidence import Counterexample


class Falsification(Backend):
    def certifier(self) -> Certify:
        from reinproof.falsification.certification import falsify

        return falsify

    def lint(self, problem: Problem, workers: Workers, log: LintLog) -> None:
        from reinproof.falsification.lint import lint_falsification

        lint_falsification(problem, workers, log)

    def describe_counterexample(self, certificate: Unverified) -> list[str]:
        if not (paths := _read(certificate)):
            return []
        path = paths[0]
        size = attack_size(cast(Spec, certificate.spec), path.radius, up=True)
        cause = f"perturbations of at most {size}" if path.radius else "no attack"
        return [f"Counterexample: from seed {path.seed}, with {cause}, {_end(path)}."]

    def playback(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model], seed: int | None = None
    ) -> Playback | None:
        if not (paths := _read(certificate)):
            return None
        if (path := next((it for it in paths if seed in (None, it.seed)), None)) is None:
            raise InputError(
                f"it has no counterexample from seed {seed}; the smallest is from {paths[0].seed}"
            )
        others = tuple(it.seed for it in paths if it is not path)
        return workers.submit(_play, certificate.spec, models, path, others).result()

    def panels(
        self, certificate: Unverified, workers: Workers, models: Mapping[str, Model]
    ) -> Iterator[Panel]:
        from reinproof.falsification.panels import attacks_panel

        yield attacks_panel(cast(Spec, certificate.spec), _read(certificate))

    def compared_figure(self, claim: Claim) -> tuple[str, float | None]:
        """A sample is attacked only at the required radius, so only its verdict is compared."""
        if claim.confidence is not None:
            return "smallest attack", None
        return "smallest attack", math.inf if claim.attack_radius is None else claim.attack_radius

    def without_seed(self, spec: Spec | NetworkQuery) -> Spec:
        spec = cast(Spec, spec)
        query = cast(SafetyQuery, spec.query)
        if not isinstance(query.starts, SampledStarts):
            return spec
        return replace(spec, query=replace(query, starts=replace(query.starts, seed=0)))

    def fallen_seeds(self, old: Unverified, new: Unverified, tolerance: float) -> list[Fall]:
        before = {path.seed: path.radius for path in _read(old)}
        return [
            Fall(it.seed, "smallest attack", before.get(it.seed), it.radius, len(it.actions), _end(it))
            for it in _read(new)
            if it.radius < (1 - tolerance) * before.get(it.seed, math.inf)
        ]


def _read(certificate: Unverified) -> list[Counterexample]:
    from reinproof_verify.falsification.evidence import read_counterexamples

    return read_counterexamples(cast(Spec, certificate.spec), certificate.contents.evidence)


def _end(path: Counterexample) -> str:
    return f"the run reaches {FAILURES[path.failure]} at step {len(path.actions):,}"


def _play(spec: Spec, models: Mapping[str, Model], path: Counterexample, others: tuple[int, ...]) -> Playback:
    from reinproof.playback.scene import Scene, Script

    script = Script(
        seed=path.seed,
        actions=path.actions,
        show=lambda step, _: path.frames[step],
        radius=path.radius,
        failure=path.failure,
        other_seeds=others,
    )
    return Scene(spec, models).play(script)
