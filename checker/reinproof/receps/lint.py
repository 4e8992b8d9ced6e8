"""`lint` for a reward spec: the return with no attack, the requirement, and the cost of the sample."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress

from reinproof.backend import Run
from reinproof.output.wording import duration
from reinproof.preflight.closed_loop import EPISODES, ClosedLoopTrial
from reinproof.preflight.dry_run import DryRun
from reinproof.preflight.findings import LintFinding, LintLog
from reinproof.preflight.judgement import WatchedSet, describe_returns, of_nominal_return
from reinproof.receps.episodes import episodes_of
from reinproof.workers import Workers
from reinproof_spec.arrays import Floats
from reinproof_spec.episodes import Stream
from reinproof_spec.executors import StoppedError
from reinproof_spec.language.spec import RewardQuery
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import SimulatorFacts
from reinproof_verify.wording import counted

_MOST_TIMED_EPISODES = 4_096
_PATIENCE_SECONDS = 15


def lint_reward(problem: Problem, query: RewardQuery, workers: Workers, log: LintLog) -> None:
    event = None
    if query.event:
        event = WatchedSet("The event's set of states", query.event.predicate, range(EPISODES))
    trial = ClosedLoopTrial(problem, workers, query.horizon, event)
    log.ok("operators", "The networks are only run, so any deterministic operator serves.")
    nominal = trial.finish(log, include_conformance_remarks=False)
    with log.attempt("return"):
        _try_reward(problem, query, nominal, workers, log)


def _try_reward(
    problem: Problem, query: RewardQuery, nominal: DryRun, workers: Workers, log: LintLog
) -> None:
    """Plays pilot episodes, which the bound never uses, in growing batches until one can be timed."""
    episodes = episodes_of(problem, Run(workers, time.monotonic() + _PATIENCE_SECONDS))
    returns: Floats | None = None
    count, seconds, before = workers.count, query.horizon * nominal.seconds_a_step, math.inf
    with suppress(StoppedError):
        while True:
            started = time.monotonic()
            returns = episodes.returns(Stream.PILOT, range(count))
            seconds = time.monotonic() - started
            # Until the time grows with the batch, it is mostly overhead.
            if count >= min(query.episodes, _MOST_TIMED_EPISODES) or seconds > max(1, min(2 * before, 4)):
                break
            count, before = min(4 * count, query.episodes, _MOST_TIMED_EPISODES), seconds
    if returns is None:
        log.findings.append(of_nominal_return(nominal))
    else:
        count, log.nominal_return = len(returns), float(returns.mean())
        log.findings += _of_requirement(query, returns, episodes.facts)
    log.findings.append(_of_sampling_cost(query, seconds / count, workers.count))


def _of_requirement(query: RewardQuery, returns: Floats, facts: SimulatorFacts) -> Iterator[LintFinding]:
    yield LintFinding("return", "ok", describe_returns(returns))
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


def _of_sampling_cost(query: RewardQuery, seconds_an_episode: float, workers: int) -> LintFinding:
    episodes, time = counted(query.episodes, "episode"), duration(query.episodes * seconds_an_episode)
    return LintFinding("cost", "ok", f"{episodes}: {time} on {counted(workers, 'worker')}, plus the attacks.")
