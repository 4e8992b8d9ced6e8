"""What a dry run says about a spec."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reinproof.preflight.dry_run import DryRun
from reinproof.preflight.findings import LintFinding
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import (
    Expression,
    RewardQuery,
    SafetyQuery,
    Spec,
)
from reinproof_spec.language.status import Status
from reinproof_verify.wording import counted


@dataclass(frozen=True)
class WatchedSet:
    """The set of states that a spec asks about, and the seeds from which to look for it."""

    title: str
    predicate: Expression | None
    seeds: Sequence[int]
    seeds_must_avoid_it: bool = False


def of_behaviour(nominal: DryRun) -> Iterator[LintFinding]:
    steps = counted(nominal.steps, "step")
    if (nominal.low == nominal.high).all():
        yield LintFinding(
            "observations", "warning", f"The observation is blank: it never changed in {steps}."
        )
    else:
        span = f"{nominal.low.min():.4g} to {nominal.high.max():.4g}"
        yield LintFinding(
            "observations", "ok", f"They have shape {list(nominal.low.shape)} and ran from {span}."
        )
    if len(nominal.actions) == 1:
        yield LintFinding(
            "policy",
            "warning",
            f"It took the same action at all {steps}. A constant policy is immune to any attack; "
            "check that the stages prepare the observation as training did.",
        )


def of_nominal_return(nominal: DryRun) -> LintFinding:
    first = nominal.counted[0]
    if first.is_whole:
        return LintFinding("return", "ok", describe_returns(nominal.returns))
    steps = counted(len(first.rewards), "step")
    return LintFinding(
        "return", "ok", f"With no attack, an episode's first {steps} earned {sum(first.rewards):.4g}."
    )


def describe_returns(returns: Floats) -> str:
    return (
        f"With no attack, the mean return of {counted(len(returns), 'episode')} is {returns.mean():.4g} "
        f"(from {returns.min():.4g} to {returns.max():.4g})."
    )


def of_predicate(
    spec: Spec, watched: WatchedSet, asked: DryRun, random_play: DryRun
) -> Iterator[LintFinding]:
    """`asked` is the policy from the spec's starts to its horizon. `random_play` goes anywhere."""
    query, subject, are_listed = spec.query, watched.title, watched.seeds_must_avoid_it
    if watched.predicate is None:
        return
    hits = sorted(
        (episode.first_hit, episode.seed) for episode in asked.episodes if episode.first_hit is not None
    )
    if hits and hits[0][0] == 0:
        message = f"{subject} holds at the start, from seed {hits[0][1]}."
        yield LintFinding("predicate", "warning", message + " That is a violation." * are_listed)
    elif hits and are_listed:
        step, seed = hits[0]
        yield LintFinding(
            "predicate", "warning", f"With no attack, the policy is unsafe at step {step} of seed {seed}."
        )
    elif hits:
        share = f"{len(hits)} of {counted(len(asked.episodes), 'episode')}"
        yield LintFinding("predicate", "ok", f"{subject} is reached in {share} with no attack.")
    else:
        yield _of_reach(subject, random_play, query)


def of_requirement(spec: Spec, asked: DryRun) -> Iterator[LintFinding]:
    """The goal, and early ends. `asked` was played under the spec's safety requirement, if it has one."""
    query = spec.query
    if not isinstance(query, SafetyQuery):
        return
    ends = {
        status: sorted((len(it.rewards), it.seed) for it in asked.episodes if it.status == status)
        for status in Status
    }
    if query.goal and ends[Status.DONE] and ends[Status.DONE][0][0] == 0:
        message = (
            f"The goal holds at the start, from seed {ends[Status.DONE][0][1]}, so that run tests nothing."
        )
        yield LintFinding("predicate", "error", message)
        return
    if early := ends[Status.ENDED_EARLY]:
        hint = "" if query.goal else " If an episode may end, add (allow-termination), or declare a goal."
        message = f"With no attack, the episode ends early, at step {early[0][0]} of seed {early[0][1]}."
        yield LintFinding("predicate", "warning", f"{message} That is a violation.{hint}")
    if missed := ends[Status.GOAL_MISSED]:
        message = (
            f"With no attack, seed {missed[0][1]} misses the goal within {counted(query.horizon, 'step')}."
        )
        yield LintFinding("predicate", "warning", message)
    if (done := ends[Status.DONE]) and query.goal:
        share = f"{len(done)} of {counted(len(asked.episodes), 'episode')}"
        yield LintFinding(
            "predicate", "ok", f"With no attack, {share} reach the goal, by step {done[-1][0]}."
        )
    elif done and done[0][0] < query.horizon:
        message = (
            f"With no attack, seed {done[0][1]} ends at step {done[0][0]}, and nothing later is claimed."
        )
        yield LintFinding("predicate", "ok", message)


def _of_reach(subject: str, random_play: DryRun, query: SafetyQuery | RewardQuery) -> LintFinding:
    hits = [episode.first_hit for episode in random_play.episodes if episode.first_hit is not None]
    if hits:
        is_late = min(hits) > query.horizon
        late = ", which is past the horizon: a longer one would ask more of the policy" * is_late
        return LintFinding(
            "predicate", "ok", f"{subject} is not empty: random play met it by step {min(hits)}{late}."
        )
    may_end = isinstance(query, RewardQuery) or query.allows_termination
    ended = may_end and any(episode.terminated for episode in random_play.episodes)
    return LintFinding(
        "predicate",
        "warning",
        f"{subject} may be empty: {counted(random_play.steps, 'step')} of random play never met it."
        + " Episodes terminated first, and nothing is claimed after termination." * ended,
    )
