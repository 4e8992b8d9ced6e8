"""What a safety certificate says: its sentence and its assumptions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import SafetyQuery, SampledStarts, Spec
from reinproof_verify import conditions
from reinproof_verify.assumptions import ARITHMETIC, SEED, SIMULATOR, WITNESS
from reinproof_verify.bracket import bracket_sentences, cause_of_failure
from reinproof_verify.requirements import FAILURES, definitions, promise
from reinproof_verify.wording import (
    OF_STARTS,
    against,
    counted,
    percent,
    requirement,
    rounded_down,
)

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts
    from reinproof_verify.claim import Claim, Stated
    from reinproof_verify.safety.evidence import Counterexample, StartEvidence

_MOST_SEEDS_LISTED = 5
_RANDOM = "Since the simulator's steps are random"
_WHOLE_STATE = "The simulator's attributes are its whole state, as its author declares."


def sentence(spec: Spec, stated: Stated, *, if_safe: str = "", if_broken: str = "") -> str:
    """`if_safe` comes before a proved radius, and `if_broken` after an attack."""
    query, claim, starts = cast(SafetyQuery, spec.query), stated.claim, _read_starts(spec, stated)
    ends = sorted({depth for start in starts if start.tree for depth in start.tree.leaf_depths()})
    ends_early = bool(ends) and ends[0] < query.horizon and not query.goal
    safe = promise(query, ends_early)
    if isinstance(query.starts, SampledStarts):
        main = _of_share(spec, query.starts, claim, starts, safe)
    else:
        main = _of_seeds(spec, claim, starts, safe, if_safe, if_broken)
    claims_safety = claim.verdict == "certified" or bool(ends)
    caveats = [_early_ends(query, ends), *_caveats(spec, stated, starts)] if claims_safety else []
    return conditions.line([*main, *meaning(spec), *caveats])


def meaning(spec: Spec) -> Iterator[str]:
    """What "unsafe" and "the goal" are, and in which simulator."""
    query = cast(SafetyQuery, spec.query)
    yield from definitions(spec)
    yield conditions.simulator(spec, query.unsafe, query.goal)


def assumptions(spec: Spec, facts: SimulatorFacts, *about_the_policy: str) -> tuple[str, ...]:
    query = cast(SafetyQuery, spec.query)
    sentences = [
        "The attacker changes only what the policy observes, and each frame once.",
        f"Nothing is claimed after step {query.horizon}, or after an episode terminates.",
    ]
    if query.goal:
        sentences.append("Nothing is claimed after a run reaches the goal.")
    if isinstance(query.starts, SampledStarts):
        sentences += ["The share is of the start states reset(seed=s), for a uniform 32-bit s.", SEED]
    else:
        sentences.append("Only the start states of the listed seeds are covered.")
    # A trial can show that steps are random, but not that they never are.
    when = _RANDOM if facts.step_is_random else "If any step is random"
    sentences.append(f"{when}, each start is covered only for its own seed's stream.")
    if facts.snapshots_rest_on_author:
        sentences.append(_WHOLE_STATE)
    return (SIMULATOR, *sentences, *conditions.units(spec, facts), *about_the_policy, ARITHMETIC, WITNESS)


def _of_seeds(
    spec: Spec, claim: Claim, starts: Sequence[StartEvidence], safe: str, if_safe: str, if_broken: str
) -> Iterator[str]:
    query, (_, path) = cast(SafetyQuery, spec.query), _smallest_counterexample(starts)
    return bracket_sentences(
        spec,
        claim,
        scope=f"{safe} from {listed_seeds(query)}",
        failure=_failure(spec, claim, starts) + if_broken,
        effect=FAILURES[path.failure if path else 0][1] + if_broken,
        if_safe=if_safe,
    )


def _of_share(
    spec: Spec, sample: SampledStarts, claim: Claim, starts: Sequence[StartEvidence], safe: str
) -> Iterator[str]:
    radius, required = spec.query.radius, requirement(sample.at_least, claim)
    scope, sure = f"{OF_STARTS} are {safe} {against(spec, radius)}", percent(sample.confidence)
    bound, broken = rounded_down(claim.bound or 0), sum(start.is_broken(radius) for start in starts)
    failing = (
        f"{broken:,} of the {counted(sample.count, 'sampled start')} {'fails' if broken == 1 else 'fail'}"
    )
    if claim.verdict == "certified":
        yield f"With {sure} confidence, at least {bound} (required: {required}) {scope}."
        yield "Any policy meets that requirement." * (sample.at_least <= 0)
    elif claim.verdict == "violated":
        yield f"Too many starts fail: with {sure} confidence, less than the required {required} {scope}."
    else:
        yield f"Unknown whether {required} {scope}: {conditions.why_unknown(claim)}."
        yield f"With {sure} confidence, at least {bound} are."
    if broken:
        failure = _failure(spec, claim, starts)
        yield f"{failing}: {failure[0].lower()}{failure[1:]}."


def _failure(spec: Spec, claim: Claim, starts: Sequence[StartEvidence]) -> str:
    """The counterexample with the smallest attack."""
    seed, path = _smallest_counterexample(starts)
    cause = cause_of_failure(spec, claim)
    if path is None:
        return f"Not safe {cause}"
    return f"{FAILURES[path.failure][0]} at step {len(path.actions):,} from seed {seed}, {cause}"


def _early_ends(query: SafetyQuery, ends: Sequence[int]) -> str:
    """`ends` are the steps at which the proved paths end, in order."""
    if query.goal and ends and ends[-1] < query.horizon:
        return f"Every covered path reaches the goal by step {ends[-1]:,}, and later steps are not covered."
    if not (query.allows_termination and ends):
        return ""
    if ends[-1] < query.horizon:
        return f"Every covered path ends early, by step {ends[-1]:,}, and that counts as safe."
    if ends[0] < query.horizon:
        return f"Some covered paths end early, the first at step {ends[0]:,}, and that counts as safe."
    return "An early end would count as safe, but no covered path has one."


def _caveats(spec: Spec, stated: Stated, starts: Sequence[StartEvidence]) -> Iterator[str]:
    query = cast(SafetyQuery, spec.query)
    if stated.claim.random_steps or any(text.startswith(_RANDOM) for text in stated.assumptions):
        yield (
            "Its steps are random, so a start state here includes its seed's random draws."
            if isinstance(query.starts, SampledStarts)
            else "Its steps are random, and only these seeds' random draws are covered: "
            "another run from the same start may fail."
        )
    elif spec.format_version == 1:  # which looked for draws only in a short trial
        yield "If any step is random, only each seed's own draws are covered."
    yield "" if query.goal else conditions.later_steps(spec, stated)
    yield from conditions.policy_and_attacker(spec, stated)
    yield conditions.unpicked_seed(stated)
    if starts and all(start.tree and start.tree.edges.all() for start in starts):
        yield "No choice of actions fails from these starts, so any policy would pass."
    if _WHOLE_STATE in stated.assumptions:
        yield "It assumes that the simulator's attributes are its whole state."


def _read_starts(spec: Spec, stated: Stated) -> list[StartEvidence]:
    """An empty list if the evidence is malformed, which `verify` reports."""
    from reinproof_verify.safety.evidence import read_starts

    try:
        return read_starts(spec, stated.evidence)
    except InputError:
        return []


def _smallest_counterexample(starts: Sequence[StartEvidence]) -> tuple[int, Counterexample | None]:
    broken = [(start.seed, start.counterexample) for start in starts if start.counterexample]
    return min(broken, key=lambda pair: pair[1].radius) if broken else (0, None)


def listed_seeds(query: SafetyQuery) -> str:
    seeds = cast(tuple[int, ...], query.starts)
    if len(seeds) > _MOST_SEEDS_LISTED:
        return counted(len(seeds), "listed seed")
    return f"seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))}"
