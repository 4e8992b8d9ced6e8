"""`lint`: load what a spec names, then let its back end try it out."""

import time

from reinproof.backend import Run
from reinproof.backends import BACKENDS
from reinproof.commands.session import Session
from reinproof.output.descriptions import describe
from reinproof.preflight.findings import LintFinding, LintLog, Preflight
from reinproof.preflight.reference import reference_finding
from reinproof.workers import Workers
from reinproof_spec.errors import ReinproofError
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_spec.problem import Problem, load_problem
from reinproof_verify.wording import counted

_CONFIRMING_SECONDS = 10


def run_preflight(spec: Spec | NetworkQuery, session: Session) -> Preflight:
    log, problem = LintLog(), None
    if isinstance(spec, Spec):
        session.pool.warm()
    with log.attempt("models"):
        problem = load_problem(spec, session.network_files)
        for name, model in problem.models.items():
            scores = counted(model.output_size, "score" if model.ends_in_argmax else "number")
            takes = f"{model.input_dtype} {list(model.input_shape)}"
            log.ok("models", f"The network {name} takes {takes} and gives {scores}.")
    if isinstance(spec, Spec):
        from reinproof.commands.refusals import inspect_for

        with log.attempt("simulator"):
            inspect_for(spec, Run(session.pool))
    if problem and log.passed:
        _try_out(problem, session.pool, log)
        with log.attempt("reference"):
            log.findings += filter(None, [reference_finding(problem, session.pool)])
    return Preflight(spec.path, describe(spec), tuple(log.findings), log.nominal_return)


def _try_out(problem: Problem, workers: Workers, log: LintLog) -> None:
    """An error comes from the refusals that `check` runs too, or `check`'s own search confirms it."""
    from reinproof.commands.refusals import refusals

    backend = BACKENDS[problem.spec.backend]
    for topic, test in refusals(problem, backend, Run(workers)):
        with log.attempt(topic):
            test()
    is_refused = not log.passed
    with log.attempt("policy"):
        backend.lint(problem, workers, log)
    if not (is_refused or log.passed or _check_fails(problem, workers)):
        log.findings = [_unconfirmed(it) if it.level == "error" else it for it in log.findings]


def _check_fails(problem: Problem, workers: Workers) -> bool:
    certify = BACKENDS[problem.spec.backend].certifier()
    run = Run(workers, time.monotonic() + _CONFIRMING_SECONDS)
    try:
        run.with_fallback(problem.spec, lambda: certify(problem, run))
    except ReinproofError:
        return True
    return False


def _unconfirmed(finding: LintFinding) -> LintFinding:
    return LintFinding(
        finding.topic, "warning", f"A trial failed where a short check did not: {finding.message}"
    )
