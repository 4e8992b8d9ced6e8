"""`check`: from a spec's file to a signed certificate.

A certificate's file always comes from the latest check of its spec. An earlier one is renamed to
`*.stale` before work starts and removed once its successor is on disk, so that neither an error nor
`kill -9` leaves it looking fresh, or loses it.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from reinproof.commands.results import Result
from reinproof.commands.session import Session, SessionOptions
from reinproof.devices import require_device
from reinproof.output.files import PathLike, require_writable_folder, write_file
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import NetworkQuery, SafetyQuery, Spec
from reinproof_verify.backends import summarize
from reinproof_verify.output.failures import FAILURES

if TYPE_CHECKING:
    from reinproof.backend import Finding
    from reinproof.commands.signing import Signer
    from reinproof_spec.problem import Problem
    from reinproof_verify.claim import Claim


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
    timeout: seconds for each spec, after which a search ends with what it has proved.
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

    def check(self, spec_path: PathLike, *, certificate: PathLike | None = None) -> Result:
        """Check one spec. A failure is a Result whose verdict is `error`, so that the others still run."""
        path, start = Path(spec_path), time.monotonic()
        target = self.certificate_path(path) if certificate is None else Path(certificate)
        try:
            self.reserve(target, path)
            spec = read_spec(path)
            finding, was_stopped = self._certify(spec, target)
            return Result(
                spec=path,
                certificate=target,
                claim=finding.claim,
                summary=summarize(spec, finding),
                was_stopped=was_stopped,
                may_improve=was_stopped and _may_improve(spec, finding.claim),
                seconds=time.monotonic() - start,
            )
        except FAILURES as error:
            self.recover_from(error)
            stale = _beside(target, "stale")
            kept = stale if os.path.lexists(stale) else None
            return Result(spec=path, error=error, stale=kept, seconds=time.monotonic() - start)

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
        if spec_path.suffix not in (".rlspec", ".vnnlib"):
            read_spec(spec_path)  # a slip such as `check policy.onnx` must not displace policy.cert.json
        owner = self._spec_of_certificate.setdefault(certificate.resolve(), spec_path)
        if owner.resolve() != spec_path.resolve():
            raise InputError(
                f"{spec_path}: {certificate} is the certificate of {owner}; "
                "rename one of the two specs, or check them into different folders"
            )
        if certificate.is_file():
            require_writable_folder(certificate.parent, "choose another with --out")
            with suppress(FileNotFoundError):  # another command got there first
                certificate.replace(_beside(certificate, "stale"))

    def require_no_interrupt(self, spec_path: Path) -> None:
        if self.interrupted.is_set():
            raise RunError(f"{spec_path}: interrupted before it was checked")

    def publish(self, certificate: Path, content: bytes) -> None:
        write_file(certificate, content)
        _beside(certificate, "stale").unlink(missing_ok=True)

    def _certify(self, spec: Spec | NetworkQuery, certificate: Path) -> "tuple[Finding, bool]":
        self.require_no_interrupt(spec.path)
        import msgspec

        from reinproof.backend import Run
        from reinproof.backends import BACKENDS
        from reinproof.commands.clean_return import play_clean_episodes, with_clean_episodes
        from reinproof.commands.refusals import refusals
        from reinproof_spec.reference.recording import declared_recording
        from reinproof_verify.writing import build_statement, subjects_of

        signer = self.signer
        require_device(self.device)
        if isinstance(spec, Spec):
            self.pool.warm(spec.environment)  # while this process imports its own libraries
        problem = self.load_problem(spec)
        require_writable_folder(certificate.parent, "choose another with --out")
        recording, steps = declared_recording(spec), None
        if recording:
            from reinproof.preflight.reference import compared_steps

            steps = compared_steps(problem, recording, self.pool)
        checkpoint = _beside(certificate, "partial")
        certify = BACKENDS[spec.backend].certifier()
        # The clock starts here, so that the first spec does not pay for importing torch.
        deadline = time.monotonic() + (self.timeout or math.inf)
        run = Run(
            self.pool, deadline, self.interrupted, self.progress, self.announce, self.device, checkpoint
        )
        for _, test in refusals(problem, BACKENDS[spec.backend], run):
            test()
        # First, since a search may use all the time that there is.
        clean = play_clean_episodes(problem, run) if isinstance(spec, Spec) else None
        finding = certify(problem, run)
        if isinstance(clean, str):
            self.announce(f"{spec.path}: no return of whole episodes is recorded: {clean}")
        elif clean:
            finding = with_clean_episodes(finding, clean)
        finding = replace(finding, claim=msgspec.structs.replace(finding.claim, reference_steps=steps))
        was_stopped = run.should_stop()
        if finding.claim.verdict == "unknown" and not finding.claim.cause:
            cause = "timeout" if was_stopped else "looseness" if self.timeout else "effort"
            finding = replace(finding, claim=msgspec.structs.replace(finding.claim, cause=cause))
        subjects = subjects_of(problem.models, recording)
        statement = build_statement(
            spec.text, subjects, finding.claim, finding.evidence, finding.assumptions, finding.simulator
        )
        self.publish(certificate, signer.sign(statement))
        if not was_stopped:
            checkpoint.unlink(missing_ok=True)
        return finding, was_stopped


def check(spec_path: PathLike, **options: Unpack[CheckOptions]) -> Result:
    """Check one spec and write its certificate, or raise InputError or RunError. Options: see `Checker`."""
    with Checker(**options) as checker:
        result = checker.check(spec_path)
    if result.error:
        raise result.error
    return result


def certificate_name(spec_path: Path) -> str:
    return f"{spec_path.stem}.cert.json"


def _may_improve(spec: Spec | NetworkQuery, claim: "Claim") -> bool:
    """Whether more time could raise the figure of a certified claim. An unknown one says so itself."""
    query = spec.query if isinstance(spec, Spec) else None
    if claim.verdict != "certified" or not isinstance(query, SafetyQuery):
        return False
    return claim.bound is not None or (claim.radius or 0) < (query.search_up_to or 0)


def _beside(certificate: Path, suffix: str) -> Path:
    return certificate.with_name(f"{certificate.name}.{suffix}")
