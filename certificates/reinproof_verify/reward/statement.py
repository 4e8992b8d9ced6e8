"""What a reward certificate says: its sentence and its assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from reinproof_spec.language.spec import (
    RewardQuery,
    Spec,
)
from reinproof_verify.assumptions import SEED, SIMULATOR
from reinproof_verify.wording import (
    attacks,
    counted,
    percent,
    requirement,
    rounded_down,
    shortfall,
)

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated


def sentence(spec: Spec, stated: Stated) -> str:
    query, claim = cast(RewardQuery, spec.query), stated.claim
    if query.event:
        quantity = f"the probability that the predicate {query.event.kind} holds"
    else:
        quantity = "the mean return" if query.discount == 1 else "the mean discounted return"
    quantity += f" over {counted(query.horizon, 'step')}"
    if claim.bound is None:
        text = f"No bound was proved on {quantity}"
    else:
        text = (
            f"With {percent(query.confidence)} confidence, {quantity} is at least {rounded_down(claim.bound)}"
        )
    return (
        f"{text} for the randomised policy against {attacks(spec, query.radius)}{shortfall(claim)} "
        f"(required: {requirement(query.at_least, claim)})."
    )


def assumptions(spec: Spec, facts: SimulatorFacts) -> tuple[str, ...]:
    low, high = cast(RewardQuery, spec.query).return_range
    attacker = (
        "The attacker may adapt to the past, and replaces intended actions before they are randomised."
        if spec.perturbation.target == "action"
        else "The attacker may adapt to the past, but does not see the current step's noise."
    )
    return (
        SIMULATOR,
        "The claim covers the spec's randomised policy, with fresh noise, and not the bare network.",
        "The policy computes as load_policy does: in float64, with a continuous action rounded to a grid.",
        attacker,
        f"No episode, attacked or not, returns less than {low!r} or, for a violation, more than {high!r}. "
        "Sampling cannot check this.",
        "The mean is over the start states reset(seed=s), for a uniform 32-bit s.",
        SEED,
        "Any dual point or attack was likewise chosen on other episodes.",
    )
