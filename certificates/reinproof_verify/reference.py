"""The rules for a certificate's reference: which file it is, and on how many steps the policy matches it."""

from pathlib import Path, PurePath

from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_spec.problem import Problem
from reinproof_spec.reference.recording import Recording, declared_recording, read_recording
from reinproof_verify.answers import MissingModelError, ReferenceReplayError, SubjectError, require
from reinproof_verify.certificate import Certificate
from reinproof_verify.checks import blame
from reinproof_verify.claim import Claim
from reinproof_verify.model_files import files_named, files_with_digest, sha256_of


def load_reference(
    certificate: Certificate, spec: Spec | NetworkQuery, folder: Path | None, given: Path | None = None
) -> Recording | None:
    """`folder` is where to look for the recording if `spec` is the certificate's own."""
    signed = [subject.sha256 for subject in certificate.subjects if subject.is_reference]
    declared = int(isinstance(spec, Spec) and spec.reference is not None)
    message = f"the subjects hold {len(signed)} references, but the spec declares {declared}"
    require(len(signed) == declared, message, SubjectError)
    if folder and not given and isinstance(spec, Spec) and spec.reference:
        for path in files_named(folder, [spec.reference.file, PurePath(spec.reference.file).name]):
            require(sha256_of(path) == signed[0], f"{path} is not the certified reference", SubjectError)
    if signed and folder:
        path = given or find_reference(signed[0], folder)
        with blame(SubjectError):
            recording: Recording | None = read_recording(path)
    else:
        recording = declared_recording(spec)
    if recording:
        digests = f"expected SHA-256 {signed[0]}, found {recording.sha256}"
        message = f"{recording.path} is not the certified reference: {digests}"
        require(recording.sha256 == signed[0], message, SubjectError)
    return recording


def require_reference(claim: Claim, problem: Problem, recording: Recording | None, workers: Executor) -> None:
    spec, steps = problem.spec, None
    if recording and isinstance(spec, Spec):
        # A VNN-LIB query needs no simulator.
        from reinproof_spec.policy import fit_policy
        from reinproof_spec.reference.comparison import compare
        from reinproof_spec.reference.replay import replay_recording
        from reinproof_spec.simulators import inspect_simulator

        facts = inspect_simulator(spec.environment, workers)
        with blame(SubjectError):
            policy = fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space)
        found = compare(policy, replay_recording(recording, spec.environment, workers))
        require(
            not found.fault,
            f"the spec does not reproduce {recording.path}: {found.fault}",
            ReferenceReplayError,
        )
        steps = found.steps
    message = f"the claim's reference_steps is {claim.reference_steps}, but the reference gives {steps}"
    require(claim.reference_steps == steps, message, SubjectError)


def find_reference(digest: str, folder: Path) -> Path:
    for path in files_with_digest(folder, digest, ".npz"):
        return path
    raise MissingModelError(
        f"no .npz file in {folder} is the certified reference, with SHA-256 {digest}. "
        "Copy it there, or give your own spec with --spec"
    )
