"""`lint` for `(all-starts)`: the equations, the starts, runs with and without an attack, and the cost."""

import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reinproof.backend import Run
from reinproof.output.wording import FAILURES
from reinproof.preflight.closed_loop import ClosedLoopTrial
from reinproof.preflight.findings import LintFinding, LintLog
from reinproof.preflight.judgement import of_nominal_return
from reinproof.reach.attack import find_counterexample
from reinproof.reach.certification import ReachTask
from reinproof.workers import Workers
from reinproof_spec.arrays import Floats
from reinproof_spec.dynamics.intervals import enclose
from reinproof_spec.dynamics.program import Box
from reinproof_spec.graph.nodes import Activation
from reinproof_spec.language.spec import EQUATIONS_ID, Spec
from reinproof_spec.language.status import Status
from reinproof_spec.limits import STEPS_WITHOUT_A_LIMIT
from reinproof_spec.long_runs import require_agreement_in_long_runs
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators.equations.agreement import require_agreement
from reinproof_spec.simulators.equations.environment import describe_state
from reinproof_spec.traces import Replay, Replayer
from reinproof_verify.wording import attack_size, counted

_MOST_CORNERS, _RANDOM_STARTS = 16, 8
_LONGEST_RUN = 300  # steps, unless there is a goal to reach
_RUN_SECONDS, _ATTACK_SECONDS, _ATTACK_PATIENCE = 1.5, 5.0, 2
_FEW_STATES, _MOST_STATES_FOR_CELLS = 3, 4


class _Runs(NamedTuple):
    over_at_once: list[Replay]
    played: list[Replay]


def lint_reach(problem: Problem, workers: Workers, log: LintLog) -> None:
    task = None
    with log.attempt("operators"):
        task = ReachTask.inspect(problem, Run(workers))
        log.ok("operators", "Every operator can be bounded.")
    if task is None:
        return
    spec, starts = task.spec, task.loop.starts
    runs = workers.submit(_play_unattacked, spec, task.policy)
    trial = ClosedLoopTrial(problem, workers, task.facts.time_limit or STEPS_WITHOUT_A_LIMIT, None)
    nominal, stands_alone = (
        trial.finish(log, include_conformance_remarks=False),
        spec.environment.id == EQUATIONS_ID,
    )
    if not stands_alone:
        with log.attempt("simulator"):
            require_agreement(spec.environment, workers, np.array([starts.low]), np.array([starts.high]))
            require_agreement_in_long_runs(spec, task.policy, task.query.radius, workers)
            log.ok("simulator", "The equations agree with it along real runs, and at points of the starts.")
    if not stands_alone or task.loop.dynamics.reward:
        log.nominal_return = float(nominal.returns.mean())
        log.findings.append(of_nominal_return(nominal))
    log.findings += [*_of_starts(task, runs.result()), *_of_runs(task, runs.result())]
    if not any(run.status.is_failure for run in itertools.chain(*runs.result())):
        arguments = spec, task.policy, task.query.radius, None, None, _ATTACK_SECONDS, _ATTACK_PATIENCE
        log.findings.append(_of_attack(task, workers.submit(find_counterexample, *arguments).result()))
    log.findings.append(_of_cost(task))


def _play_unattacked(spec: Spec, policy: FittedPolicy) -> _Runs:
    """A work unit. Every start is judged, and as many are played as the time allows."""
    replayer, generator = Replayer(spec, policy), np.random.default_rng(0)
    box, query = replayer.dynamics.disturbances, replayer.query
    steps = query.horizon if query.goal else min(query.horizon, _LONGEST_RUN)

    def play(start: Floats, steps: int) -> Replay:
        return replayer.play(start, steps, lambda _, __, seen: (seen, generator.uniform(box.low, box.high)))

    starts = [play(replayer.held(start), 0) for start in _trial_starts(replayer.starts, generator)]
    runs = _Runs([run for run in starts if run.status != Status.GOING_ON], [])
    deadline = time.process_time() + _RUN_SECONDS
    for run in starts:
        if run.status == Status.GOING_ON and (not runs.played or time.process_time() < deadline):
            runs.played.append(play(run.trace.start, steps))
    return runs


def _trial_starts(box: Box, generator: np.random.Generator) -> Floats:
    """Corners and random points, shuffled together."""
    if 2 ** len(box) <= _MOST_CORNERS:
        is_high = np.array(list(itertools.product([False, True], repeat=len(box))))
    else:
        is_high = generator.random((_MOST_CORNERS, len(box))) < 0.5
    inside = generator.uniform(box.low, box.high, (_RANDOM_STARTS, len(box)))
    return generator.permutation(np.unique([*np.where(is_high, box.high, box.low), *inside], axis=0))


def _of_starts(task: ReachTask, runs: _Runs) -> Iterator[LintFinding]:
    box, dynamics = task.loop.starts, task.loop.dynamics
    ends = zip(dynamics.names, box.low, box.high, strict=True)
    spans = ", ".join(f"{name} = {a:g}" if a == b else f"{name} from {a:g} to {b:g}" for name, a, b in ends)
    _, may_hold = enclose(task.loop.requirement, np.array([[*box.low, 0.0]]), np.array([[*box.high, 0.0]]))
    yield LintFinding("starts", "ok", f"They have {spans}." + " None is unsafe." * (not may_hold[0, 0]))
    if unsafe := [run for run in runs.over_at_once if run.status.is_failure]:
        yield LintFinding("starts", "warning", f"{_start(task, unsafe[0])} is unsafe. That is a violation.")
    if done := [run for run in runs.over_at_once if run.status == Status.DONE]:
        message = f"{_start(task, done[0])} is in the goal, so its run tests nothing."
        yield LintFinding("starts", "warning", f"{message} To count it, add (>= step 1) to the goal.")


def _of_runs(task: ReachTask, runs: _Runs) -> Iterator[LintFinding]:
    count = f"{counted(len(runs.played), 'run')} from corners and random starts"
    if failed := [run for run in runs.played if run.status.is_failure]:
        first = _failure(task, min(failed, key=lambda run: len(run.actions)))
        yield LintFinding("policy", "warning", f"With no attack, {len(failed)} of {count} failed. {first}")
    elif runs.played:
        longest = max(len(run.actions) for run in runs.played)
        result = (
            f"reached the goal by step {longest}" if task.query.goal else f"stayed safe to step {longest}"
        )
        yield LintFinding("policy", "ok", f"With no attack, {count} {result}.")


def _of_attack(task: ReachTask, found: Replay | None) -> LintFinding:
    search = f"A quick search at radius {attack_size(task.spec, task.query.radius)}"
    if found is None:
        return LintFinding("attack", "ok", f"{search} found no failure; check searches much harder.")
    return LintFinding("attack", "warning", f"{search} found a violation. {_failure(task, found)}")


def _of_cost(task: ReachTask) -> LintFinding:
    states = len(task.loop.starts)
    neurons = sum(node.size for node in task.loop.graph.nodes if isinstance(node, Activation))
    size = f"The loop has {counted(states, 'state variable')} and {counted(neurons, 'neuron')}."
    if states <= _FEW_STATES:
        return LintFinding("cost", "ok", f"{size} Expect seconds to a minute, unless the claim barely holds.")
    if states > _MOST_STATES_FOR_CELLS and task.loop.decode is None:
        message = (
            "With discrete actions the sets multiply with each variable, so a long horizon may not close"
        )
        return LintFinding("cost", "warning", f"{size} {message}; (sample-starts N) may be the better query.")
    growth = "more with a wide box of starts or a large radius; --timeout caps the search"
    return LintFinding("cost", "ok", f"{size} Expect up to minutes, and {growth}.")


def _start(task: ReachTask, run: Replay) -> str:
    return f"The start {describe_state(task.loop.dynamics, run.trace.start)}"


def _failure(task: ReachTask, run: Replay) -> str:
    return f"{_start(task, run)} leads to {FAILURES[run.status]} at step {len(run.actions):,}."
