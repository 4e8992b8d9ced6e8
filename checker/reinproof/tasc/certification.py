"""From a safety spec to its finding."""

import math
from collections.abc import Callable

from reinproof.backend import Finding, Run
from reinproof.devices import on_one_thread
from reinproof.search import (
    DEFAULT_SETTINGS,
    Forecaster,
    Monitor,
    SafetyTask,
    SearchResult,
    SearchSettings,
    write_reasons,
)
from reinproof.tasc.bounder import BallBounder
from reinproof.tasc.forcing import PolicyAttacker
from reinproof.tasc.sample import search_sample
from reinproof_spec.language.spec import SampledStarts
from reinproof_spec.problem import Problem
from reinproof_spec.unrolling import controller_for
from reinproof_verify.safety.evidence import StartEvidence


@on_one_thread()
def certify_safety(problem: Problem, run: Run, settings: SearchSettings = DEFAULT_SETTINGS) -> Finding:
    task = SafetyTask.inspect(problem, run, settings)
    task.keep([StartEvidence(seed) for seed in task.seeds], write_reasons([]))
    controller = controller_for(task.policy, task.query)
    bounder = BallBounder(controller, task.threat(controller), run.device, settings)
    attacker = PolicyAttacker(bounder, run)
    monitor = Monitor(task.query, run, len(task.seeds), Forecaster(task, controller, bounder))

    def search(group: SafetyTask, keep: Callable[[SearchResult], None] | None = None) -> SearchResult:
        until_stopped = math.isfinite(run.deadline)
        return group.search(
            controller,
            bounder,
            attacker,
            cap=task.cap,
            until_stopped=until_stopped,
            monitor=monitor,
            keep=keep,
        )

    if isinstance(task.query.starts, SampledStarts):
        starts, reasons = search_sample(task, search, monitor)
    else:
        result = search(task, lambda so_far: task.keep(so_far.starts, write_reasons(so_far.reasons)))
        starts, reasons = result.starts, result.reasons
    if task.remarks.was_full:
        run.announce(f"The search stopped at its limit on size, after {monitor.steps:,} simulator steps.")
    return task.finding(starts, write_reasons(reasons))
