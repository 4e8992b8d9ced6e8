"""The rules for what a certificate covers: its spec and its assumptions."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from itertools import zip_longest

from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import NetworkQuery, Spec
from reinproof_verify.answers import SubjectError, require
from reinproof_verify.certificate import Certificate
from reinproof_verify.checks import blame


def signed_spec(certificate: Certificate) -> Spec | NetworkQuery:
    with blame(SubjectError):
        spec = parse_spec(certificate.spec_text, "the certificate's spec", certificate.format_version)
    message = f"the claim's backend is {certificate.claim.backend}, but the spec needs {spec.backend}"
    require(certificate.claim.backend == spec.backend, message, SubjectError)
    return spec


def same_spec(own: Spec | NetworkQuery, signed: Spec | NetworkQuery) -> Spec | NetworkQuery:
    """The auditor's own spec, which must ask the certificate's question."""
    require(own == signed, f"the certificate is for another spec: {difference(own, signed)}", SubjectError)
    return own


def require_assumptions(certificate: Certificate, sentences: Sequence[str]) -> None:
    for expected, actual in zip_longest(sentences, certificate.assumptions):
        message = f"the assumptions were altered: expected {expected!r}, found {actual!r}"
        require(actual == expected, message, SubjectError)


def difference(expected: object, actual: object, where: str = "spec") -> str:
    """The first place at which two nested values differ, for a message."""
    parts = [_parts(expected), _parts(actual)]
    if type(expected) is type(actual) and parts[0].keys() == parts[1].keys():
        for key, part in parts[0].items():
            if part != parts[1][key]:
                return difference(part, parts[1][key], f"{where}.{key}")
    if expected is None and is_dataclass(actual):
        return f"{where}: expected no such clause, found one"
    if actual is None and is_dataclass(expected):
        return f"{where}: expected this clause, found none"
    return f"{where}: expected {expected!r:.300}, found {actual!r:.300}"


def _parts(value: object) -> dict[object, object]:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if isinstance(value, tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}
