"""From a safety spec to its finding."""

import math
from dataclasses import replace

from reinproof.backend import Finding, Run
from reinproof.devices import on_one_thread
from reinproof.search import DEFAULT_SETTINGS, Reason, SafetyTask, SearchSettings, write_reasons
from reinproof.tasc.bounder import BallBounder
from reinproof.tasc.forcing import PolicyAttacker
from reinproof_spec.language.spec import SampledStarts
from reinproof_spec.problem import Problem
from reinproof_spec.unrolling import controller_for
from reinproof_verify.safety.evidence import StartEvidence


@on_one_thread()
def certify_safety(problem: Problem, run: Run, settings: SearchSettings = DEFAULT_SETTINGS) -> Finding:
    task = SafetyTask.inspect(problem, run, settings)
    seeds, controller = task.seeds, controller_for(task.policy, task.query)
    bounder = BallBounder(controller, task.threat(controller), run.device, settings)
    attacker = PolicyAttacker(bounder, run)

    group_size = settings.starts_at_once if isinstance(task.query.starts, SampledStarts) else len(seeds)
    in_groups = len(seeds) > group_size
    # With a deadline the effort grows until then, unless that would leave later groups no time.
    until_stopped = math.isfinite(run.deadline) and not in_groups
    starts: list[StartEvidence] = []
    reasons: list[Reason] = []
    room, steps = settings.refutation_bytes, 0
    while len(starts) < len(seeds) and not run.should_stop():
        if in_groups:
            run.progress("start states", len(starts), len(seeds))
        group = replace(
            task,
            seeds=seeds[len(starts) : len(starts) + group_size],
            run=replace(run, progress=lambda *_: None) if in_groups else run,
            settings=replace(settings, refutation_bytes=room),
        )
        result = group.search(controller, bounder, attacker, cap=task.cap, until_stopped=until_stopped)
        starts += result.starts
        reasons += result.reasons
        room -= sum(refutation.size for _, refutation in result.reasons)
        steps += result.forest.steps
        # A forest holds little more than half of the limit, so below a third of it one more always fits.
        if result.forest.is_full or (steps > settings.max_nodes // 3 and len(starts) < len(seeds)):
            task.remarks.was_full = True
            run.announce(f"The search stopped at its limit on size, after {steps:,} simulator steps.")
            break
    starts += [StartEvidence(seed) for seed in seeds[len(starts) :]]
    return task.finding(starts, write_reasons(reasons))
