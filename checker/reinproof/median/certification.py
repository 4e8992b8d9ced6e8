"""From a safety spec with a median to its finding."""

import math
from dataclasses import replace

from reinproof.backend import Finding, Run
from reinproof.devices import on_one_thread
from reinproof.median.attack import attack_starts
from reinproof.median.bounder import BoxAttacker, BoxBounder
from reinproof.median.boxes import Boxes
from reinproof.median.columns import write_boxed_reasons
from reinproof.median.descent import ClosedLoop
from reinproof.median.ranks import Ranks
from reinproof.median.samplers import choose_sampler
from reinproof.output.wording import duration
from reinproof.search import DEFAULT_SETTINGS, SafetyTask, SearchResult, SearchSettings
from reinproof_spec.errors import InputError
from reinproof_spec.problem import Problem
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.wording import counted


@on_one_thread()
def certify_smoothed(problem: Problem, run: Run, settings: SearchSettings = DEFAULT_SETTINGS) -> Finding:
    task = SafetyTask.inspect(problem, run, settings)
    query, smoothing = task.query, task.query.smoothing
    if not smoothing:
        raise InputError("the median-smoothing back end answers only certify-safety queries with samples")
    policy = SmoothedPolicy(task.policy)
    ranks = Ranks(policy, task.spec, smoothing)
    run.announce(ranks.require_enough_samples())
    sampler = choose_sampler(policy.smoothed, smoothing, run)
    bounder = BoxBounder(policy, Boxes(policy.smoothed, smoothing, ranks, sampler, run), settings)
    run.announce(_sampling_time(len(task.seeds) * query.horizon, sampler.seconds_a_state))

    cap = max(query.radius, min(task.cap, ranks.reach))

    def keep(so_far: SearchResult) -> None:
        proofs = [replace(start, counterexample=None) for start in so_far.starts]  # none is confirmed yet
        task.keep(proofs, write_boxed_reasons(so_far, bounder, ranks))

    result = task.search(
        policy, bounder, BoxAttacker(bounder), cap=cap, until_stopped=math.isfinite(run.deadline), keep=keep
    )
    if result.forest.is_full:
        run.announce(f"The search stopped at its limit on size, with {len(result.forest):,} nodes.")
    loop = ClosedLoop(result.forest, task.threat(policy), bounder)
    starts = attack_starts(result.starts, loop, smoothing, query.radius, task.cap)
    return task.finding(starts, write_boxed_reasons(result, bounder, ranks))


def _sampling_time(states: int, seconds_a_state: float) -> str:
    return (
        f"Sampling the {counted(states, 'state')} of the unattacked runs takes "
        f"{duration(states * seconds_a_state)}, and each hundred that an attack may reach "
        f"{duration(100 * seconds_a_state)}."
    )
