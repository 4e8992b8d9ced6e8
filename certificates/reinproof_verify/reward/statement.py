"""What a reward certificate says: its sentence and its assumptions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from reinproof_spec.language.dispatch import is_smoothed
from reinproof_spec.language.spec import Action, Event, GaussianNoise, RandomAction, RewardQuery, Spec
from reinproof_verify import conditions
from reinproof_verify.assumptions import SEED, SIMULATOR
from reinproof_verify.expressions import (
    describe_expression,
    describe_operand,
    describe_value,
    short_expression,
)
from reinproof_verify.requirements import is_built_in, only_some_steps
from reinproof_verify.wording import against, counted, percent, requirement, rounded_down, rounded_up

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated

_LONGEST_INLINE_EVENT = 50
_KNOWN_FLOOR = "The simulator's rewards allow no return below the spec's range."
_UNATTACKED = "Nothing is claimed under any attack or sensor error."
_TRIVIAL = "They allow none below the requirement either."


def sentence(spec: Spec, stated: Stated) -> str:
    query, claim = cast(RewardQuery, spec.query), stated.claim
    quantity, sure = _quantity(spec, query), f"{percent(query.confidence)} confidence"
    scope = "for the randomised policy " * _is_randomised(spec) + against(spec, query.radius)
    required = requirement(query.at_least, claim)
    bound = "" if claim.bound is None else f"at least {rounded_down(claim.bound)}"
    if claim.verdict == "certified":
        main = [f"With {sure}, {quantity} is {bound} (required: {required}) {scope}."]
    elif claim.verdict == "violated":
        main = [
            f"Short of the required {required}{_shortfall(stated)}.",
            f"With {sure}, {quantity} can be less than required {scope}.",
        ]
    else:
        main = [
            f"Unknown whether {quantity} is at least {required} {scope}: {conditions.why_unknown(claim)}.",
            bound and f"With {sure}, it is {bound}.",
        ]
    return conditions.line([*main, *_caveats(spec, query, stated)])


def assumptions(spec: Spec, facts: SimulatorFacts) -> tuple[str, ...]:
    query = cast(RewardQuery, spec.query)
    low, high = query.return_range
    limits = [
        f"No episode, attacked or not, returns less than {low!r} or, for a violation, more than {high!r}. "
        "Sampling cannot check this."
    ]
    # `Episodes` refuses a range that starts above a known floor.
    floor = None if query.event else facts.return_floor(query.horizon, query.discount)
    if spec.format_version > 1 and floor is not None:
        trivial = [_TRIVIAL] * (query.at_least <= floor)
        limits = [_KNOWN_FLOOR, *trivial, f"For a violation, no episode returns more than {high!r}."]
    attacker = (
        "The attacker may adapt to the past, and replaces intended actions before they are randomised."
        if spec.perturbation.target == "action"
        else "The attacker may adapt to the past, but does not see the current step's noise."
    )
    noisy = "The claim covers the spec's randomised policy, with fresh noise, and not the bare network."
    is_attacked = is_smoothed(spec.perturbation, spec.policy)
    return (
        SIMULATOR,
        *[noisy] * _is_randomised(spec),
        "The policy computes as load_policy does: in float64, with a continuous action rounded to a grid.",
        *([attacker, *conditions.units(spec, facts)] if is_attacked else [_UNATTACKED]),
        *limits,
        "The mean is over the start states reset(seed=s), for a uniform 32-bit s.",
        SEED,
        "Any dual point or attack was likewise chosen on other episodes.",
    )


def _is_randomised(spec: Spec) -> bool:
    return any(isinstance(stage, GaussianNoise | RandomAction) for stage in spec.policy)


def _quantity(spec: Spec, query: RewardQuery) -> str:
    steps = counted(query.horizon, "step")
    if query.event:
        return f"the probability that {_outcome(spec, query.event)} within {steps}"
    discount = f", discounted by {describe_value(query.discount)}," * (query.discount != 1)
    return f"the mean return over {steps}{discount}"


def _outcome(spec: Spec, event: Event) -> str:
    is_avoided = event.kind == "never"
    if is_built_in(spec, event.predicate, "terminated"):
        return "the episode does not terminate" if is_avoided else "the episode terminates"
    name = describe_operand(event.predicate) if _is_short(event) else "the event"
    return f"{name} {'is never true' if is_avoided else 'comes true'}"


def _is_short(event: Event) -> bool:
    return len(describe_expression(event.predicate)) <= _LONGEST_INLINE_EVENT


def _about_event(spec: Spec, event: Event, stated: Stated, claims_bound: bool) -> Iterator[str]:
    if not _is_short(event):
        yield f"The event is {short_expression(event.predicate)}."
    if event.kind == "never" and claims_bound:
        window = only_some_steps(spec, event.predicate)
        yield window and f"{window.capitalize()}."
        if not is_built_in(spec, event.predicate, "terminated"):
            yield "An episode that ends early without it counts as a success."
            yield conditions.early_trials(spec, stated)


def _weighted_steps(query: RewardQuery) -> str:
    """Empty unless the discount leaves the end of the horizon with almost no weight."""
    steps = math.ceil(math.log(0.01, query.discount)) if 0 < query.discount < 1 else 1
    if query.discount == 1 or steps >= query.horizon:
        return ""
    return f"The steps after step {steps:,} carry at most 1% of the weight."


def _shortfall(stated: Stated) -> str:
    attacked = "violation.returns" in stated.evidence
    returns = stated.evidence.get("violation.returns" if attacked else "returns")
    if returns is None or not returns.size:
        return ""
    mean = rounded_up(float((returns / returns.size).sum()))
    return f": {counted(returns.size, 'episode')} {'under' if attacked else 'with no'} attack average {mean}"


def _caveats(spec: Spec, query: RewardQuery, stated: Stated) -> Iterator[str]:
    claim, (low, high) = stated.claim, map(describe_value, query.return_range)
    claims_bound = claim.bound is not None and claim.verdict != "violated"
    if query.event:
        yield from _about_event(spec, query.event, stated, claims_bound)
    elif claim.verdict == "violated":
        yield f"This assumes that no episode returns more than {high}."
    elif claims_bound and _KNOWN_FLOOR not in stated.assumptions:
        even = ", even under attack," * is_smoothed(spec.perturbation, spec.policy)
        yield f"This rests on an assumed floor: that no episode{even} returns below {low}."
    yield _weighted_steps(query)
    if query.at_least <= query.return_range[0] or _TRIVIAL in stated.assumptions:
        yield "Any policy meets that requirement."
    yield conditions.simulator(spec, query.event.predicate if query.event else None)
    # A randomised policy needs load_policy anyway, and a discrete one differs only at near-ties.
    if not _is_randomised(spec) and not cast(Action, spec.policy[-1]).is_discrete:
        yield "Actions are rounded to a fine grid, as load_policy does and the bare network does not."
    if claims_bound:
        yield _UNATTACKED * (_UNATTACKED in stated.assumptions)
        yield conditions.later_steps(spec, stated)
        yield from conditions.policy_and_attacker(spec, stated)
        yield conditions.unpicked_seed(stated)
