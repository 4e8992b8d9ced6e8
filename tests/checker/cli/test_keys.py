import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
)

import reinproof
from reinproof.commands.signing import default_key_file, find_signer
from reinproof_verify.keys import key_id, read_public_keys


def id_of(signer):
    return key_id(signer.key.public_key())


def test_keygen_writes_a_private_key_and_its_public_half(tmp_path, run):
    ran = run("keygen", tmp_path / "new" / "k")
    assert ran.status == 0
    assert stat.S_IMODE((tmp_path / "new" / "k").stat().st_mode) == 0o600
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["k", "k.pub"]
    fingerprint = key_id(read_public_keys(tmp_path / "new" / "k.pub")[0])
    assert fingerprint == id_of(find_signer(tmp_path / "new" / "k"))
    assert fingerprint in ran.out


@pytest.mark.parametrize("existing", ["k", "k.pub"])
def test_keygen_never_overwrites(tmp_path, run, existing):
    (tmp_path / existing).write_text("precious")
    ran = run("keygen", tmp_path / "k")
    assert ran.status == 2
    assert "already exists" in ran.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "precious"}


def test_racing_first_uses_agree_on_one_key():
    start = threading.Barrier(8)

    def first_use(_):
        start.wait()
        return id_of(find_signer(None))

    with ThreadPoolExecutor(8) as threads:
        ids = set(threads.map(first_use, range(8)))
    private = default_key_file()
    assert ids == {key_id(read_public_keys(private.with_suffix(".key.pub"))[0])}
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert len(list(private.parent.iterdir())) == 2


def test_a_lost_public_half_is_remade_and_a_lost_private_one_is_not():
    first = find_signer(None)
    first.public.unlink()
    assert key_id(read_public_keys(find_signer(None).public)[0]) == id_of(first)
    default_key_file().unlink()
    with pytest.raises(reinproof.InputError, match="your key is gone"):
        find_signer(None)


@pytest.mark.parametrize("form", [PrivateFormat.PKCS8, PrivateFormat.OpenSSH])
@pytest.mark.parametrize("as_saved", [bytes, lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n")])
def test_private_keys_are_read_in_both_forms(tmp_path, form, as_saved):
    key = ed25519.Ed25519PrivateKey.generate()
    (tmp_path / "k").write_bytes(as_saved(key.private_bytes(Encoding.PEM, form, NoEncryption())))
    assert id_of(find_signer(tmp_path / "k")) == key_id(key.public_key())


def test_the_variable_holds_a_file_or_a_key_and_yields_to_the_option(keys, tmp_path, monkeypatch):
    for value in (str(keys.private), keys.private.read_text()):
        monkeypatch.setenv("REINPROOF_KEY", value)
        assert id_of(find_signer(None)) == keys.key_id
    other = reinproof.keygen(tmp_path / "other")
    assert id_of(find_signer(other.private)) == other.key_id
    assert not default_key_file().exists()


@pytest.mark.parametrize(
    "mangle", [lambda pem: pem.splitlines()[1], lambda pem: pem[:-30], lambda pem: pem[5:] * 9]
)
def test_a_mangled_secret_is_not_quoted(keys, monkeypatch, mangle):
    pem = keys.private.read_text()
    monkeypatch.setenv("REINPROOF_KEY", mangle(pem).replace("-----BEGIN", "BEGIN"))
    with pytest.raises(reinproof.InputError, match=r"^REINPROOF_KEY: ") as caught:
        find_signer(None)
    assert pem.splitlines()[1][24:44] not in str(caught.value)


def test_wrong_keys_are_told_apart(keys, tmp_path):
    locked = ed25519.Ed25519PrivateKey.generate().private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"secret")
    )
    curve = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
    causes = {
        locked: "has a passphrase",
        curve: "expected an Ed25519 key",
        keys.public.read_bytes(): "is a public key",
        b"\xff\x00": "expected a private key",
        b"": "expected a private key",
    }
    for content, cause in causes.items():
        (tmp_path / "k").write_bytes(content)
        with pytest.raises(reinproof.InputError, match=cause):
            find_signer(tmp_path / "k")
