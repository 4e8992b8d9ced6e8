"""Correctly signed certificates with any content."""

import dataclasses
from pathlib import Path

import msgspec
import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from reinproof_verify.certificate import signed_bytes
from reinproof_verify.keys import key_id
from reinproof_verify.writing import build_envelope, build_statement

KEY = Ed25519PrivateKey.generate()
TRUSTED = [KEY.public_key()]


def payload_of(certificate):
    c = certificate
    return build_statement(c.spec_text, c.subjects, c.claim, c.evidence, c.assumptions, c.simulator)


def sign(payload, path: Path, key=KEY):
    path.write_bytes(build_envelope(payload, key_id(key.public_key()), key.sign(signed_bytes(payload))))
    return path


def with_claim(certificate, **figures):
    return dataclasses.replace(certificate, claim=msgspec.structs.replace(certificate.claim, **figures))


def with_columns(certificate, columns):
    """A list takes the type of the column that it replaces, and None drops the column."""
    evidence = dict(certificate.evidence)
    for name, values in columns.items():
        if values is None:
            del evidence[name]
        else:
            evidence[name] = (
                values if isinstance(values, np.ndarray) else np.array(values, evidence[name].dtype)
            )
    return dataclasses.replace(certificate, evidence=evidence)


def with_entry(certificate, name, index, value):
    column = certificate.evidence[name].copy()
    column[index] = value
    return with_columns(certificate, {name: column})
