"""Writes a certificate's bytes, for whoever issues one. Verifying never imports this module."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Final

import msgspec
import numpy as np

from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import FORMAT_VERSION
from reinproof_spec.limits import MAX_EVIDENCE_BYTES
from reinproof_verify.certificate import (
    PAYLOAD_TYPE,
    Annotations,
    Digest,
    Envelope,
    Predicate,
    Signature,
    Statement,
    Subject,
)
from reinproof_verify.claim import Claim, Evidence
from reinproof_verify.columns import COLUMN_TYPES, Column

if TYPE_CHECKING:
    from reinproof_spec.models import Model
    from reinproof_spec.reference.recording import Recording
    from reinproof_spec.simulators import SimulatorRecord

STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE: Final = "urn:reinproof:certificate"


def subjects_of(models: Mapping[str, Model], recording: Recording | None = None) -> tuple[Subject, ...]:
    """Every file of every network, in the order of the networks' names, and then the reference."""
    reference = (
        (Subject(recording.path.name, Digest(recording.sha256), Annotations(None)),) if recording else ()
    )
    networks = tuple(
        Subject(file.name, Digest(file.sha256), Annotations(network))
        for network in sorted(models)
        for file in models[network].files
    )
    return networks + reference


def build_statement(
    spec_text: str,
    subjects: Sequence[Subject],
    claim: Claim,
    evidence: Evidence,
    assumptions: Sequence[str],
    simulator: SimulatorRecord | None,
) -> bytes:
    """The payload to sign. Equal arguments give equal bytes."""
    # JSON would silently turn a figure that is not finite into null.
    if any(isinstance(value, float) and not math.isfinite(value) for value in msgspec.structs.astuple(claim)):
        raise RunError(f"the claim holds a figure that is not finite: {claim}")
    columns = encode_evidence(evidence)
    predicate = Predicate(FORMAT_VERSION, spec_text, claim, simulator, tuple(assumptions), columns)
    statement = Statement(STATEMENT_TYPE, tuple(subjects), PREDICATE_TYPE, predicate)
    return msgspec.json.encode(statement, enc_hook=lambda scalar: scalar.item())


def build_envelope(payload: bytes, key_id: str, signature: bytes) -> bytes:
    """The certificate's file."""
    signatures = (Signature(base64.b64encode(signature).decode(), key_id),)
    return msgspec.json.encode(Envelope(PAYLOAD_TYPE, base64.b64encode(payload).decode(), signatures)) + b"\n"


def encode_evidence(evidence: Evidence) -> dict[str, Column]:
    size = sum(array.nbytes for array in evidence.values())
    if size > MAX_EVIDENCE_BYTES:
        raise RunError(f"the evidence takes {size:,} bytes, and the limit is {MAX_EVIDENCE_BYTES:,}")
    columns = {}
    for name, array in sorted(evidence.items()):
        little_endian = array.astype(array.dtype.newbyteorder("<"), copy=False)
        if little_endian.dtype.str not in COLUMN_TYPES or not np.isfinite(array).all():
            raise RunError(
                f"evidence column {name!r} is not a finite array of a type in {list(COLUMN_TYPES.values())}"
            )
        columns[name] = Column(COLUMN_TYPES[little_endian.dtype.str], array.shape, little_endian.tobytes())
    return columns
