"""The rules of docs/format/falsification.md."""

from collections.abc import Sequence

import numpy as np

from reinproof_spec.language.spec import SafetyQuery, SampledStarts
from reinproof_spec.policy.actions import ContinuousDecoder
from reinproof_verify.answers import ReplayError, require_each
from reinproof_verify.binomial import lower_limit
from reinproof_verify.checks import require_figures, require_same_failure
from reinproof_verify.claim import Claim
from reinproof_verify.falsification.evidence import Counterexample
from reinproof_verify.falsification.replay import Replayed

_ROUNDING = 2.0**-14


def require_claim(claim: Claim, query: SafetyQuery, paths: Sequence[Counterexample]) -> None:
    """Counterexamples prove nothing safe, so no evidence gives a radius, a bound or `certified`."""
    broken = sum(path.radius <= query.radius for path in paths)
    confidence, violated = None, broken > 0
    if isinstance(sample := query.starts, SampledStarts):
        confidence = sample.confidence
        violated = 1 - float(lower_limit(broken, sample.count, 1 - confidence)) + 1e-9 < sample.at_least
    require_figures(
        claim,
        verdict="violated" if violated else "unknown",
        radius=None,
        bound=None,
        attack_radius=min((path.radius for path in paths), default=None),
        confidence=confidence,
    )


def require_counterexample(path: Counterexample, run: Replayed, decoder: ContinuousDecoder) -> None:
    def at(step: int) -> str:
        return f"seed {path.seed}, step {step}"

    steps, half_width = len(run.intended), decoder.high / 2 - decoder.low / 2
    scale = half_width if decoder.rescaled else np.minimum(half_width, 1)
    require_each(
        np.abs(path.actions[:steps] - run.intended) <= _ROUNDING * np.maximum(scale, np.abs(run.intended)),
        lambda i: f"{at(i)}: the policy takes {run.intended[i].tolist()}, not {path.actions[i].tolist()}",
        ReplayError,
    )
    require_same_failure(f"the counterexample from seed {path.seed}", at(steps), path, run, steps)
