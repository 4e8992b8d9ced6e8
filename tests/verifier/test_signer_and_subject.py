"""Who signed a certificate, and what it covers."""

import json
import shutil
from dataclasses import replace

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from reinproof_spec.language import parse_spec
from reinproof_verify import verify
from reinproof_verify.answers import Answer, MissingModelError
from reinproof_verify.certificate import Annotations
from reinproof_verify.claim import Claim
from reinproof_verify.keys import key_id
from reinproof_verify.subject import difference
from testkit.models import write_mlp
from tests.verifier.forge import KEY, TRUSTED, payload_of, sign, with_claim
from tests.verifier.walk import HOMING, no_attack, tree_columns, walk

STRANGER = Ed25519PrivateKey.generate()
OTHER = ([[1], [0], [-1]], [-0.5, 0, -0.25])


@pytest.fixture
def path(safe, tmp_path, desk):
    """The certificate alone in a folder, with a model of no particular name below it."""
    (tmp_path / "models").mkdir()
    shutil.copy(desk.folder / "homing.onnx", tmp_path / "models" / "renamed.onnx")
    return sign(payload_of(safe), tmp_path / "walk.cert.json")


def test_any_trusted_key_will_do_and_the_key_id_is_only_a_hint(desk, path):
    path.write_text(path.read_text().replace(key_id(KEY.public_key()), key_id(STRANGER.public_key())))
    result = verify(path, [STRANGER.public_key(), *TRUSTED], workers=desk.workers)
    assert result.valid
    assert result.signer == Answer(True, f"signed by {key_id(KEY.public_key())}")


@pytest.mark.parametrize("trusted", [[], [STRANGER.public_key()]])
def test_an_untrusted_key_is_rejected_before_anything_is_read(desk, path, trusted):
    result = verify(path, trusted, workers=desk.workers)
    assert (result.valid, result.claim, result.signer.holds, result.subject) == (False, None, False, Answer())
    assert "no signature is by a trusted key" in result.message


def test_an_edit_after_signing_is_rejected(desk, safe, path):
    signatures = json.loads(path.read_text())["signatures"]
    edited = json.loads(sign(payload_of(with_claim(safe, radius=9.0)), path).read_text())
    for kept, cause in (signatures, "altered after it was signed"), ([], "no signature is by"):
        path.write_text(json.dumps(edited | {"signatures": kept}))
        result = verify(path, TRUSTED, workers=desk.workers)
        assert result.valid is False
        assert cause in result.signer.detail


def test_a_malformed_certificate_is_invalid_and_not_an_error(desk, safe, path):
    sign(payload_of(safe).replace(b'"radius":1.0', b'"radius":9.0,"radius":1.0'), path)
    result = verify(path, TRUSTED, workers=desk.workers)
    assert (result.valid, result.signer.holds, result.evidence.holds) == (False, True, False)
    path.write_text(path.read_text().replace('"sig":"', '"sig":"!'))
    assert verify(path, TRUSTED, workers=desk.workers).signer.holds is False


def test_a_swapped_model_is_rejected(desk, safe, tmp_path):
    swapped = write_mlp(tmp_path / "homing.onnx", [OTHER])
    (tmp_path / "own.rlspec").write_text(safe.spec_text)
    for options in (
        {"networks": {"q": swapped}},
        {"networks": {"": swapped}},
        {"spec": tmp_path / "own.rlspec"},
    ):
        desk.rejects(safe, "homing.onnx is not the certified model: expected SHA-256", "subject", **options)


def test_the_evidence_cannot_be_signed_over_to_another_model(desk, safe):
    write_mlp(desk.folder / "outward.onnx", [([[-1], [0], [1]], HOMING[1])])
    swapped = desk.issue(walk(policy='(network q "outward.onnx")'), safe.claim, safe.evidence)
    desk.rejects(swapped, "action 0 is not excluded")


def test_two_networks_cannot_trade_places(desk, safe):
    write_mlp(desk.folder / "same.onnx", [([[1]], [0])])
    text = walk(policy='(network p "same.onnx") (network q "homing.onnx")')
    certificate = desk.issue(text, Claim("certified", "tasc", 1.0), tree_columns() | no_attack())
    desk.accepts(certificate)
    traded = {"p": desk.folder / "homing.onnx", "q": desk.folder / "same.onnx"}
    desk.rejects(certificate, "is not the certified model", "subject", networks=traded)


def test_the_subjects_are_the_specs_networks(desk, safe):
    extra = msgspec.structs.replace(safe.subjects[0], annotations=Annotations("r"))
    desk.rejects(replace(safe, subjects=(*safe.subjects, extra)), r"networks \['q', 'r'\]", "subject")


def naming(certificate, file, subject_name):
    subject = msgspec.structs.replace(certificate.subjects[0], name=subject_name)
    return replace(
        certificate, spec_text=certificate.spec_text.replace("homing.onnx", file), subjects=(subject,)
    )


@pytest.mark.parametrize(
    "name", ["{}/q.onnx", "../q.onnx", "a/../../q.onnx", "link/q.onnx", "q.bin", "x" * 300]
)
def test_no_path_in_the_certificate_leads_outside_its_folder(desk, safe, tmp_path, name):
    outside, folder = write_mlp(tmp_path / "q.onnx", [OTHER]), tmp_path / "case"
    (folder / "a").mkdir(parents=True)
    (folder / "link").symlink_to(tmp_path)
    (folder / "q.bin").symlink_to(outside)
    pointing = naming(safe, name.format(tmp_path), name.format(tmp_path))
    with pytest.raises(MissingModelError, match=r"no model in .* Give it with --network"):
        verify(sign(payload_of(pointing), folder / "c.json"), TRUSTED, workers=desk.workers)


@pytest.mark.parametrize("overwritten", ["nets/policy.onnx", "policy.onnx", "exported.onnx"])
def test_a_file_of_the_models_name_must_be_the_model(desk, safe, tmp_path, overwritten):
    path = sign(payload_of(naming(safe, "./nets/policy.onnx", "exported.onnx")), tmp_path / "c.json")
    copy = write_mlp(tmp_path / "old" / "policy.onnx", [HOMING])

    def audit(**options):
        return verify(path, TRUSTED, workers=desk.workers, **options)

    assert audit().subject == Answer(True, f"the spec, the assumptions and the digests of {copy} match")
    assert str(write_mlp(tmp_path / overwritten, [HOMING])) in audit().subject.detail
    write_mlp(tmp_path / overwritten, [OTHER])
    result = audit()
    assert (result.valid, result.subject.holds) == (False, False)
    assert result.message.startswith(f"{tmp_path / overwritten} is not the certified model")
    given = audit(networks={"": copy})
    assert (given.valid, str(copy) in given.subject.detail) == (True, True)


def test_a_file_of_the_models_name_may_be_no_model_at_all(desk, safe, tmp_path):
    (tmp_path / "homing.onnx").write_text("version https://git-lfs")
    result = verify(sign(payload_of(safe), tmp_path / "c.json"), TRUSTED, workers=desk.workers)
    assert (result.valid, "homing.onnx is not the certified model" in result.message) == (False, True)


def test_two_networks_may_have_files_of_one_name(desk, safe):
    write_mlp(desk.folder / "first" / "homing.onnx", [([[1]], [0])])
    text = walk(policy='(network p "first/homing.onnx") (network q "homing.onnx")')
    desk.accepts(desk.issue(text, Claim("certified", "tasc", 1.0), tree_columns() | no_attack()))


def test_external_weights_are_subjects_too(desk, safe, tmp_path):
    folder = desk.folder / tmp_path.name
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    other = write_mlp(folder / "a" / "q.onnx", [OTHER], **external)
    assert write_mlp(folder / "b" / "q.onnx", [HOMING], **external).read_bytes() == other.read_bytes()
    certificate = desk.issue(walk(policy=f'(network q "{folder.name}/b/q.onnx")'), safe.claim, safe.evidence)
    desk.accepts(certificate)
    desk.rejects(certificate, "is not the certified model", "subject", networks={"q": other})
    (folder / "b").rename(folder / "old")
    (folder / "a").rename(folder / "b")
    result = verify(desk.folder / "signed.cert.json", TRUSTED, workers=desk.workers)
    assert "b/q.onnx is not the certified model. If a copy" in result.message


def test_the_auditors_spec_may_differ_in_layout_alone(desk, safe):
    own = desk.folder / "own.rlspec"
    own.write_text(
        "; mine\n" + safe.spec_text.replace("(radius 1)", "(radius\t2/2)"), "utf-8-sig", newline="\r\n"
    )
    desk.accepts(safe, spec=own)


@pytest.mark.parametrize(
    ("stronger", "cause"),
    [
        (walk(horizon=4), "spec.query.horizon: expected 4, found 3"),
        (
            walk("(seeds 0 1) (radius 1) (search-up-to 3)"),
            r"spec.query.starts: expected \(0, 1\), found \(0,\)",
        ),
        (walk(unsafe="(> (abs x) 0.5)"), "spec.query.unsafe.* expected 0.5, found 1.5"),
        (walk(options='(option "wind" 0.5)'), "spec.environment.options"),
    ],
    ids=["horizon", "seeds", "unsafe", "options"],
)
def test_a_weaker_spec_is_rejected(desk, safe, stronger, cause):
    (desk.folder / "own.rlspec").write_text(stronger)
    desk.rejects(safe, f"is for another spec: {cause}", "subject", spec=desk.folder / "own.rlspec")


def test_a_clause_that_only_one_spec_has_is_named_in_words():
    plain = parse_spec(walk(), "plain")
    tied = parse_spec(plain.text + '(declare-reference "agent.npz")', "tied")
    assert difference(plain, tied) == "spec.reference: expected no such clause, found one"
    assert difference(tied, plain) == "spec.reference: expected this clause, found none"


def test_the_spec_must_parse_and_name_the_back_end(desk, safe):
    desk.rejects(replace(safe, spec_text="(spec-version"), "the certificate's spec:1:", "subject")
    desk.rejects(replace(safe, spec_text=safe.spec_text.replace("toy/", "os:")), "spec:2:", "subject")
    desk.rejects(with_claim(safe, backend="receps"), "backend is receps, but the spec needs tasc", "subject")


def test_an_assumption_cannot_be_dropped_added_or_reworded(desk, safe):
    first, *rest = safe.assumptions
    for assumptions in safe.assumptions[:-1], (*safe.assumptions, "Trust us."), (first.lower(), *rest):
        desk.rejects(replace(safe, assumptions=assumptions), "the assumptions were altered", "subject")


def test_a_random_simulator_is_named_among_the_assumptions(desk, safe):
    windy = desk.issue(walk(options='(option "wind" 0.5)'), safe.claim, safe.evidence)
    (added,) = set(windy.assumptions) - set(safe.assumptions)
    assert added.startswith("Since the simulator's steps are random")


def with_record(certificate, **changes):
    return replace(certificate, simulator=msgspec.structs.replace(certificate.simulator, **changes))


def test_the_simulators_record_is_the_specs(desk, safe):
    desk.rejects(replace(safe, simulator=None), "the simulator is recorded as None", "subject")
    desk.rejects(with_record(safe, id="CartPole-v1"), "recorded as CartPole-v1", "subject")
    desk.rejects(with_record(safe, configuration={"edge": 1}), "simulator.configuration", "subject")
