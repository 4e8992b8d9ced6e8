"""`verify`: who signed a certificate, what it covers, whether its claim follows, and whether it replays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from reinproof_spec.errors import NotFiniteError
from reinproof_spec.executors import Executor
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import load_model
from reinproof_spec.problem import Problem
from reinproof_spec.reference.recording import Recording
from reinproof_verify.answers import (
    QUESTIONS,
    Answer,
    InvalidError,
    ReplayError,
    SignerError,
    Verification,
    require,
)
from reinproof_verify.backends import BACKENDS, assumptions_for, summarize
from reinproof_verify.certificate import (
    Certificate,
    Envelope,
    decode_base64,
    open_envelope,
    read_envelope,
    signed_bytes,
)
from reinproof_verify.checks import Check, Progress, Prover, ReplayOptions, blame, require_figures
from reinproof_verify.clean_episodes import require_clean_replay, take_clean_episodes
from reinproof_verify.columns import Columns
from reinproof_verify.drift import Drift
from reinproof_verify.keys import key_id
from reinproof_verify.model_files import Loader, load_subjects
from reinproof_verify.options import check_sample
from reinproof_verify.reference import load_reference, require_reference
from reinproof_verify.subject import same_spec, signed_spec

if TYPE_CHECKING:
    from reinproof_spec.simulators import SimulatorFacts


def verify(
    certificate_path: Path,
    trusted_keys: Sequence[Ed25519PublicKey],
    *,
    spec: Path | None = None,
    networks: Mapping[str, Path] = {},
    reference: Path | None = None,
    workers: Executor,
    sample: int | None = None,
    fresh: bool = False,
    prover: Prover | None = None,
    progress: Progress = lambda *_: None,
    load: Loader = load_model,
    warm: Callable[[], None] = lambda: None,
) -> Verification:
    """Check a certificate, stopping at its first fault.

    `spec` holds it to the auditor's own spec and that spec's files. `networks` and `reference` name files.
    `sample` replays only that many episodes or sampled starts. `fresh` also tests a sampled claim on a new
    seed, which for sampled starts needs a `prover`. `warm` is called once it is known that a simulator will
    run, so that a pool can start early.

    Bad input, and evidence that cannot be replayed on this machine, raise a ReinproofError.
    """
    check_sample(sample)
    answers: list[Answer] = []
    claim = None
    try:
        envelope = read_envelope(certificate_path)
        answers.append(Answer(True, f"signed by {trusted_signer(envelope, trusted_keys)}"))
        certificate = open_envelope(envelope, certificate_path)
        claim, covered = certificate.claim, signed_spec(certificate)
        if spec:
            covered = same_spec(read_spec(spec, certificate.format_version), covered)
        if BACKENDS[covered.backend].has_simulator:
            warm()
        folder = None if spec else certificate_path.parent
        problem = load_subjects(certificate, covered, networks, folder, load)
        recording = load_reference(certificate, covered, folder, reference)
        facts = _inspect(problem, workers)
        drift = Drift(certificate, facts, partial(assumptions_for, covered))
        with drift.deferring():
            require_reference(claim, problem, recording, workers)
        # The checker's own run of this evidence would have ended at a number that is not finite.
        with drift.deferring(), blame(ReplayError, NotFiniteError):
            answers.append(_subject_answer(problem, recording))
            for answer in _check(
                certificate, problem, facts, ReplayOptions(workers, sample, fresh, progress, prover)
            ):
                answers.append(answer)
        drift.require_none_deferred()
    except InvalidError as error:
        answers += [Answer()] * (len(QUESTIONS) - len(answers))
        answers[QUESTIONS.index(error.question) if answers[0].holds else 0] = Answer(False, str(error))
        signer, subject, evidence, replay = answers
        return Verification(False, claim, str(error), "", signer, subject, evidence, replay)
    signer, subject, evidence, replay = answers
    if drift.differences:
        replay = Answer(
            replay.holds, f"{replay.detail}, though it was made with {', '.join(drift.differences)}"
        )
    message, summary = ("", summarize(covered, certificate)) if replay.holds else (replay.detail, "")
    return Verification(
        replay.holds, claim, message, summary, signer, subject, evidence, replay, tuple(drift.differences)
    )


def trusted_signer(envelope: Envelope, trusted_keys: Sequence[Ed25519PublicKey]) -> str:
    """The ids of the trusted keys that signed the envelope. With none, it raises SignerError."""
    message = signed_bytes(decode_base64(envelope.payload))

    def signs(key: Ed25519PublicKey, signature: str) -> bool:
        try:
            key.verify(decode_base64(signature), message)
        except InvalidSignature:
            return False
        return True

    signers = [
        key_id(key) for key in trusted_keys if any(signs(key, each.sig) for each in envelope.signatures)
    ]
    trusted, named = {key_id(key) for key in trusted_keys}, {each.keyid for each in envelope.signatures}
    cause = (
        "the signature does not match: the certificate was altered after it was signed"
        if trusted & named
        else f"no signature is by a trusted key: expected one of {sorted(trusted)}, found {sorted(named)}"
    )
    require(signers, cause, SignerError)
    return ", ".join(signers)


def _inspect(problem: Problem, workers: Executor) -> "SimulatorFacts | None":
    if not BACKENDS[problem.spec.backend].has_simulator:
        return None
    from reinproof_spec.simulators import inspect_simulator

    return inspect_simulator(cast(Spec, problem.spec).environment, workers)


def _subject_answer(problem: Problem, recording: Recording | None) -> Answer:
    paths = [path for model in problem.models.values() for path in model.paths]
    paths += [recording.path] if recording else []
    meaning = " (in its format 1 meaning, which may ask less than today's)" * (
        problem.spec.format_version == 1
    )
    return Answer(
        True, f"the spec{meaning}, the assumptions and the digests of {', '.join(map(str, paths))} match"
    )


def _check(
    certificate: Certificate, problem: Problem, facts: "SimulatorFacts | None", options: ReplayOptions
) -> Iterator[Answer]:
    """Yields the back end's two answers. The clean episodes are part of both."""
    claim, columns, clean = certificate.claim, Columns(certificate.evidence), None
    if facts and certificate.format_version > 1:
        clean = take_clean_episodes(columns)
    require_figures(claim, clean_return=clean and clean.mean)
    check: Check = resolve_name(BACKENDS[problem.spec.backend].check)
    answers = check(problem, claim, columns, options)
    yield next(answers)
    (replay,) = answers
    if facts and clean:
        with blame(ReplayError):
            require_clean_replay(clean, problem, facts, None if replay.holds else options.sample, options)
    yield replay
