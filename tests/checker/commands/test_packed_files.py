"""A `.gz` model or query stands for its unpacked bytes, in every command."""

import gzip
import shutil
import zipfile

import pytest

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import Network
from reinproof_spec.models import load_model
from reinproof_verify.bundles.archive import unpack
from reinproof_verify.model_files import model_digest
from testkit.projects import SAFETY, Project, write_linear_model


def pack(path):
    packed = path.with_name(f"{path.name}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    return packed


@pytest.fixture
def folder(tmp_path):
    return Project(tmp_path).folder


def test_either_form_gives_the_same_certificate_and_bundle(folder, keys):
    model, query, made = folder / "sum.onnx", folder / "unsat.vnnlib", []
    for _ in range(2):
        result = reinproof.check(query, networks=model, key=keys.private)
        assert (result.verdict, result.certificate.name) == ("certified", "unsat.cert.json")
        assert reinproof.verify(result.certificate, trust=keys.public).status == 0
        audit = reinproof.verify(result.certificate, trust=keys.public, spec=query, networks=model)
        assert audit.status == 0
        bundle = reinproof.bundle(result.certificate, folder / "case.zip")
        made.append((result.certificate.read_bytes(), bundle.path.read_bytes()))
        model, query = pack(model), pack(query)
    assert made[0] == made[1]


def test_a_packed_model_is_found_by_its_digest_and_another_of_its_name_is_a_fault(folder, keys):
    result = reinproof.check(folder / "unsat.vnnlib", networks=folder / "sum.onnx", key=keys.private)
    shutil.move(pack(folder / "sum.onnx"), folder / "models" / "renamed.onnx.gz")
    assert reinproof.verify(result.certificate, trust=keys.public).status == 0
    write_linear_model(folder / "sum.onnx", [[5, 5]])
    pack(folder / "sum.onnx")
    assert (
        "sum.onnx.gz is not the certified model"
        in reinproof.verify(result.certificate, trust=keys.public).message
    )


def test_a_spec_names_a_packed_model(folder):
    plain = load_model(Network("q", ""), folder / "models" / "policy.onnx")
    pack(folder / "models" / "policy.onnx")
    (folder / "safety.rlspec").write_text(SAFETY.replace(".onnx", ".onnx.gz"))
    with reinproof.Checker() as checker:
        assert (
            checker.load_problem(read_spec(pack(folder / "safety.rlspec"))).models["q"].files == plain.files
        )


def test_a_session_reuses_a_packed_model_until_it_changes(folder):
    path = pack(folder / "sum.onnx")
    with reinproof.Checker() as checker:
        first = checker.load_model(Network("q", ""), path)
        assert checker.load_model(Network("q", ""), path) is first
        write_linear_model(folder / "sum.onnx", [[5, 5]])
        pack(folder / "sum.onnx")
        assert checker.load_model(Network("q", ""), path).run([[1, 1]]).item() == 10


@pytest.mark.parametrize(
    "damage",
    [lambda it: it[:-9], lambda it: it[:-8] + bytes(8), lambda it: it[:10] + b"\xff" * 30, gzip.decompress],
    ids=["cut", "checksum", "garbled", "plain"],
)
@pytest.mark.parametrize("name", ["sum.onnx", "unsat.vnnlib"])
def test_a_damaged_file_is_named(folder, name, damage):
    path = pack(folder / name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"{name}\.gz: cannot read .* not a gzip file, or a damaged one"):
        load_model(Network("q", ""), path) if name == "sum.onnx" else read_spec(path)


def test_limits_are_on_the_unpacked_bytes(folder, monkeypatch):
    model = pack(folder / "sum.onnx")
    size = len(gzip.decompress(model.read_bytes()))
    monkeypatch.setattr("reinproof_spec.models.files._UNPACKED_ON_TRUST", 10)
    for module in ("reinproof_spec.models.files", "reinproof_verify.model_files"):
        monkeypatch.setattr(f"{module}.MAX_MODEL_BYTES", size + 100)
    assert load_model(Network("q", ""), model).files[0].sha256 == model_digest(model)
    # Cut short, so that reading to its end would give another error.
    model.write_bytes(gzip.compress(bytes(2**21))[:-9][:size])
    with pytest.raises(InputError, match="exceeds the limit"):
        load_model(Network("q", ""), model)
    model.write_bytes(gzip.compress(bytes(2**21))[:-9])
    assert model_digest(model) is None


def test_a_packed_file_in_a_bundle_counts_as_unpacked(folder, monkeypatch):
    monkeypatch.setattr("reinproof_spec.limits.MAX_BUNDLE_BYTES", 2**20)
    with zipfile.ZipFile(folder / "case.zip", "w") as archive:
        archive.writestr("bomb.onnx.gz", gzip.compress(bytes(2**21)))
    with pytest.raises(InputError, match="unpacks to more than its limit"):
        unpack(folder / "case.zip", folder / "opened")
