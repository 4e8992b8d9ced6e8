"""What a safety certificate says: its sentence and its assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from reinproof_spec.language.spec import (
    SafetyQuery,
    SampledStarts,
    Spec,
)
from reinproof_verify.assumptions import ARITHMETIC, SEED, SIMULATOR, WITNESS
from reinproof_verify.wording import (
    attack_size,
    attacks,
    counted,
    percent,
    requirement,
    rounded_down,
    shortfall,
)

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Claim, Stated

_MOST_SEEDS_LISTED = 5


def sentence(spec: Spec, stated: Stated, *, if_safe: str = "", if_broken: str = "") -> str:
    """`if_safe` qualifies a proved radius, and `if_broken` an attack."""
    query, claim = cast(SafetyQuery, spec.query), stated.claim
    if isinstance(query.starts, SampledStarts):
        return _safe_share(spec, query, query.starts, claim)
    scope = f"for {counted(query.horizon, 'step')} from {_seeds(cast(tuple[int, ...], query.starts))}"
    if claim.radius is None and claim.attack_radius == 0:
        text = f"Not safe {scope}"
    elif claim.radius is None:
        text = f"Not proved safe {scope}, even with no attack"
    else:
        limit = ", the most that the spec searches" if claim.radius == query.search_up_to else ""
        text = f"Safe {scope} against {attacks(spec, claim.radius)}{limit}{if_safe}"
    if claim.attack_radius == 0:
        text += f"; the policy reaches an unsafe state with no attack{if_broken}"
    elif claim.attack_radius is not None:
        size = attack_size(spec, claim.attack_radius, up=True)
        text += f"; an attack of {size} reaches an unsafe state{if_broken}"
    return f"{text} (required: {attack_size(spec, query.radius, up=claim.verdict != 'certified')})."


def assumptions(spec: Spec, facts: SimulatorFacts, *about_the_policy: str) -> tuple[str, ...]:
    query = cast(SafetyQuery, spec.query)
    sentences = [
        "The attacker changes only what the policy observes, and each frame once.",
        f"Nothing is claimed after step {query.horizon}, or after an episode terminates.",
    ]
    if isinstance(query.starts, SampledStarts):
        sentences += ["The share is of the start states reset(seed=s), for a uniform 32-bit s.", SEED]
    else:
        sentences.append("Only the start states of the listed seeds are covered.")
    # A trial can show that steps are random, but not that they never are.
    when = "Since the simulator's steps are random" if facts.step_is_random else "If any step is random"
    sentences.append(f"{when}, each start is covered only for its own seed's stream.")
    if facts.snapshots_rest_on_author:
        sentences.append("The simulator's attributes are its whole state, as its author declares.")
    return (SIMULATOR, *sentences, *about_the_policy, ARITHMETIC, WITNESS)


def _safe_share(spec: Spec, query: SafetyQuery, starts: SampledStarts, claim: Claim) -> str:
    return (
        f"With {percent(starts.confidence)} confidence, at least {rounded_down(claim.bound or 0)} of all "
        f"start states are safe for {counted(query.horizon, 'step')} against {attacks(spec, query.radius)}"
        f"{shortfall(claim)} (required: {requirement(starts.at_least, claim)})."
    )


def _seeds(seeds: tuple[int, ...]) -> str:
    if len(seeds) > _MOST_SEEDS_LISTED:
        return counted(len(seeds), "seed")
    return f"seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))}"
