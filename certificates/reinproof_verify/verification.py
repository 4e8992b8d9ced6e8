"""`verify`: who signed a certificate, what it covers, whether its claim follows, and whether it replays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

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
    SignerError,
    Verification,
    require,
)
from reinproof_verify.backends import BACKENDS, summarize
from reinproof_verify.certificate import (
    Certificate,
    Envelope,
    decode_base64,
    open_envelope,
    read_envelope,
    signed_bytes,
)
from reinproof_verify.checks import Check, Progress, ReplayOptions
from reinproof_verify.columns import Columns
from reinproof_verify.keys import key_id
from reinproof_verify.model_files import Loader, load_subjects
from reinproof_verify.options import check_sample
from reinproof_verify.reference import load_reference, require_reference
from reinproof_verify.subject import require_assumptions, require_simulator, same_spec, signed_spec


def verify(
    certificate_path: Path,
    trusted_keys: Sequence[Ed25519PublicKey],
    *,
    spec: Path | None = None,
    networks: Mapping[str, Path] = {},
    workers: Executor,
    sample: int | None = None,
    fresh: bool = False,
    progress: Progress = lambda *_: None,
    load: Loader = load_model,
    warm: Callable[[], None] = lambda: None,
) -> Verification:
    """Check a certificate, stopping at its first fault.

    `spec` holds it to the auditor's own spec and that spec's models, and `networks` gives models by name.
    `sample` replays only that many episodes or sampled starts. `fresh` also tests a sampled claim on a new
    seed. `warm` is called once it is known that a simulator will run, so that a pool can start early.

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
        recording = load_reference(certificate, covered, folder)
        for answer in _check(
            certificate, problem, recording, ReplayOptions(workers, sample, fresh, progress)
        ):
            answers.append(answer)
    except InvalidError as error:
        answers += [Answer()] * (len(QUESTIONS) - len(answers))
        answers[QUESTIONS.index(error.question) if answers[0].holds else 0] = Answer(False, str(error))
        return Verification(False, claim, str(error), "", *answers)
    replay = answers[-1]
    if replay.holds:
        return Verification(True, claim, "", summarize(covered, certificate), *answers)
    return Verification(None, claim, replay.detail, "", *answers)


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


def _check(
    certificate: Certificate, problem: Problem, recording: Recording | None, options: ReplayOptions
) -> Iterator[Answer]:
    """Yields the `subject` answer, and then the back end's two."""
    backend, facts = BACKENDS[problem.spec.backend], None
    if backend.has_simulator:
        from reinproof_spec.simulators import inspect_simulator

        facts = inspect_simulator(cast(Spec, problem.spec).environment, options.workers)
    require_simulator(certificate.simulator, facts.record if facts else None)
    require_assumptions(certificate, backend.assumptions(problem.spec, facts))
    require_reference(certificate.claim, problem, recording, options.workers)
    files = ", ".join(file.name for model in problem.models.values() for file in model.files)
    files += f", {recording.path.name}" if recording else ""
    yield Answer(True, f"the spec, the assumptions and the digests of {files} match")
    check: Check = resolve_name(backend.check)
    yield from check(problem, certificate.claim, Columns(certificate.evidence), options)
