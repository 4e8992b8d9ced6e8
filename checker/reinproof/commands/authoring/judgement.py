"""What the rehearsed episodes say about a spec."""

from collections.abc import Iterator

import numpy as np

from reinproof.commands.authoring.dry_run import DryRun
from reinproof.commands.authoring.emptiness import is_contradiction
from reinproof.commands.authoring.findings import Level, LintFinding
from reinproof.output.wording import duration
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Expression, Median, RewardQuery, SafetyQuery, SampledStarts, Spec
from reinproof_spec.language.stages import find_stage
from reinproof_spec.limits import MAX_TREE_NODES
from reinproof_spec.simulators import SimulatorFacts
from reinproof_verify.wording import counted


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
        return LintFinding("return", "ok", _mean_return(nominal.returns))
    steps = counted(len(first.rewards), "step")
    return LintFinding(
        "return", "ok", f"With no attack, an episode's first {steps} earned {sum(first.rewards):.4g}."
    )


def of_requirement(query: RewardQuery, returns: Floats, facts: SimulatorFacts) -> Iterator[LintFinding]:
    yield LintFinding("return", "ok", _mean_return(returns))
    low = query.return_range[0]
    if query.at_least <= low:
        yield LintFinding(
            "return", "warning", f"Any policy meets (at-least {query.at_least:g}): raise it above {low:g}."
        )
    elif returns.mean() < query.at_least:
        yield LintFinding(
            "return", "warning", f"That is below (at-least {query.at_least:g}) before any attack."
        )
    if not query.event and facts.return_floor(query.horizon, query.discount) is None:
        yield LintFinding(
            "return",
            "warning",
            f"The bound will assume that no episode, attacked or not, returns less than {low:g}. "
            "Sampling cannot check that: work it out from the simulator's rewards.",
        )


def _mean_return(returns: Floats) -> str:
    return (
        f"With no attack, the mean return of {counted(len(returns), 'episode')} is {returns.mean():.4g} "
        f"(from {returns.min():.4g} to {returns.max():.4g})."
    )


def of_predicate(
    spec: Spec, predicate: Expression, asked: DryRun, random_play: DryRun
) -> Iterator[LintFinding]:
    """`asked` is the policy from the spec's starts to its horizon. `random_play` goes anywhere."""
    query = spec.query
    subject = "The unsafe set" if isinstance(query, SafetyQuery) else "The event's set of states"
    if is_contradiction(predicate, spec.environment.states):
        yield LintFinding("predicate", "error", f"{subject} is empty: its conditions contradict each other.")
        return
    are_listed = isinstance(query, SafetyQuery) and isinstance(query.starts, tuple)
    hits = sorted(
        (episode.first_hit, episode.seed) for episode in asked.episodes if episode.first_hit is not None
    )
    if hits and hits[0][0] == 0:
        level: Level = "error" if are_listed else "warning"
        yield LintFinding("predicate", level, f"{subject} holds at the start, from seed {hits[0][1]}.")
    elif hits and are_listed:
        step, seed = hits[0]
        yield LintFinding(
            "predicate", "warning", f"With no attack, the policy is unsafe at step {step} of seed {seed}."
        )
    elif hits:
        share = f"{len(hits)} of {counted(len(asked.episodes), 'episode')}"
        yield LintFinding("predicate", "ok", f"{subject} is reached in {share} with no attack.")
    else:
        yield _of_reach(subject, random_play, query.horizon)


def _of_reach(subject: str, random_play: DryRun, horizon: int) -> LintFinding:
    hits = [episode.first_hit for episode in random_play.episodes if episode.first_hit is not None]
    if hits:
        is_late = min(hits) > horizon
        late = ", which is past the horizon: a longer one would ask more of the policy" * is_late
        return LintFinding(
            "predicate", "ok", f"{subject} is not empty: random play met it by step {min(hits)}{late}."
        )
    ended = any(episode.terminated for episode in random_play.episodes)
    return LintFinding(
        "predicate",
        "warning",
        f"{subject} may be empty: {counted(random_play.steps, 'step')} of random play never met it."
        + " Episodes terminated first, and nothing is claimed after termination." * ended,
    )


def of_search_cost(
    spec: Spec, query: SafetyQuery, nominal: DryRun, actions: int, workers: int
) -> LintFinding:
    starts = query.starts.count if isinstance(query.starts, SampledStarts) else len(query.starts)
    seconds = nominal.seconds_a_step
    if query.smoothing and (median := find_stage(spec.policy, Median)):
        seconds += nominal.policy_seconds / max(nominal.steps, 1) * query.smoothing.samples / median.draws
    least, seconds = starts * query.horizon, seconds / workers
    with np.errstate(over="ignore"):
        most = starts * (float(actions) ** np.arange(1, query.horizon + 1)).sum()
    message = f"At least {counted(least, 'state')} ({duration(least * seconds)}), and "
    if most <= MAX_TREE_NODES:
        message += f"at most {int(most):,} ({duration(most * seconds)}), plus the bounds."
    else:
        message += "exponentially more where an attacker can choose actions; --timeout caps the search."
    return LintFinding("cost", "ok", message)


def of_sampling_cost(query: RewardQuery, seconds_an_episode: float, workers: int) -> LintFinding:
    episodes, time = counted(query.episodes, "episode"), duration(query.episodes * seconds_an_episode)
    return LintFinding("cost", "ok", f"{episodes}: {time} on {counted(workers, 'worker')}, plus the attacks.")
