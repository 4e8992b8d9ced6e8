"""Ed25519 public keys and their ids."""

import base64
import hashlib
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from reinproof_spec.errors import InputError


def read_trusted_keys(files: Iterable[Path]) -> list[Ed25519PublicKey]:
    keys = [read_public_key(file) for file in files]
    if not keys:
        raise InputError("no key is trusted; give the signer's public key with --trust KEY.pub")
    return keys


def read_public_key(path: Path) -> Ed25519PublicKey:
    """Read an SPKI PEM file or an OpenSSH `.pub` file."""
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        if "PRIVATE KEY-----" in text:
            raise InputError(f"{path}: this is a private key; give the public one, usually {path.name}.pub")
        if "-----BEGIN" in text:
            key: object = serialization.load_pem_public_key(text.encode())
        else:
            key = serialization.load_ssh_public_key(text.encode())
    except OSError as error:
        raise InputError(f"{path}: cannot read the public key: {error.strerror}") from error
    except (ValueError, UnsupportedAlgorithm) as error:
        raise InputError(f"{path}: expected a public key in SPKI PEM or OpenSSH form") from error
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{path}: expected an Ed25519 key, found {type(key).__name__}")
    return key


def key_id(public_key: Ed25519PublicKey) -> str:
    """The fingerprint that `ssh-keygen -l` prints."""
    line = public_key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")
