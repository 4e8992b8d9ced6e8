"""What a `reach` certificate says: its sentence and its assumptions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from reinproof_spec.language.spec import EQUATIONS_ID, UNBOUNDED, AllStarts, SafetyQuery, Spec
from reinproof_verify import conditions
from reinproof_verify.assumptions import ARITHMETIC, WITNESS
from reinproof_verify.expressions import describe_value, short_expression, short_list
from reinproof_verify.wording import against, attack_size, attacks, counted, percent

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated

# By `attack.failure`: the failure, and what an attack does that causes it.
_FAILURES = (
    ("Unsafe", "reaches an unsafe state"),
    ("The episode ends early", "ends the episode early"),
    ("The goal is missed", "makes it miss the goal"),
)


def sentence(spec: Spec, stated: Stated) -> str:
    query, claim = cast(SafetyQuery, spec.query), stated.claim
    sentences = [*_verdict(spec, stated)]
    if query.unsafe:
        sentences.append(f"Unsafe means {short_expression(query.unsafe)}.")
    if query.goal:
        sentences.append(f"The goal is {short_expression(query.goal)}.")
    if spec.environment.id == EQUATIONS_ID:
        sentences.append("The plant is the spec's equations.")
    else:
        sentences.append(conditions.simulator(spec, query.unsafe, query.goal))
    if claim.radius is not None or claim.bound:
        if spec.environment.id != EQUATIONS_ID:
            sentences.append("The proof is about its equations, which were tested against it.")
        if query.horizon != UNBOUNDED and not query.goal:
            sentences.append(conditions.later_steps(spec, stated))
        if query.allows_termination:
            sentences.append("An early end counts as safe.")
        sentences += conditions.policy_and_attacker(spec, stated)
    return conditions.line(sentences)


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


def _verdict(spec: Spec, stated: Stated) -> Iterator[str]:
    query, claim = cast(SafetyQuery, spec.query), stated.claim
    scope, (failure, effect) = f"{_safe(query)} from every start {_starts(spec)}", _failure(stated)
    required = f"(required: {attack_size(spec, query.radius, up=claim.verdict != 'certified')})"
    proved = broken = ""
    if claim.radius is not None:
        limit = ", the most that the spec searches" if claim.radius == query.search_up_to else ""
        proved = f"{scope} {against(spec, claim.radius)}{limit}"
    if claim.attack_radius is not None:
        broken = f"n attack of {attack_size(spec, claim.attack_radius, up=True)} {effect}"
    if claim.verdict == "certified":
        yield f"{proved[:1].upper()}{proved[1:]}{broken and f'; a{broken}'} {required}."
        return
    if claim.verdict == "violated":
        size = claim.attack_radius
        cause = f"under {attacks(spec, size, up=True)}" if size else "with no attack"
        yield f"{failure} from a start {_starts(spec)}, {cause} {required}."
    else:
        asked = against(spec, query.radius, up=True)
        yield f"Unknown whether the policy is {scope} {asked}: {conditions.why_unknown(claim)}."
        if claim.bound is not None:
            yield f"That is proved for {percent(claim.bound)} of the starts."
        yield broken and f"A{broken}."
    yield proved and f"It is only proved {proved}."


def _safe(query: SafetyQuery) -> str:
    steps = counted(query.horizon, "step")
    if query.goal:
        return f"sure to reach the goal{' safely' * bool(query.unsafe)} within {steps}"
    if query.horizon == UNBOUNDED:
        return "safe for as long as the episode lasts" if query.allows_termination else "safe for ever"
    return (
        f"safe until the episode ends, for at most {steps},"
        if query.allows_termination
        else f"safe for {steps}"
    )


def _starts(spec: Spec) -> str:
    starts, dynamics = cast(AllStarts, cast(SafetyQuery, spec.query).starts), spec.environment.dynamics
    if dynamics is None or (starts.is_reset and spec.environment.id != EQUATIONS_ID):
        return "that reset can give"
    ranges = [
        f"{name} = {describe_value(low)}"
        if low == high
        else f"{name} in [{describe_value(low)}, {describe_value(high)}]"
        for name, low, high in zip(dynamics.names, starts.box.low, starts.box.high, strict=True)
    ]
    return f"({short_list(ranges, ', ', 'range')})"


def _failure(stated: Stated) -> tuple[str, str]:
    """`show` prints certificates that nobody has verified, whose columns may hold anything."""
    codes = stated.evidence.get("attack.failure")
    if codes is not None and codes.shape == (1,) and codes[0] in range(len(_FAILURES)):
        return _FAILURES[int(codes[0])]
    return "Not safe", "breaks the requirement"
