"""A folder of trusted certificates, and the steps of holding a spec to one."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

from reinproof.backend import Run, Unverified
from reinproof.commands.auditing import audit
from reinproof.commands.checking import Checker, CheckOptions, certificate_name
from reinproof.commands.inspection import show
from reinproof.commands.regression.comparison import Comparison, brief
from reinproof.commands.regression.judgement import judge_claims, judge_returns
from reinproof.commands.regression.standing import (
    covers,
    has_same_simulator,
    is_complete,
    old_models,
    old_reference,
    played_episodes,
    recorded_episodes,
    share_a_simulator,
    with_standing,
)
from reinproof.commands.results import Result
from reinproof.commands.watchdog import watch
from reinproof.output.files import PathLike, Paths, as_paths
from reinproof_spec.errors import InputError
from reinproof_spec.executors import StoppedError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_spec.problem import Problem
from reinproof_verify.answers import CannotReplayError, MissingModelError, SignerError
from reinproof_verify.certificate import read_envelope
from reinproof_verify.clean_episodes import CleanEpisodes
from reinproof_verify.keys import read_trusted_keys
from reinproof_verify.output.failures import FAILURES, explain
from reinproof_verify.output.results import Audit
from reinproof_verify.verification import trusted_signer

DEFAULT_TOLERANCE = 0.02


class _Examined(NamedTuple):
    old: Unverified
    verified: Audit
    stands: bool  # whether it answers today's spec as it is
    episodes: CleanEpisodes | None


class Baseline:
    """The certificates in `folder`, which a `trust`ed key signed. They are only ever read.

    `tolerance` is the share by which a radius, a bound or the return may fall.
    """

    def __init__(self, folder: PathLike, trust: Paths, tolerance: float = DEFAULT_TOLERANCE) -> None:
        if not 0 <= tolerance <= 1:
            raise InputError(f"--tolerance must be a share, such as 0.02 or 2%, and not {tolerance:g}")
        self._folder = Path(folder)
        self._keys = read_trusted_keys(as_paths(trust))
        self._tolerance = tolerance

    def compare(self, checker: Checker, spec_path: PathLike) -> Comparison:
        """Hold one spec to its baseline. A failure is the change `error`, so that the others still run."""
        path, start = Path(spec_path), time.monotonic()
        try:
            comparison = self._compare(checker, path)
        except FAILURES as error:
            checker.recover_from(error)
            comparison = Comparison(Result(spec=path, error=error), None, "error", explain(error))
        return replace(comparison, result=replace(comparison.result, seconds=time.monotonic() - start))

    def _compare(self, checker: Checker, spec_path: Path) -> Comparison:
        file = self._folder / certificate_name(spec_path)
        successor = self._successor(checker, spec_path, file)
        checker.reserve(successor, spec_path)
        checker.require_no_interrupt(spec_path)
        run = checker.start_run()
        if not file.exists():
            result = _check(checker, spec_path, successor, run)
            advice = f", so review {successor} and copy it there" if result.certificate else ""
            return Comparison(
                result, None, "no baseline", f"now {brief(result.claim)}; {file} is missing{advice}"
            )

        try:
            old, verified, stands, before = watch(run, partial(self._examine, checker, file, spec_path, run))
        except StoppedError:  # half a verification proves nothing
            checker.stop_workers()
            checker.require_no_interrupt(file)
            summary = "Unknown: the time ran out while the baseline was being verified."
            result = Result(spec=spec_path, summary=summary, was_stopped=True)
            return Comparison(result, None, "inconclusive", summary)
        claim = old.contents.claim
        if stands:
            checker.publish(successor, file.read_bytes())
            result = Result(spec=spec_path, certificate=successor, claim=claim, summary=verified.summary)
            reason = f"{brief(claim)}; the baseline verifies as it is"
            if verified.differences:
                reason += f", though it was made with {', '.join(verified.differences)}"
            return Comparison(result, claim, "unchanged", reason)

        result = _check(checker, spec_path, successor, run)
        if not result.certificate:
            return Comparison(result, claim, "inconclusive", result.summary)
        new = show(successor)
        judgement = judge_claims(old, new, self._tolerance)
        if _have_one_simulator(old.spec, new.spec):
            judgement += judge_returns(before, recorded_episodes(new), self._tolerance)
        judgement = with_standing(judgement, old, new, verified)
        if result.was_stopped:
            judgement = judgement.noting("the run was stopped early")
        return Comparison(result, claim, judgement.change, "; ".join(judgement.reasons), judgement.falls)

    def _examine(self, checker: Checker, file: Path, spec_path: Path, run: Run) -> _Examined:
        old, spec = self._read_signed(file), read_spec(spec_path)
        problem = checker.load_problem(spec)
        models = old_models(checker, old, problem)
        verified = self._verify(checker, old, models, problem, run)
        if verified.valid and covers(old, problem) and is_complete(old) and has_same_simulator(checker, old):
            return _Examined(old, verified, True, None)
        episodes = None
        if _have_one_simulator(old.spec, spec):
            episodes = recorded_episodes(old) or played_episodes(checker, old, models, verified, run)
        return _Examined(old, verified, False, episodes)

    def _successor(self, checker: Checker, spec_path: Path, file: Path) -> Path:
        """A regression that replaced its baseline would pass on the second try."""
        successor = checker.certificate_path(spec_path)
        if successor.resolve() != file.resolve():
            return successor
        if checker.out is not None:
            raise InputError(f"{file}: --out would overwrite the baseline; choose another folder")
        return successor.parent / "latest" / successor.name

    def _read_signed(self, file: Path) -> Unverified:
        try:
            trusted_signer(read_envelope(file), self._keys)
        except SignerError as error:
            raise InputError(f"{file}: the baseline cannot be trusted: {error}") from error
        return show(file)

    def _verify(
        self, checker: Checker, old: Unverified, models: Mapping[str, Path] | None, problem: Problem, run: Run
    ) -> Audit:
        """Without its models or its simulator, a baseline rests on its signature, and `valid` is None."""
        file = old.path

        def progress(what: str, done: int, total: int | None) -> None:
            checker.require_no_interrupt(file)
            run.progress(f"baseline: {what}", done, total)

        if models is None:
            return Audit(certificate=file, fault="the baseline's signature holds, but its models are gone")
        try:
            verified = audit(
                checker,
                file,
                self._keys,
                networks=models,
                progress=progress,
                reference=old_reference(old, problem),
            )
        except MissingModelError:
            return Audit(certificate=file, fault="the baseline's signature holds, but its reference is gone")
        except CannotReplayError as error:
            return Audit(certificate=file, fault=f"the baseline's signature holds, but {error}")
        return (
            verified
            if verified.valid
            else replace(verified, fault=f"the baseline is invalid: {verified.fault}")
        )


def regress(
    specs: Paths,
    baseline: PathLike,
    trust: Paths,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    **options: Unpack[CheckOptions],
) -> list[Comparison]:
    """Hold each spec to its certificate in the folder `baseline`. Options: see `Checker`."""
    certificates = Baseline(baseline, trust, tolerance)
    with Checker(**options) as checker:
        return [certificates.compare(checker, spec) for spec in as_paths(specs)]


def _have_one_simulator(old: Spec | NetworkQuery, new: Spec | NetworkQuery) -> bool:
    return isinstance(old, Spec) and isinstance(new, Spec) and share_a_simulator(old, new)


def _check(checker: Checker, spec_path: Path, certificate: Path, run: Run) -> Result:
    result = checker.check(spec_path, certificate=certificate, run=run)
    if result.error:
        raise result.error
    return result
