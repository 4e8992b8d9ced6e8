"""What a `falsification` certificate says: its sentence and its assumptions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_verify import conditions
from reinproof_verify.assumptions import SEED, SIMULATOR
from reinproof_verify.requirements import FAILURES, promise
from reinproof_verify.safety.statement import listed_seeds, meaning
from reinproof_verify.wording import OF_STARTS, against, attack_size, attacks, counted, percent, requirement

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Stated
    from reinproof_verify.falsification.evidence import Counterexample


def sentence(spec: Spec, stated: Stated) -> str:
    query, claim, paths = cast(SafetyQuery, spec.query), stated.claim, _read(spec, stated)
    asked = against(spec, query.radius, up=True)
    safe, failure = promise(query, query.allows_termination), _failure(spec, paths[0]) if paths else ""
    if isinstance(sample := query.starts, SampledStarts):
        question = f"{requirement(sample.at_least, claim)} {OF_STARTS} are {safe} {asked}"
        sure = percent(sample.confidence)
        verdict = f"Too many starts fail: with {sure} confidence, less than the required {question}."
        broken = f"Attacks break {len(paths):,} of the {counted(sample.count, 'sampled start')}."
        found = [broken, f"{failure}."] * bool(paths)
    else:
        question = f"the policy is {safe} from {listed_seeds(query)} {asked}"
        verdict = f"{failure} (required: {attack_size(spec, query.radius, up=True)})."
        found = [f"The smallest attack found: {failure[:1].lower()}{failure[1:]}."] * bool(
            paths and claim.verdict != "violated"
        )
    if claim.verdict == "violated":
        return conditions.line([verdict, *found, *meaning(spec), conditions.unpicked_seed(stated)])
    return conditions.line([*_unknown(spec, stated, question, found), *meaning(spec)])


def assumptions(spec: Spec, facts: SimulatorFacts) -> tuple[str, ...]:
    sampled = "The share is of the start states reset(seed=s), for a uniform 32-bit s.", SEED
    return (
        SIMULATOR,
        "Nothing is proved safe: a search that finds no attack does not show that there is none.",
        "The attacker changes only what the policy observes, and each frame once.",
        *sampled * isinstance(cast(SafetyQuery, spec.query).starts, SampledStarts),
        *conditions.units(spec, facts),
        "A counterexample's actions are the float32 policy's, to within 2^-14 of their scale.",
    )


def _unknown(spec: Spec, stated: Stated, question: str, found: list[str]) -> Iterator[str]:
    query = cast(SafetyQuery, spec.query)
    yield f"Unknown whether {question}: continuous actions cannot be proved safe by running a simulator."
    searched = against(spec, query.search_up_to or query.radius)
    yield from found or [f"No failure was found {searched}, which does not show that there is none."]
    yield "The search was stopped early." * (stated.claim.cause == "timeout")
    yield (
        "For a proof, ask about (all-starts), with declare-dynamics unless the simulator is classic control; "
        "or bound the probability of failing with certify-reward."
    )


def _failure(spec: Spec, path: Counterexample) -> str:
    cause = f"under {attacks(spec, path.radius, up=True)}" if path.radius else "with no attack"
    return f"{FAILURES[path.failure][0]} at step {len(path.actions):,} from seed {path.seed}, {cause}"


def _read(spec: Spec, stated: Stated) -> list[Counterexample]:
    """An empty list if the evidence is malformed, which `verify` reports."""
    from reinproof_verify.falsification.evidence import read_counterexamples

    try:
        return read_counterexamples(spec, stated.evidence)
    except InputError:
        return []
