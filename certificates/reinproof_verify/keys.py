"""Ed25519 public keys and their ids."""

import base64
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from reinproof_spec.errors import InputError

_ENTRY = re.compile(
    r"^[ \t]*(?:(?P<pem>-----BEGIN [^-]*-----[^-]*(?:-----END [^-]*-----)?)|(?:ssh|ecdsa|sk)-.*)",
    re.MULTILINE,
)
_EXPECTED = "expected a public key in SPKI PEM or OpenSSH form"


def read_trusted_keys(files: Iterable[Path]) -> list[Ed25519PublicKey]:
    keys = [key for file in files for key in read_public_keys(file)]
    if not keys:
        raise InputError("no key is trusted; give the signer's public key with --trust KEY.pub")
    return keys


def read_public_keys(path: Path) -> list[Ed25519PublicKey]:
    """Every Ed25519 key in a file of SPKI PEM blocks or OpenSSH lines. Other lines are comments."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot read the public key: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: {_EXPECTED}") from error
    if "PRIVATE KEY-----" in text:
        raise InputError(f"{path}: this is a private key; give the public one, usually {path.name}.pub")
    keys = []
    for entry in _ENTRY.finditer(text):
        load = serialization.load_pem_public_key if entry["pem"] else serialization.load_ssh_public_key
        try:
            keys.append(load(entry[0].strip().encode()))
        except (ValueError, UnsupportedAlgorithm) as error:
            line = text.count("\n", 0, entry.start()) + 1
            raise InputError(f"{path}:{line}: {_EXPECTED}") from error
    usable = [key for key in keys if isinstance(key, Ed25519PublicKey)]
    if not usable:
        fault = f"expected an Ed25519 key, found {type(keys[0]).__name__}" if keys else _EXPECTED
        raise InputError(f"{path}: {fault}")
    return usable


def key_id(public_key: Ed25519PublicKey) -> str:
    """The fingerprint that `ssh-keygen -l` prints."""
    line = public_key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")
