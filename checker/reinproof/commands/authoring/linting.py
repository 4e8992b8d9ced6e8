"""`lint`: load what a spec names, then let its back end try it out."""

from reinproof.backends import backend_named
from reinproof.commands.session import Session
from reinproof.output.descriptions import describe
from reinproof.preflight.findings import LintLog, Preflight
from reinproof.preflight.reference import reference_finding
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_spec.problem import load_problem
from reinproof_verify.wording import counted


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
        from reinproof.preflight.closed_loop import inspect_for

        with log.attempt("simulator"):
            inspect_for(spec, session.pool)
    if problem and log.passed:
        with log.attempt("policy"):
            backend_named(spec.backend).lint(problem, session.pool, log)
        with log.attempt("reference"):
            log.findings += filter(None, [reference_finding(problem, session.pool)])
    return Preflight(spec.path, describe(spec), tuple(log.findings), log.nominal_return)
