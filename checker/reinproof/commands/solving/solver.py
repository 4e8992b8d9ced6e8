"""One VNN-LIB query on one network, answered by `check`."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Unpack, cast

from reinproof.commands.checking import Checker, CheckOptions
from reinproof.commands.results import Result
from reinproof.commands.solving.solutions import Answer, Solution
from reinproof.output.files import PathLike
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_verify.bundles.archive import CERTIFICATE_SUFFIX
from reinproof_verify.output.failures import FAILURES

if TYPE_CHECKING:
    from reinproof.backend import Run
    from reinproof.playback.values import Witness
    from reinproof_spec.problem import Problem


def solve(
    query: PathLike, *, certificate: PathLike | None = None, **options: Unpack[CheckOptions]
) -> Solution:
    """Decide one query. A failure is a Solution whose answer is `error`. Options: see `Checker`.

    certificate: where to keep the certificate. Without it, none is kept and no key is needed.
    """
    with ExitStack() as resources:
        if certificate is None:
            from reinproof.commands.signing import keygen

            scratch = Path(resources.enter_context(TemporaryDirectory(prefix="reinproof-")))
            target, options["key"] = scratch / f"query{CERTIFICATE_SUFFIX}", keygen(scratch / "key").private
        elif not (target := Path(certificate)).name.endswith(CERTIFICATE_SUFFIX):
            raise InputError(f"{target}: a certificate's name must end in {CERTIFICATE_SUFFIX}")
        checker = resources.enter_context(Checker(**options))
        solution = solve_with(checker, Path(query), checker.network_files, target, checker.start_run())
    return solution if certificate else replace(solution, result=replace(solution.result, certificate=None))


def solve_with(
    checker: Checker, query: Path, networks: Mapping[str, Path], certificate: Path, run: "Run"
) -> Solution:
    queries: list[NetworkQuery] = []
    problems: list[Problem] = []

    def load(spec: Spec | NetworkQuery) -> "Problem":
        from reinproof_spec.problem import load_problem

        if not isinstance(spec, NetworkQuery):
            raise InputError(f"{query}: this is a spec, and not a VNN-LIB query. Use `reinproof check`")
        queries.append(spec)
        # A 1.0 query does not name its network, so any name will do.
        is_unnamed = spec.network.declaration is None and len(networks) == 1
        files = {"": next(iter(networks.values()))} if is_unnamed else networks
        problems.append(load_problem(spec, files, load=checker.load_model))
        return problems[0]

    result = checker.check(query, certificate=certificate, run=run, load=load)
    answer, witness = _answer(result, run), None
    if answer == "sat":
        try:
            witness = _witness(certificate, problems[0], run)
        except FAILURES as error:
            answer, result = "error", replace(result, error=error)
    elif answer == "timeout":
        result = replace(result, error=None, was_stopped=True)
    return Solution(answer, result, witness, queries[0].network.declaration if queries else None)


def _answer(result: Result, run: "Run") -> Answer:
    if result.verdict in ("certified", "violated"):
        return "unsat" if result.verdict == "certified" else "sat"
    # `check` calls it an error if the time ends while the files are still being read.
    was_cut_short = isinstance(result.error, RunError) and run.state.is_abandoned and not run.state.failure
    if (was_cut_short if result.error else result.was_stopped) and not run.interrupted.is_set():
        return "timeout"
    return "error" if result.error else "unknown"


def _witness(certificate: Path, problem: "Problem", run: "Run") -> "Witness":
    from reinproof.backend import Unverified
    from reinproof.backends import BACKENDS
    from reinproof_verify.certificate import read_certificate

    issued = Unverified(certificate, read_certificate(certificate), problem.spec)
    return cast("Witness", BACKENDS[problem.spec.backend].playback(issued, run.workers, problem.models))
