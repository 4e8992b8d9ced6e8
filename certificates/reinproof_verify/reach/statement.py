"""What a `reach` certificate says: its sentence and its assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from reinproof_spec.language.spec import EQUATIONS_ID, UNBOUNDED, AllStarts, SafetyQuery, Spec
from reinproof_verify.assumptions import ARITHMETIC, WITNESS
from reinproof_verify.wording import attacks, counted, percent, requirement, rounded_up

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated

_FAILURES = ("reaches an unsafe state", "ends the episode early", "misses the goal")


def sentence(spec: Spec, stated: Stated) -> str:
    query, claim = cast(SafetyQuery, spec.query), stated.claim
    box = "that reset can give" if cast(AllStarts, query.starts).is_reset else "in the spec's box"
    scope = f"{_duration(query)} from every start {box}"
    if claim.radius is not None:
        limit = ", the most that the spec searches" if claim.radius == query.search_up_to else ""
        text = f"Safe {scope}, against {attacks(spec, claim.radius)}{limit}"
    elif claim.verdict == "violated":
        text = f"Not safe {scope}"
    else:
        text = f"Not proved safe {scope}"
        if claim.bound:
            text += f", only from {percent(claim.bound)} of them, against {attacks(spec, query.radius)}"
    if claim.attack_radius == 0:
        text += f"; the policy {_failure(stated)} with no attack"
    elif claim.attack_radius is not None:
        text += f"; an attack of {rounded_up(claim.attack_radius)} {_failure(stated)}"
    return f"{text} (required: {requirement(query.radius, claim)})."


def assumptions(spec: Spec, facts: SimulatorFacts) -> tuple[str, ...]:
    query = cast(SafetyQuery, spec.query)
    sentences = ["The claim is about the plant's equations, not about the system that they model."]
    if spec.environment.id != EQUATIONS_ID:
        sentences.append("The equations were tested against the simulator, and not proved equal to it.")
    sentences += [
        "The equations are stepped in exact arithmetic, or in floating point at their declared precision.",
        "Only the states at whole steps are covered, and no time limit of the simulator applies.",
        "The attacker changes only what the policy observes.",
    ]
    if query.horizon != UNBOUNDED:
        sentences.append(f"Nothing is claimed after step {query.horizon}.")
    if query.allows_termination:
        sentences.append("Nothing is claimed after an episode terminates.")
    if query.goal is not None:
        sentences.append("A run ends in the goal, or where it terminates within rounding of the goal's edge.")
    return (*sentences, ARITHMETIC, WITNESS)


def _duration(query: SafetyQuery) -> str:
    steps = counted(query.horizon, "step")
    if query.goal is not None:
        text = f"and in the goal within {steps}"
    else:
        text = "for ever" if query.horizon == UNBOUNDED else f"for {steps}"
    return text + (", or until the episode ends," if query.allows_termination else "")


def _failure(stated: Stated) -> str:
    """`show` prints certificates that nobody has verified, whose columns may hold anything."""
    codes = stated.evidence.get("attack.failure")
    is_known = codes is not None and codes.shape == (1,) and codes[0] in range(len(_FAILURES))
    return _FAILURES[int(codes[0])] if codes is not None and is_known else "breaks the requirement"
