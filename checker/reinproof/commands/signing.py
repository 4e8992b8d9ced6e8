"""Private keys: making them, finding them, and signing with them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from reinproof.output.files import PathLike, create_file
from reinproof_spec.errors import InputError, ReinproofError
from reinproof_verify.certificate import signed_bytes
from reinproof_verify.keys import key_id
from reinproof_verify.writing import build_envelope

KEY_VARIABLE = "REINPROOF_KEY"
_PEM_START = "-----BEGIN "


@dataclass(frozen=True)
class KeyPair:
    private: Path
    public: Path
    key_id: str


@dataclass(frozen=True)
class Signer:
    """A private key, and the file of its public half if there is one."""

    key: Ed25519PrivateKey
    public: Path | None = None
    is_default: bool = False

    def sign(self, statement: bytes) -> bytes:
        """Wrap a statement in a signed envelope: the bytes of a certificate."""
        signature = self.key.sign(signed_bytes(statement))
        return build_envelope(statement, key_id(self.key.public_key()), signature)


def keygen(path: PathLike) -> KeyPair:
    """Write a new Ed25519 key to `path` (PKCS#8, mode 0600) and `path`.pub (SPKI). Never overwrites."""
    private, public = Path(path), _public_file(path)
    key = Ed25519PrivateKey.generate()
    try:
        create_file(private, _private_pem(key), 0o600)
    except FileExistsError:
        raise _already_exists(private) from None
    try:
        create_file(public, _public_pem(key))
    except FileExistsError:
        private.unlink()
        raise _already_exists(public) from None
    except ReinproofError:
        private.unlink()
        raise
    return KeyPair(private, public, key_id(key.public_key()))


def default_key_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "reinproof" / "signing.key"


def find_signer(key: PathLike | None) -> Signer:
    """The key that was asked for, else that of REINPROOF_KEY, else the user's own, made on first use."""
    if key is not None:
        return _given_signer(os.fspath(key), origin="--key", label=os.fspath(key))
    if value := os.environ.get(KEY_VARIABLE):
        # A mangled secret would pass for a file name, so messages never quote this value.
        return _given_signer(value, origin=KEY_VARIABLE, label=KEY_VARIABLE)
    return _default_signer()


def _given_signer(file_or_text: str, origin: str, label: str) -> Signer:
    if _PEM_START in file_or_text:
        return Signer(_parse_private_key(file_or_text, origin))
    public = _public_file(file_or_text)
    return Signer(_read_private_key(Path(file_or_text), label), public if public.is_file() else None)


def _default_signer() -> Signer:
    private = default_key_file()
    public = _public_file(private)
    if not private.exists():
        if public.exists() and not private.exists():  # looked at twice: another run may be making both
            raise InputError(f"{private}: your key is gone; restore it, or remove {public} to get a new one")
        with suppress(FileExistsError):
            create_file(private, _private_pem(Ed25519PrivateKey.generate()), 0o600)
    # Whichever run won the race, every run reads the winner's key.
    key = _read_private_key(private, str(private))
    if not public.exists():
        with suppress(FileExistsError):
            create_file(public, _public_pem(key))
    return Signer(key, public, is_default=True)


def _read_private_key(path: Path, label: str) -> Ed25519PrivateKey:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"{label}: cannot read the private key: {error.strerror}; `reinproof keygen KEY` makes one"
        ) from None
    except UnicodeDecodeError:
        raise _not_a_private_key(label) from None
    return _parse_private_key(text, label)


def _parse_private_key(text: str, label: str) -> Ed25519PrivateKey:
    if "PUBLIC KEY-----" in text or text.startswith("ssh-"):
        raise InputError(f"{label}: this is a public key; signing needs the private one, without .pub")
    is_openssh = "OPENSSH PRIVATE KEY" in text
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    try:
        key = load(text.encode(), None)
    except TypeError:
        raise InputError(
            f"{label}: the key has a passphrase; sign with one that has none (`reinproof keygen KEY`)"
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise _not_a_private_key(label) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"{label}: expected an Ed25519 key, found {type(key).__name__}; `reinproof keygen KEY` makes one"
        )
    return key


def _public_file(private: PathLike) -> Path:
    return Path(f"{Path(private)}.pub")


def _private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _public_pem(key: Ed25519PrivateKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def _already_exists(path: Path) -> InputError:
    return InputError(f"{path}: already exists, and keys are never overwritten; choose another name")


def _not_a_private_key(label: str) -> InputError:
    return InputError(f"{label}: expected a private key in PKCS#8 PEM or OpenSSH form")
