"""`lint` for continuous actions from seeds: the unsafe set, what a verdict can be, and the cost."""

from typing import cast

from reinproof.falsification.search import POPULATIONS, ROUNDS, effort
from reinproof.output.wording import duration
from reinproof.preflight.closed_loop import try_safety
from reinproof.preflight.findings import LintFinding, LintLog
from reinproof.preflight.judgement import of_nominal_return
from reinproof.workers import Workers
from reinproof_spec.language.spec import Spec
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import inspect_simulator
from reinproof_verify.wording import counted


def lint_falsification(problem: Problem, workers: Workers, log: LintLog) -> None:
    spec = cast(Spec, problem.spec)
    nominal = try_safety(problem, workers).finish(log, include_conformance_remarks=False)
    log.nominal_return = float(nominal.returns.mean())
    is_batched = inspect_simulator(spec.environment, workers).has_array_dynamics
    size, generations = effort(spec.query.horizon, is_batched)
    count = ROUNDS * POPULATIONS * generations * size
    seconds = count * spec.query.horizon * nominal.seconds_a_step / min(workers.count, POPULATIONS)
    time = "" if is_batched else f" ({duration(seconds)})"
    never_certified = (
        "With continuous actions, seeds can only be attacked, so the verdict is violated or unknown. "
        "For a proof use (all-starts), or certify-reward."
    )
    log.findings += [
        LintFinding("policy", "warning", never_certified),
        of_nominal_return(nominal),
        LintFinding("cost", "ok", f"About {counted(count, 'attacked run')}{time}."),
    ]
