"""What a `reach` certificate says: its sentence and its assumptions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import le
from typing import TYPE_CHECKING, cast

from reinproof_spec.language.dynamics.predicates import dynamics_of
from reinproof_spec.language.spec import EQUATIONS_ID, UNBOUNDED, AllStarts, SafetyQuery, Spec
from reinproof_verify import conditions
from reinproof_verify.assumptions import ARITHMETIC, WITNESS
from reinproof_verify.bracket import bracket_sentences, cause_of_failure
from reinproof_verify.expressions import describe_value, short_list
from reinproof_verify.requirements import FAILURES, definitions, promise
from reinproof_verify.wording import percent

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated

_ROUNDED_WITNESS = (
    "A counterexample shows what the policy does in float64, with its actions rounded to a fine grid."
)


def sentence(spec: Spec, stated: Stated) -> str:
    query, claim = cast(SafetyQuery, spec.query), stated.claim
    sentences = [*_verdict(spec, stated), *definitions(spec), *_plant(spec, stated)]
    if claim.radius is not None or claim.bound:
        if query.horizon != UNBOUNDED and not query.goal:
            sentences.append(conditions.later_steps(spec, stated))
        if query.allows_termination:
            sentences += ["An early end counts as safe.", conditions.early_trials(spec, stated)]
        if query.goal:
            sentences.append("Steps after the goal are not covered.")
        sentences.append(_other_starts(spec))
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
    is_discrete = dynamics_of(spec.environment).action_count
    return (*sentences, ARITHMETIC, WITNESS if is_discrete else _ROUNDED_WITNESS)


def _verdict(spec: Spec, stated: Stated) -> Iterator[str]:
    query, claim = cast(SafetyQuery, spec.query), stated.claim
    failure, effect = _failure(spec, stated)
    share = "" if claim.bound is None else percent(claim.bound)
    return bracket_sentences(
        spec,
        claim,
        scope=f"{promise(query, query.allows_termination)} from {_starts(spec)}",
        failure=f"{failure}, {cause_of_failure(spec, claim)}",
        effect=effect,
        partly_proved=share and f"That is proved for {share} of the starts, by volume.",
    )


def _plant(spec: Spec, stated: Stated) -> Iterator[str]:
    query, claim = cast(SafetyQuery, spec.query), stated.claim
    is_proved, ranges = claim.radius is not None or claim.bound, dynamics_of(spec.environment).disturbances
    if spec.environment.id == EQUATIONS_ID:
        yield "The plant is the spec's own equations, which no simulator has tested."
    else:
        yield conditions.simulator(spec, query.unsafe, query.goal)
        if is_proved:
            yield "The proof is about its equations, which were tested against it."
        if ranges and claim.attack_radius is not None:
            yield "The failing run is on its equations, not on the simulator itself."
    if ranges:
        listed = short_list(list(map(_range, ranges.low, ranges.high)), ", ", "range")
        yield f"At each step the disturbances may take any values {listed}."


def _starts(spec: Spec) -> str:
    starts = cast(AllStarts, cast(SafetyQuery, spec.query).starts)
    which = "the one start" if starts.box.low == starts.box.high else "every start"
    which += " that reset can give" * starts.is_reset
    return f"{which} {_coordinates(spec, starts.box.low, starts.box.high)}"


def _other_starts(spec: Spec) -> str:
    box = cast(AllStarts, cast(SafetyQuery, spec.query).starts).box
    dynamics = dynamics_of(spec.environment)
    if not (all(map(le, box.low, dynamics.starts.low)) and all(map(le, dynamics.starts.high, box.high))):
        return "A reset can give other starts, which are not covered."
    is_known = dynamics.is_shipped or spec.environment.id == EQUATIONS_ID
    return "" if is_known else "Only a sample of resets was found to lie in that box, and a rare one may not."


def _coordinates(spec: Spec, low: Iterable[float], high: Iterable[float]) -> str:
    coordinates = zip(dynamics_of(spec.environment).names, low, high, strict=True)
    return f"({short_list([f'{name} {_range(*ends)}' for name, *ends in coordinates], ', ', 'value')})"


def _range(low: float, high: float) -> str:
    return f"= {describe_value(low)}" if low == high else f"in {describe_value((low, high))}"


def _failure(spec: Spec, stated: Stated) -> tuple[str, str]:
    """The failure with its step and its start, and its effect. `show` prints unverified evidence too."""
    codes, start, frames = (stated.evidence.get(f"attack.{name}") for name in ("failure", "start", "frame"))
    shapes = (1,), (1, len(dynamics_of(spec.environment).names)), 2
    if codes is None or start is None or frames is None or (codes.shape, start.shape, frames.ndim) != shapes:
        return "Not safe", "breaks the requirement"
    failure, effect = FAILURES[int(codes[0]) if codes[0] in range(len(FAILURES)) else 0]
    point = [float(f"{value:.6g}") for value in start[0].tolist()]
    about = "about " * (point != start[0].tolist())
    return f"{failure} at step {len(frames):,} from {about}{_coordinates(spec, point, point)}", effect
