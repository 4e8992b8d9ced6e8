"""Claims in plain words. Figures are rounded so that the words never promise more than the claim."""

from __future__ import annotations

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import TYPE_CHECKING

from reinproof_spec.language.spec import NetworkQuery, RewardQuery, SafetyQuery, SampledStarts, Spec

if TYPE_CHECKING:
    from reinproof_verify.claim import Claim

_DIGITS = 4
_MOST_SEEDS_LISTED = 5
_TIME_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"))
_NETWORK_SENTENCES = {
    "certified": "No input satisfies the query (unsat).",
    "violated": "An input satisfies the query (sat), and the certificate holds it.",
    "unknown": "The query was neither proved unsat nor shown sat.",
}


def rounded_down(value: float, digits: int = _DIGITS) -> str:
    return _rounded(_decimal(value), digits, ROUND_FLOOR)


def rounded_up(value: float, digits: int = _DIGITS) -> str:
    return _rounded(_decimal(value), digits, ROUND_CEILING)


def percent(share: float) -> str:
    """Rounded down, so that 0.99999 is never 100%."""
    return _rounded(_decimal(share) * 100, 6, ROUND_FLOOR) + "%"


def summarize(spec: Spec | NetworkQuery, claim: Claim) -> str:
    """The claim in one sentence, with the requirement that it is held to."""
    if isinstance(spec, NetworkQuery):
        return _NETWORK_SENTENCES[claim.verdict]
    if isinstance(spec.query, RewardQuery):
        return _reward(spec, spec.query, claim)
    if isinstance(spec.query.starts, SampledStarts):
        return _safe_share(spec, spec.query, spec.query.starts, claim)
    return _safe_radius(spec, spec.query, spec.query.starts, claim)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    size, unit = next(((size, unit) for size, unit in _TIME_UNITS if seconds >= 2 * size), (1, "second"))
    return f"about {counted(round(seconds / size), unit)}"


def _safe_radius(spec: Spec, query: SafetyQuery, seeds: tuple[int, ...], claim: Claim) -> str:
    scope = f"for {counted(query.horizon, 'step')} from {_seeds(seeds)}"
    if claim.radius is None and claim.attack_radius == 0:
        sentence = f"Not safe {scope}"
    elif claim.radius is None:
        sentence = f"Not proved safe {scope}, even with no attack"
    else:
        sentence = f"Safe {scope} against {_attacks(spec, claim.radius)}"
        if claim.radius == query.search_up_to:
            sentence += ", the most that the spec searches"
        if query.smoothing and claim.confidence is not None:
            risk = rounded_up(query.smoothing.risk)
            sentence += f", but for a risk of {risk}, with {percent(claim.confidence)} confidence"
    if claim.attack_radius == 0:
        sentence += "; the policy reaches an unsafe state with no attack"
    elif claim.attack_radius is not None:
        sentence += f"; an attack of {rounded_up(claim.attack_radius)} reaches an unsafe state"
    if query.smoothing and claim.attack_radius is not None:
        sentence += " more often than the risk allows"
    return f"{sentence} (required: {_requirement(query.radius, claim)})."


def _safe_share(spec: Spec, query: SafetyQuery, starts: SampledStarts, claim: Claim) -> str:
    return (
        f"With {percent(starts.confidence)} confidence, at least {rounded_down(claim.bound or 0)} of all "
        f"start states are safe for {counted(query.horizon, 'step')} against {_attacks(spec, query.radius)}"
        f"{_refutation(claim)} (required: {_requirement(starts.at_least, claim)})."
    )


def _reward(spec: Spec, query: RewardQuery, claim: Claim) -> str:
    if query.event:
        quantity = f"the probability that the predicate {query.event.kind} holds"
    else:
        quantity = "the mean return" if query.discount == 1 else "the mean discounted return"
    quantity += f" over {counted(query.horizon, 'step')}"
    if claim.bound is None:
        sentence = f"No bound was proved on {quantity}"
    else:
        sentence = (
            f"With {percent(query.confidence)} confidence, {quantity} is at least {rounded_down(claim.bound)}"
        )
    return (
        f"{sentence} for the randomised policy against {_attacks(spec, query.radius)}{_refutation(claim)} "
        f"(required: {_requirement(query.at_least, claim)})."
    )


def _attacks(spec: Spec, radius: float) -> str:
    perturbation = spec.perturbation
    if perturbation.target == "action":
        return f"changes to {counted(int(radius), 'action')} per episode"
    kind = f"clipped {perturbation.norm}" if perturbation.clipped else perturbation.norm
    return f"{kind} attacks up to {rounded_down(radius)} {perturbation.scope.replace('-', ' ')}"


def _refutation(claim: Claim) -> str:
    return "; real runs fall short of the requirement" if claim.verdict == "violated" else ""


def _requirement(value: float, claim: Claim) -> str:
    """Rounded with the figure if it is met and away from it if not, so they compare as the verdict says."""
    return rounded_down(value) if claim.verdict == "certified" else rounded_up(value)


def _seeds(seeds: tuple[int, ...]) -> str:
    if len(seeds) > _MOST_SEEDS_LISTED:
        return counted(len(seeds), "seed")
    return f"seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))}"


def _decimal(value: float) -> Decimal:
    """The shortest decimal that reads back as `value`, so that 0.3 is not rounded down to 0.2999."""
    return Decimal(repr(float(value) + 0.0))


def _rounded(value: Decimal, digits: int, rounding: str) -> str:
    whole_digits = min(value.adjusted() + 1, 9)
    short = Context(prec=max(digits, whole_digits), rounding=rounding).normalize(value)
    return f"{short:f}" if -7 < short.adjusted() < 9 else f"{short:e}"
