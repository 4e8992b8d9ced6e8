"""What a median-smoothing certificate says: its sentence and its assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from reinproof_spec.language.spec import (
    SafetyQuery,
    Smoothing,
    Spec,
)
from reinproof_verify.assumptions import SEED
from reinproof_verify.safety import statement as safety
from reinproof_verify.wording import (
    percent,
    percent_left,
    rounded_up,
)

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated


def terms_of(spec: Spec) -> Smoothing:
    return cast(Smoothing, cast(SafetyQuery, spec.query).smoothing)


def sentence(spec: Spec, stated: Stated) -> str:
    claim = stated.claim
    risk, caveat = rounded_up(terms_of(spec).risk), ""
    if claim.confidence is not None:
        share = percent_left(terms_of(spec).risk)
        caveat = f"with {percent(claim.confidence)} confidence, at least {share} of runs are "
    return safety.sentence(
        spec, stated, if_safe=caveat, if_broken=f", more often than the risk of {risk} allows"
    )


def assumptions(spec: Spec, facts: SimulatorFacts) -> tuple[str, ...]:
    return safety.assumptions(
        spec,
        facts,
        "The claim covers the randomised policy, with fresh noise that the attacker cannot foresee.",
        f"Each run may be unsafe with a probability of up to {terms_of(spec).risk!r}.",
        "The stages before the median are sampled, not bounded. They run as in onnxruntime, "
        "and the noise and the arithmetic before it count as exact.",
        SEED,
    )
