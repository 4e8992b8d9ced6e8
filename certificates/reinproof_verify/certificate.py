"""The certificate's file: a DSSE envelope around an in-toto statement (docs/format/certificate.md).

Reading checks only that a certificate is well formed. Nothing here says that it is true.
"""

import base64
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final, Literal, TypeVar

import msgspec

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import FORMAT_VERSION
from reinproof_spec.limits import MAX_CERTIFICATE_BYTES, MAX_QUERY_TOKENS
from reinproof_spec.simulators import SimulatorRecord
from reinproof_verify.answers import InvalidError, require
from reinproof_verify.claim import Claim, Evidence
from reinproof_verify.columns import Column, ColumnName, decode_evidence

PAYLOAD_TYPE: Final = "application/vnd.in-toto+json"
_MOST_MARKS = MAX_QUERY_TOKENS  # at most half of a query's tokens are marks

T = TypeVar("T")


class Signature(msgspec.Struct, frozen=True):
    """`keyid` is a hint that nobody signed."""

    sig: str
    keyid: str = ""


class Envelope(msgspec.Struct, frozen=True, rename="camel"):
    """A DSSE envelope. The payload is a Statement in base64."""

    payload_type: Literal["application/vnd.in-toto+json"]
    payload: str
    signatures: Annotated[tuple[Signature, ...], msgspec.Meta(max_length=16)]


class Digest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class Annotations(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`network` is null for the spec's reference."""

    network: str | None


class Subject(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A network's file, or the spec's reference. Its identity is its digest, and not its name."""

    name: str
    digest: Digest
    annotations: Annotations

    @property
    def sha256(self) -> str:
        return self.digest.sha256

    @property
    def network(self) -> str | None:
        return self.annotations.network

    @property
    def is_reference(self) -> bool:
        return self.network is None

    @property
    def role(self) -> str:
        return "reference" if self.is_reference else f"network {self.network}"


class Predicate(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format_version: Literal[1, 2]
    spec: str
    claim: Claim
    simulator: SimulatorRecord | None
    assumptions: tuple[str, ...]
    evidence: dict[ColumnName, Column]


class Statement(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """An in-toto Statement v1."""

    type: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(name="_type")
    subject: Annotated[tuple[Subject, ...], msgspec.Meta(min_length=1)]
    predicate_type: Literal["urn:reinproof:certificate"]
    predicate: Predicate


@dataclass(frozen=True)
class Certificate:
    """A certificate's contents: parsed, and not verified."""

    format_version: int
    spec_text: str
    claim: Claim
    subjects: tuple[Subject, ...]
    assumptions: tuple[str, ...]
    simulator: SimulatorRecord | None
    key_ids: tuple[str, ...]
    evidence: Evidence


def signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding, which is what the key signs."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def read_certificate(path: Path) -> Certificate:
    """Parse a certificate without verifying it. Any fault is an InputError that names the file."""
    try:
        return open_envelope(read_envelope(path), path)
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from error


def read_envelope(path: Path) -> Envelope:
    """A file that is no envelope at all is bad input. A malformed envelope is an InvalidError."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CERTIFICATE_BYTES + 1)
        require(len(data) <= MAX_CERTIFICATE_BYTES, f"the file is over {MAX_CERTIFICATE_BYTES:,} bytes")
        document = _parse_json(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot read the certificate: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a certificate, since it is not JSON: {error}") from error
    if not isinstance(document, dict) or "payload" not in document:
        raise InputError(f"{path}: not a certificate, since it is not a DSSE envelope")
    return _convert(document, Envelope)


def open_envelope(envelope: Envelope, path: Path) -> Certificate:
    try:
        document = _parse_json(decode_base64(envelope.payload).decode())
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"the payload is not JSON: {error}") from error
    match document:
        case {"predicate": {"format_version": int(version)}} if version > FORMAT_VERSION:
            raise InputError(f"{path}: format version {version} needs a newer reinproof")
    statement = _convert(document, Statement)
    predicate = statement.predicate
    return Certificate(
        format_version=predicate.format_version,
        spec_text=predicate.spec,
        claim=predicate.claim,
        subjects=statement.subject,
        assumptions=predicate.assumptions,
        simulator=predicate.simulator,
        key_ids=tuple(signature.keyid for signature in envelope.signatures),
        evidence=decode_evidence(predicate.evidence),
    )


def decode_base64(text: str) -> bytes:
    """DSSE allows both the standard and the URL-safe alphabet."""
    try:
        return base64.b64decode(text.translate(str.maketrans("-_", "+/")), validate=True)
    except ValueError as error:
        raise InvalidError(f"the envelope holds malformed base64: {error}") from error


def _parse_json(text: str) -> Any:
    """Refuse what two JSON readers could read differently, or would fill the memory with tiny values."""
    marks = sum(map(text.count, ",[{"))
    require(
        marks <= _MOST_MARKS, f"the JSON has {marks:,} commas and brackets, and the limit is {_MOST_MARKS:,}"
    )
    return json.loads(text, object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for key, value in pairs:
        require(key not in members, f"the JSON key {key!r} is repeated")
        members[key] = value
    return members


def _finite(text: str) -> float:
    require(math.isfinite(float(text)), f"the JSON number {text[:40]} is not finite")
    return float(text)


def _convert(document: Any, struct: type[T]) -> T:
    # The round trip also refuses lone surrogates, which no terminal or file could take.
    try:
        return msgspec.json.decode(msgspec.json.encode(document), type=struct)
    except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidError(f"the {struct.__name__.lower()} is malformed: {error}") from error
