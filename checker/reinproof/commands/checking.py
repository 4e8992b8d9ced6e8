"""`check`: from a spec's file to a signed certificate."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from reinproof.commands import earlier
from reinproof.commands.results import Result
from reinproof.commands.session import Session, SessionOptions
from reinproof.commands.watchdog import watch
from reinproof.devices import require_device
from reinproof.output.files import PathLike, require_writable_folder, write_file
from reinproof_spec.compression import unpacked_name
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.executors import StoppedError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import NetworkQuery, SafetyQuery, Spec
from reinproof_verify.backends import summarize
from reinproof_verify.output.failures import FAILURES

if TYPE_CHECKING:
    from reinproof.backend import Certify, Finding, Run
    from reinproof.commands.signing import Signer
    from reinproof_spec.problem import Problem
    from reinproof_verify.certificate import Subject
    from reinproof_verify.claim import Claim, Doubt
    from reinproof_verify.clean_episodes import CleanEpisodes

    Loader = Callable[[Spec | NetworkQuery], Problem]


class CheckOptions(SessionOptions, total=False):
    """The keyword arguments of `Checker`."""

    key: PathLike | None
    out: PathLike | None
    timeout: float | None
    device: str
    announce: Callable[[str], None]
    interrupted: threading.Event


@dataclass(kw_only=True)
class Checker(Session):
    """Checks any number of specs on one set of workers. Besides the arguments of `Session`:

    key: the private key's file; by default that of REINPROOF_KEY, or else the user's own.
    out: the folder for certificates; by default each spec's own.
    timeout: seconds for each spec, from reading it, after which it ends with what has been proved.
    device: where torch computes, such as "cuda".
    announce: receives remarks for the user, such as where their key is.
    interrupted: set it, from any thread, to end the current search as a timeout would.
    """

    key: PathLike | None = field(default=None, repr=False)
    out: PathLike | None = None
    timeout: float | None = None
    device: str = "cpu"
    announce: Callable[[str], None] = lambda _: None
    interrupted: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(f"--timeout must be a positive number of seconds, not {self.timeout}")
        self._spec_of_certificate: dict[Path, Path] = {}

    @cached_property
    def signer(self) -> "Signer":
        from reinproof.commands.signing import find_signer

        signer = find_signer(self.key)
        if signer.is_default:
            self.announce(f"Signing with your own key. Its public half is {signer.public}")
        return signer

    def start_run(self, timeout: float | None = None) -> "Run":
        """Start one spec's clock. Work that has been abandoned tells the user nothing more."""
        from reinproof.backend import Run, RunState

        deadline, state = time.monotonic() + (timeout or self.timeout or math.inf), RunState()
        state.uses_copies = not os.environ.get("REINPROOF_LIBRARY_ONLY")

        def progress(what: str, done: int, total: int | None) -> None:
            if not state.is_abandoned:
                self.progress(what, done, total)

        def announce(remark: str) -> None:
            if not state.is_abandoned:
                self.announce(remark)

        return Run(self.pool, deadline, self.interrupted, progress, announce, self.device, state=state)

    def check(
        self,
        spec_path: PathLike,
        *,
        certificate: PathLike | None = None,
        run: "Run | None" = None,
        load: "Loader | None" = None,
    ) -> Result:
        """Check one spec. A failure is a Result whose verdict is `error`, so that the others still run.

        `run`, from `start_run`, shares the timeout with other work on the same spec.
        `load` takes the place of `load_problem`.
        """
        path, start = Path(spec_path), time.monotonic()
        target = self.certificate_path(path) if certificate is None else Path(certificate)
        try:
            self.reserve(target, path)
            self.require_no_interrupt(path)
            run = replace(run or self.start_run(), checkpoint=_partial(target))
            result = self._check(path, target, run, load or self.load_problem)
        except FAILURES as error:
            result = Result(spec=path, error=error)
        if result.error:
            self.recover_from(result.error)
        stale = next(iter(earlier.stale_files(target)), None)
        return replace(result, stale=stale, seconds=time.monotonic() - start)

    def check_all(self, spec_paths: Sequence[PathLike]) -> Iterator[Result]:
        """Yield each spec's result, in order. On a Ray cluster, several specs are checked at once."""
        for path in map(Path, spec_paths):  # of two specs with one stem, the first gets the name
            self._spec_of_certificate.setdefault(self.certificate_path(path).resolve(), path)
        return self.each(Checker.check, spec_paths)

    def certificate_path(self, spec_path: Path) -> Path:
        return (spec_path.parent if self.out is None else Path(self.out)) / certificate_name(spec_path)

    def load_problem(self, spec: Spec | NetworkQuery) -> "Problem":
        from reinproof_spec.problem import load_problem

        return load_problem(spec, self.network_files, load=self.load_model)

    def reserve(self, certificate: Path, spec_path: Path) -> None:
        """Keep the certificate's name for this spec, and set an earlier certificate aside."""
        if unpacked_name(spec_path).suffix not in (".rlspec", ".vnnlib"):
            read_spec(spec_path)  # a slip such as `check policy.onnx` must not displace policy.cert.json
        owner = self._spec_of_certificate.setdefault(certificate.resolve(), spec_path)
        if owner.resolve() != spec_path.resolve():
            raise InputError(
                f"{spec_path}: {certificate} is the certificate of {owner}; "
                "rename one of the two specs, or check them into different folders"
            )
        if certificate.is_file():
            require_writable_folder(certificate.parent, "choose another with --out")
            earlier.set_aside(certificate)

    def require_no_interrupt(self, spec_path: Path) -> None:
        if self.interrupted.is_set():
            raise RunError(f"{spec_path}: interrupted before it was checked")

    def publish(self, certificate: Path, content: bytes, *, was_stopped: bool = False) -> None:
        write_file(certificate, content)
        earlier.remove_superseded(certificate, was_stopped=was_stopped)

    def _check(self, path: Path, certificate: Path, run: "Run", load: "Loader") -> Result:
        from reinproof_spec.executors import StoppedError

        known = _Known()
        try:
            with run.workers.stopping_on_loss(partial(setattr, run.state, "failure")):
                finding: Finding | None = watch(run, partial(self._find, path, certificate, run, load, known))
        except StoppedError:
            finding = run.state.kept
        was_stopped, failure = run.should_stop(), run.state.failure
        if run.state.is_abandoned or (was_stopped and run.workers.is_busy):
            self.stop_workers()  # or a simulator that hangs would hold up the next spec
        if finding is None or known.spec is None:
            if failure or not known.subjects:
                raise failure or RunError(f"{path}: the run was stopped while {known.phase}")
            summary = f"Unknown: the run was stopped while {known.phase}, before there was anything to sign."
            return Result(spec=path, summary=summary, was_stopped=True)
        finding = self._completed(finding, known, run, was_stopped)
        self.publish(certificate, self._signed(known.spec, known.subjects, finding), was_stopped=was_stopped)
        if not was_stopped:
            _partial(certificate).unlink(missing_ok=True)
        return Result(
            spec=path,
            certificate=certificate,
            claim=finding.claim,
            summary=summarize(known.spec, finding),
            error=failure and RunError(f"{failure}. What was proved until then is in {certificate}"),
            was_stopped=was_stopped,
            may_improve=was_stopped and _may_improve(known.spec, finding.claim),
        )

    def _find(self, path: Path, certificate: Path, run: "Run", load: "Loader", known: "_Known") -> "Finding":
        """Every phase before signing. It writes no certificate, since it may be abandoned at any point."""
        spec = known.spec = read_spec(path)
        known.phase = "its models were being loaded"
        from reinproof.backends import BACKENDS
        from reinproof_spec.reference.recording import declared_recording
        from reinproof_verify.writing import subjects_of

        _ = self.signer
        require_device(self.device)
        if isinstance(spec, Spec):
            run.workers.warm(spec.environment)  # while this process imports its own libraries
        problem = load(spec)
        require_writable_folder(certificate.parent, "choose another with --out")
        recording, backend = declared_recording(spec), BACKENDS[spec.backend]
        known.subjects = subjects_of(problem.models, recording)
        if recording:
            known.phase = "the policy was being compared with its reference"
            from reinproof.preflight.reference import compared_steps

            known.reference_steps = compared_steps(problem, recording, run.workers)
        known.phase = "the back end was being imported"
        run.state.kept = backend.nothing_proved(problem)
        certify = backend.certifier()
        known.phase = "the simulator was playing its first episodes"
        if isinstance(spec, Spec):  # a VNN-LIB query need not import Gymnasium
            from reinproof.commands.refusals import refusals

            for _, test in refusals(problem, backend, run):
                test()
        return run.with_fallback(spec, partial(self._play_and_certify, problem, certify, run, known))

    def _play_and_certify(
        self, problem: "Problem", certify: "Certify", run: "Run", known: "_Known"
    ) -> "Finding":
        from reinproof.commands.clean_return import play_clean_episodes

        spec, known.clean, known.doubts = problem.spec, None, ()
        # First, since a search may use all the time that there is.
        clean = play_clean_episodes(problem, run) if isinstance(spec, Spec) else None
        if isinstance(clean, str):
            run.announce(f"{spec.path}: no return of whole episodes is recorded: {clean}")
        else:
            known.clean = clean
        if isinstance(spec, Spec):
            from reinproof.preflight.doubts import find_doubts

            with suppress(StoppedError):
                known.doubts = find_doubts(spec, run.workers, run.adapt, run.should_stop)
        known.phase = "the back end was at work"
        finding = certify(problem, run)
        if finding.claim.verdict == "unknown":
            from reinproof.commands.divisors import note_divisors

            note_divisors(problem, finding.claim, run)
        return finding

    def _completed(self, finding: "Finding", known: "_Known", run: "Run", was_stopped: bool) -> "Finding":
        """Add what a certificate states whatever its back end."""
        import msgspec

        from reinproof.commands.clean_return import with_clean_episodes

        if known.clean:
            finding = with_clean_episodes(finding, known.clean)
        claim = msgspec.structs.replace(finding.claim, reference_steps=known.reference_steps)
        if claim.verdict == "certified":
            # A counterexample beyond the requirement shows that a failure can be reached.
            doubts = (it for it in known.doubts if it != "never-met" or claim.attack_radius is None)
            claim = msgspec.structs.replace(claim, doubts=tuple(doubts))
        if claim.verdict == "unknown" and not claim.cause:
            cause = "timeout" if was_stopped else "looseness" if math.isfinite(run.deadline) else "effort"
            claim = msgspec.structs.replace(claim, cause=cause)
        return replace(finding, claim=claim)

    def _signed(self, spec: Spec | NetworkQuery, subjects: Sequence["Subject"], finding: "Finding") -> bytes:
        from reinproof_verify.writing import build_statement

        return self.signer.sign(
            build_statement(
                spec.text, subjects, finding.claim, finding.evidence, finding.assumptions, finding.simulator
            )
        )


@dataclass
class _Known:
    """What the work on a spec has established so far, which outlasts that work if it is abandoned."""

    phase: str = "it was being read"
    spec: Spec | NetworkQuery | None = None
    subjects: Sequence["Subject"] = ()
    reference_steps: int | None = None
    clean: "CleanEpisodes | None" = None
    doubts: Sequence["Doubt"] = ()


def check(spec_path: PathLike, **options: Unpack[CheckOptions]) -> Result:
    """Check one spec and write its certificate, or raise InputError or RunError. Options: see `Checker`."""
    with Checker(**options) as checker:
        result = checker.check(spec_path)
    if result.error:
        raise result.error
    return result


def certificate_name(spec_path: Path) -> str:
    return f"{unpacked_name(spec_path).stem}.cert.json"


def _may_improve(spec: Spec | NetworkQuery, claim: "Claim") -> bool:
    """Whether more time could raise the figure of a certified claim. An unknown one says so itself."""
    query = spec.query if isinstance(spec, Spec) else None
    if claim.verdict != "certified" or not isinstance(query, SafetyQuery):
        return False
    return claim.bound is not None or (claim.radius or 0) < (query.search_up_to or 0)


def _partial(certificate: Path) -> Path:
    return certificate.with_name(f"{certificate.name}.partial")
