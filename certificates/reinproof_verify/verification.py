"""`verify`: who signed a certificate, what it covers, whether its claim follows, and whether it replays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from reinproof_spec.errors import InputError
from reinproof_spec.executors import Executor
from reinproof_spec.language.spec import Spec
from reinproof_spec.models import load_model
from reinproof_spec.problem import Problem
from reinproof_verify.answers import Answer, InvalidError, SignerError, SubjectError, Verification, require
from reinproof_verify.audit import Audit, Progress
from reinproof_verify.backends import BACKENDS
from reinproof_verify.certificate import (
    Certificate,
    Envelope,
    decode_base64,
    open_envelope,
    read_envelope,
    signed_bytes,
)
from reinproof_verify.columns import Columns
from reinproof_verify.keys import key_id
from reinproof_verify.subject import (
    Loader,
    covered_problem,
    covered_spec,
    require_assumptions,
    same_simulator,
)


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
) -> Verification:
    """Check a certificate, stopping at its first fault.

    `spec` holds it to the auditor's own spec and that spec's models, and `networks` gives models by name.
    `sample` replays only that many episodes or sampled starts. `fresh` also tests a sampled claim on a new
    seed. Bad input, and evidence that cannot be replayed on this machine, raise a ReinproofError.
    """
    if sample is not None and sample < 1:
        raise InputError(f"the sample must hold at least 1 episode, not {sample}")
    audit, claim = Audit(workers, sample, fresh, progress), None
    try:
        envelope = read_envelope(certificate_path)
        audit.answers["signer"] = Answer(True, f"signed by {trusted_signer(envelope, trusted_keys)}")
        certificate = open_envelope(envelope, certificate_path)
        claim = certificate.claim
        covered = covered_spec(certificate, spec)
        if BACKENDS[covered.backend].has_simulator:
            workers.warm()  # they load the simulator while this process loads the models
        folder = None if spec else certificate_path.parent
        _check(certificate, covered_problem(certificate, covered, networks, folder, load), audit)
    except InvalidError as error:
        question = error.question if audit.answers else "signer"
        return Verification(False, claim, str(error), **audit.answers | {question: Answer(False, str(error))})
    replay = audit.answers["replay"]
    return Verification(replay.holds, claim, "" if replay.holds else replay.detail, **audit.answers)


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


def _check(certificate: Certificate, problem: Problem, audit: Audit) -> None:
    backend, facts = BACKENDS[problem.spec.backend], None
    if backend.has_simulator:
        facts = same_simulator(certificate, cast(Spec, problem.spec), audit.workers)
    else:
        require(certificate.simulator is None, "a VNN-LIB query has no simulator to record", SubjectError)
    require_assumptions(certificate, problem.spec, facts)
    files = ", ".join(file.name for model in problem.models.values() for file in model.files)
    audit.answers["subject"] = Answer(True, f"the spec, the assumptions and the digests of {files} match")
    resolve_name(backend.check)(problem, certificate.claim, Columns(certificate.evidence), audit)
