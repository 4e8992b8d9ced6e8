"""The file format: what is written is read back, and what is malformed is refused by name."""

import base64
import json
import subprocess
import sys
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from securesystemslib import dsse
from securesystemslib.signer import SSlibKey

from reinproof_spec.errors import InputError, RunError
from reinproof_spec.simulators import SimulatorRecord
from reinproof_verify import certificate as certificate_module
from reinproof_verify import writing
from reinproof_verify.answers import InvalidError
from reinproof_verify.certificate import Annotations, Certificate, Digest, Subject, read_certificate
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from reinproof_verify.keys import key_id, read_public_keys
from tests.verifier.forge import KEY, payload_of, sign, with_claim, with_columns
from tests.verifier.schema import SHIPPED, generated_schema

PLAIN = Certificate(
    format_version=2,
    spec_text="; naïve >>>???\n",
    claim=Claim("certified", "receps", radius=0.25, bound=np.float64(3.5)),
    subjects=(Subject("q.onnx", Digest("ab" * 32), Annotations("q")),),
    assumptions=("None.",),
    simulator=SimulatorRecord("Toy-v0", "1", {"lanes": [1, 2.5]}),
    key_ids=(key_id(KEY.public_key()),),
    evidence={"flags": np.array([True]), "x": np.array([1.0])},
)


@pytest.fixture
def path(tmp_path):
    return sign(payload_of(PLAIN), tmp_path / "plain.cert.json")


def test_a_certificate_reads_back(path):
    assert replace(read_certificate(path), evidence={}) == replace(PLAIN, evidence={})


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "u4", "i1", "i4", "i8", "f2", "f4", "f8", ">f8"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3)])
def test_every_column_type_reads_back(path, dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype).T
    column = read_certificate(sign(payload_of(with_columns(PLAIN, {"x": array})), path)).evidence["x"]
    assert column.dtype == array.dtype.newbyteorder("<")
    np.testing.assert_array_equal(column, array)


def test_a_file_as_people_save_it_reads_the_same(path):
    envelope = json.loads(path.read_text())
    envelope["payload"] = base64.urlsafe_b64encode(payload_of(PLAIN)).decode()
    assert set("-_") & set(envelope["payload"])
    path.write_text(json.dumps(envelope | {"note": 1}, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert read_certificate(path).spec_text == PLAIN.spec_text


def test_securesystemslib_verifies_the_envelope(path):
    key = SSlibKey.from_crypto(KEY.public_key(), keyid=key_id(KEY.public_key()))
    assert list(dsse.Envelope.from_dict(json.loads(path.read_text())).verify([key], 1)) == [key.keyid]


def test_the_shipped_schema_is_that_of_the_structs():
    schema = json.loads(SHIPPED.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema == json.loads(json.dumps(generated_schema()))


ONE = b'"shape":[1],"data":"AAAAAAAA8D8="'


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"radius":0.25', b'"radius":9,"radius":0.25', "key 'radius' is repeated"),
        (b"0.25", b"NaN", "NaN is not finite"),
        (b"2.5", b"-1e999", "-1e999 is not finite"),
        (b"0.25", b"1" + b"0" * 400, "malformed"),
        (b"0.25", b"1" * 5000, "not JSON"),
        (b"0.25", b'"big"', "radius"),
        (b"2.5", b"[" * 100_000 + b"]" * 100_000, "not JSON"),
        (b"2.5", b"[]," * 4_000_000 + b"0", "commas and brackets, and the limit is 8,000,000"),
        (b"None.", rb"\ud800", "malformed"),
        (b"None.", b"\xff", "not JSON"),
        (b'"spec"', b'"key":"mine","spec"', "unknown field `key`"),
        (b'"format_version":2', b'"format_version":0', "format_version"),
        (b"urn:reinproof:certificate", b"urn:other", "predicateType"),
        (b"Statement/v1", b"Statement/v0.1", "_type"),
        (b"abab", b"ABAB", "sha256"),
        (b'"f64"', b'"object"', "type"),
        (ONE, ONE.replace(b"[1]", b"[2]"), r"shape \[2\] takes 16 bytes, found 8"),
        (ONE, ONE.replace(b"[1]", b"[-1]"), "shape"),
        (ONE, b'"shape":[0,2000000000,2000000000],"data":""', "the limit is"),
        (ONE, ONE.replace(b"8D8=", b"8H8="), "column 'x' holds a number that is not finite"),
        (b'"AQ=="', b'"Ag=="', "neither 0 nor 1"),
        (b'"AQ=="', b'"A*=="', "base64"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_statement_is_invalid(path, old, new, cause):
    payload = payload_of(PLAIN)
    assert old in payload
    with pytest.raises(InvalidError, match=f"plain.cert.json: .*{cause}"):
        read_certificate(sign(payload.replace(old, new), path))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"payload":', '"payload":"","payload":', "key 'payload' is repeated"),
        ("in-toto+json", "other+json", "payloadType"),
        ('"payload":"', '"payload":"é', "base64"),
        ('"signatures":[', '"signatures":[' + '{"sig":""},' * 16, "signatures"),
    ],
)
def test_a_malformed_envelope_is_invalid(path, old, new, cause):
    path.write_text(path.read_text().replace(old, new), encoding="utf-8")
    with pytest.raises(InvalidError, match=cause):
        read_certificate(path)


def test_an_oversize_file_is_invalid(path, monkeypatch):
    monkeypatch.setattr(certificate_module, "MAX_CERTIFICATE_BYTES", 100)
    with pytest.raises(InvalidError, match="over 100 bytes"):
        read_certificate(path)


@pytest.mark.parametrize(
    "content", [None, b"", b"(spec-version <1.0>)", b"\xff", b"[1]", b"[" * 100_000], ids=lambda c: str(c)[:9]
)
def test_a_file_that_is_no_certificate_is_bad_input(tmp_path, content):
    if content is not None:
        (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="other: ") as raised:
        read_certificate(tmp_path / "other")
    assert not isinstance(raised.value, InvalidError)


def test_a_later_format_asks_for_an_upgrade(path):
    sign(payload_of(PLAIN).replace(b'"format_version":2', b'"format_version":3'), path)
    with pytest.raises(InputError, match="version 3 needs a newer reinproof") as raised:
        read_certificate(path)
    assert not isinstance(raised.value, InvalidError)


def test_what_could_not_be_read_back_is_not_written(monkeypatch):
    for unwritable in (
        with_claim(PLAIN, bound=float("nan")),
        with_columns(PLAIN, {"x": [np.inf]}),
        with_columns(PLAIN, {"x": np.array([1], np.uint64)}),
    ):
        with pytest.raises(RunError, match="finite"):
            payload_of(unwritable)
    monkeypatch.setattr(writing, "MAX_EVIDENCE_BYTES", 8)
    with pytest.raises(RunError, match="takes 9 bytes"):
        payload_of(PLAIN)


def test_columns_are_widened_and_each_is_accounted_for():
    table = Columns({"a": np.array([255], np.uint8), "b": np.ones((2, 3), np.float16)})
    assert (table.take("a", "u8 u16", 1) + 1).tolist() == [256]
    with pytest.raises(InvalidError, match=r"no use of the columns \['b'\]"):
        table.require_all_taken()
    assert table.take("b", "f16", None, 3).dtype == np.float64
    table.require_all_taken()


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (("y", "f64", 1), "column 'y' is missing"),
        (("x", "f32", 1), "expected type f32, found f64"),
        (("x", "f64", 2), r"expected shape \[2\], found \[1\]"),
        (("x", "f64", 1, None), r"expected shape \[1, any\], found \[1\]"),
    ],
)
def test_a_column_of_another_form_is_invalid(request_, cause):
    with pytest.raises(InvalidError, match=cause):
        Columns(PLAIN.evidence).take(*request_)


PEM = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
OPENSSH = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)


@pytest.mark.parametrize(("form", "comment"), [(PEM, ""), (OPENSSH, " naïve key\n")])
def test_public_keys_read_in_both_forms(tmp_path, form, comment):
    text = KEY.public_key().public_bytes(*form).decode() + comment
    (tmp_path / "k.pub").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_public_keys(tmp_path / "k.pub")[0] == KEY.public_key()


@pytest.mark.parametrize("forms", [(PEM, PEM), (OPENSSH, OPENSSH), (PEM, OPENSSH), (OPENSSH, PEM)])
def test_every_key_of_a_file_is_read_and_none_in_a_comment(tmp_path, forms):
    keys = [ed25519.Ed25519PrivateKey.generate().public_key() for _ in range(3)]
    first, second = (key.public_bytes(*form).decode() for key, form in zip(keys, forms, strict=False))
    revoked = "".join(f"# {line}\n" for line in keys[2].public_bytes(*forms[0]).decode().splitlines())
    other_kind = ec.generate_private_key(ec.SECP256R1()).public_key().public_bytes(*forms[0]).decode()
    text = f"# the team's keys\n\n{revoked}{other_kind}\n{first}\n\nSince May:\n  {second}"
    (tmp_path / "k.pub").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_public_keys(tmp_path / "k.pub") == keys[:2]
    (tmp_path / "k.pub").write_text(f"{first.strip()}\n{second[:-30]}")
    with pytest.raises(InputError, match=f"k.pub:{len(first.splitlines()) + 1}: expected a public key"):
        read_public_keys(tmp_path / "k.pub")


def test_the_key_id_is_the_openssh_fingerprint():
    key = ed25519.Ed25519PrivateKey.generate().public_key()
    digest = serialization.ssh_key_fingerprint(key, hashes.SHA256())
    assert key_id(key) == "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def test_other_keys_are_refused(tmp_path):
    private = KEY.private_bytes(PEM[0], serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for content, cause in [
        (private, "private key"),
        (ec.generate_private_key(ec.SECP256R1()).public_key().public_bytes(*PEM), "expected an Ed25519 key"),
        (b"\xff\xfe", "SPKI PEM or OpenSSH"),
        (b"", "SPKI PEM or OpenSSH"),
    ]:
        (tmp_path / "k").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read_public_keys(tmp_path / "k")
    with pytest.raises(InputError, match="absent: cannot read"):
        read_public_keys(tmp_path / "absent")


def test_reading_imports_nothing_heavy():
    program = "import sys, reinproof_verify.certificate, reinproof_verify.keys; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"scipy", "onnx", "onnxruntime", "gymnasium", "torch"} & set(modules.split())
