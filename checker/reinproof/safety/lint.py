"""`lint` for a safety spec: the unsafe set, and the size of the tree."""

import time
from collections.abc import Callable
from typing import cast

import numpy as np

from reinproof.backend import Run
from reinproof.output.wording import duration
from reinproof.preflight.closed_loop import try_safety
from reinproof.preflight.findings import LintFinding, LintLog
from reinproof.preflight.judgement import of_nominal_return
from reinproof.workers import Workers
from reinproof_spec.language.spec import Environment, SafetyQuery, Spec
from reinproof_spec.limits import MAX_TREE_NODES
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import open_simulator
from reinproof_spec.simulators.trials import first_episode
from reinproof_verify.safety.starts import start_seeds
from reinproof_verify.wording import counted


def lint_safety(
    problem: Problem,
    workers: Workers,
    log: LintLog,
    lint_policy: Callable[[Spec, FittedPolicy, LintLog], None],
    policy_runs_a_state: float,
) -> None:
    spec = cast(Spec, problem.spec)
    query, trial = cast(SafetyQuery, spec.query), try_safety(problem, workers)
    starts = len(start_seeds(query))
    lint_policy(spec, trial.policy, log)
    nominal = trial.finish(log, include_conformance_remarks=True)
    log.nominal_return = float(nominal.returns.mean())
    seconds = nominal.seconds_a_step + policy_runs_a_state * nominal.policy_seconds / max(nominal.steps, 1)
    is_compiled = Run(workers).copy_of(spec.environment) is not None
    cores = 1 if is_compiled else workers.count  # a compiled step runs in the search's own process
    cost = _of_search_cost(starts, query.horizon, trial.policy.decoder.choices or 0, seconds / cores)
    if is_compiled:
        replay = workers.submit(_seconds_a_library_step, spec.environment).result() / workers.count
        cost += (
            f" Verifying steps highway-env itself for each state, and takes "
            f"{duration(starts * query.horizon * replay)} for the fewest."
        )
    log.findings += [of_nominal_return(nominal), LintFinding("cost", "ok", cost)]


def _seconds_a_library_step(environment: Environment) -> float:
    simulator, began = open_simulator(environment), time.process_time()
    steps = len(first_episode(simulator)) - 1
    return (time.process_time() - began) / steps


def _of_search_cost(starts: int, horizon: int, actions: int, seconds: float) -> str:
    """`seconds` is the time that one state takes."""
    least = starts * horizon
    with np.errstate(over="ignore"):
        most = starts * (float(actions) ** np.arange(1, horizon + 1)).sum()
    message = f"At least {counted(least, 'state')} ({duration(least * seconds)}), and "
    if most <= MAX_TREE_NODES:
        message += f"at most {int(most):,} ({duration(most * seconds)}), plus the bounds."
    else:
        message += "exponentially more where an attacker can choose actions; --timeout caps the search."
    return message
