"""A folder of trusted certificates, and the steps of holding a spec to one."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from reinproof.backend import Run, Unverified
from reinproof.commands.auditing import audit
from reinproof.commands.checking import Checker, CheckOptions, certificate_name
from reinproof.commands.clean_return import play_clean_episodes
from reinproof.commands.inspection import show
from reinproof.commands.regression.comparison import Comparison, brief
from reinproof.commands.regression.judgement import Judgement, asks_the_same, judge_claims, judge_returns
from reinproof.commands.results import Result
from reinproof.output.files import PathLike, Paths, as_paths
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Network, Spec
from reinproof_spec.problem import Problem, load_problem, networks_of
from reinproof_spec.reference.recording import declared_recording
from reinproof_verify.answers import CannotReplayError, MissingModelError, SignerError
from reinproof_verify.certificate import read_envelope
from reinproof_verify.clean_episodes import CleanEpisodes, take_clean_episodes
from reinproof_verify.columns import Columns
from reinproof_verify.keys import read_trusted_keys
from reinproof_verify.model_files import find_model, signed_digests
from reinproof_verify.output.failures import FAILURES, explain
from reinproof_verify.output.results import Audit
from reinproof_verify.verification import trusted_signer
from reinproof_verify.writing import subjects_of

DEFAULT_TOLERANCE = 0.02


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
        if not file.exists():
            result = _check(checker, spec_path, successor)
            reason = f"now {brief(result.claim)}; {file} is missing, so review {successor} and copy it there"
            return Comparison(result, None, "no baseline", reason)

        old, spec = self._read_signed(file), read_spec(spec_path)
        claim, problem = old.contents.claim, checker.load_problem(spec)
        is_same = _covers(old, problem)
        models = _old_models(checker, old, problem)
        verified = self._verify(checker, file, models, spec_path if is_same else None)
        if is_same and verified.valid and not verified.differences and _is_complete(old):
            checker.publish(successor, file.read_bytes())
            result = Result(spec=spec_path, certificate=successor, claim=claim, summary=verified.summary)
            return Comparison(result, claim, "unchanged", f"{brief(claim)}; the baseline verifies as it is")

        result = _check(checker, spec_path, successor)
        new = show(successor)
        judgement = judge_claims(old, new, self._tolerance)
        if isinstance(old.spec, Spec) and isinstance(spec, Spec) and _share_a_simulator(old.spec, spec):
            before = _recorded_episodes(old) or _played_episodes(checker, old, models, verified)
            judgement += judge_returns(before, _recorded_episodes(new), self._tolerance)
        judgement = _with_standing(judgement, old, new, verified)
        if result.was_stopped:
            judgement = judgement.noting("the run was stopped early")
        return Comparison(result, claim, judgement.change, "; ".join(judgement.reasons), judgement.falls)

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
        self, checker: Checker, file: Path, models: Mapping[str, Path] | None, spec_path: Path | None
    ) -> Audit:
        """Without its models or its simulator, a baseline rests on its signature, and `valid` is None."""

        def progress(what: str, done: int, total: int | None) -> None:
            checker.require_no_interrupt(file)  # half a verification proves nothing
            checker.progress(f"baseline: {what}", done, total)

        if models is None:
            return Audit(certificate=file, fault="the baseline's signature holds, but its models are gone")
        try:
            verified = audit(checker, file, self._keys, networks=models, progress=progress, spec=spec_path)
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


def _covers(old: Unverified, problem: Problem) -> bool:
    """The same spec may mean less in an earlier format, so that never covers today's."""
    subjects = subjects_of(problem.models, declared_recording(problem.spec))
    return (
        old.spec.format_version == problem.spec.format_version
        and old.spec == problem.spec
        and [it.sha256 for it in subjects] == [it.sha256 for it in old.contents.subjects]
    )


def _is_complete(old: Unverified) -> bool:
    """Whether another run would have nothing to add."""
    has_return = old.clean_return is not None or old.contents.simulator is None
    return has_return and old.contents.claim.verdict != "unknown"


def _old_models(checker: Checker, old: Unverified, problem: Problem) -> dict[str, Path] | None:
    """Today's models if they are the baseline's, or else copies in its folder. None if one is gone.

    They are found by digest alone, since the files that the baseline's spec names may be today's.
    """
    current = problem.models if asks_the_same(old, problem.spec) else {}

    def find(network: Network) -> Path:
        model = current.get(network.name)
        if model and [file.sha256 for file in model.files] == signed_digests(network, old.contents):
            return model.path
        return find_model(network, old.contents, old.path.parent, checker.load_model)

    try:
        return {network.name: find(network) for network in networks_of(old.spec)}
    except MissingModelError:
        return None


def _share_a_simulator(old: Spec, new: Spec) -> bool:
    return replace(old.environment, states=()) == replace(new.environment, states=())


def _recorded_episodes(certificate: Unverified) -> CleanEpisodes | None:
    return take_clean_episodes(Columns(certificate.contents.evidence))


def _played_episodes(
    checker: Checker, old: Unverified, models: Mapping[str, Path] | None, verified: Audit
) -> CleanEpisodes | None:
    """For a baseline that records none, such as one in format 1, if its models are at hand."""
    if models is None or verified.valid is False:
        return None
    problem = load_problem(old.spec, models, load=checker.load_model)
    played = play_clean_episodes(problem, Run(checker.pool, interrupted=checker.interrupted))
    return None if isinstance(played, str) else played


def _with_standing(judgement: Judgement, old: Unverified, new: Unverified, verified: Audit) -> Judgement:
    """Add what is known of the baseline itself: whether it verifies, and whether its simulator is today's."""
    if verified.fault:
        judgement += Judgement(
            "invalid baseline" if verified.valid is False else judgement.change, (verified.fault,)
        )
    before, after = old.contents.simulator, new.contents.simulator
    if not (before and after and before.id == after.id):
        return judgement
    if before.has_other_source(after) and not verified.valid:
        renew = "the simulator's own code has changed, so review that and renew the baseline"
        return judgement + Judgement("simulator changed", (renew,))
    if (differences := ", ".join(before.differences_from(after))) not in verified.fault:
        return judgement.noting(f"the baseline was made with {differences}")
    return judgement


def _check(checker: Checker, spec_path: Path, certificate: Path) -> Result:
    result = checker.check(spec_path, certificate=certificate)
    if result.error:
        raise result.error
    return result
