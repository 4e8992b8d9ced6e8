"""Certificates from a release must verify in every later one."""

import pytest

import reinproof
from testkit.folders import ROOT

FOLDER = ROOT / "certificates" / "examples"
CLAIMS = {
    "cartpole-l2": (1, "certified", "receps", 0.6),
    "highway-action": (1, "certified", "network", None),
    "highway-kinematics": (1, "certified", "tasc", 0.0048),
    "highway-median": (1, "certified", "median-smoothing", 48),
    "format-2/cartpole-action": (2, "certified", "network", None),
    "format-2/cartpole-median": (2, "certified", "median-smoothing", 0.005),
    "format-2/cartpole-per-step": (2, "certified", "receps", 1),
    "format-2/cartpole-sensors": (2, "certified", "tasc", 15.8),
    "format-2/lane-attacked": (2, "violated", "falsification", None),
    "format-2/lane-keeping": (2, "certified", "reach", 1),
    "format-2/thermostat-fooled": (2, "violated", "reach", None),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_stored_certificate_verifies(name):
    path = FOLDER / f"{name}.cert.json"
    audit = reinproof.verify(path, path.parent / "examples.pub")
    assert audit.valid, audit.message
    version = reinproof.show(path).contents.format_version
    assert (version, audit.verdict, audit.backend, audit.radius) == CLAIMS[name]


def test_none_has_been_removed():
    assert set(FOLDER.rglob("*.cert.json")) == {FOLDER / f"{name}.cert.json" for name in CLAIMS}


@pytest.mark.parametrize(("name", "is_quadratic"), [("activations", False), ("lyapunov", True)])
def test_a_stored_proof_through_the_activations_and_forms_of_format_2_verifies(name, is_quadratic):
    folder = ROOT / "tests" / "verifier" / "format2"
    path = folder / f"{name}.cert.json"
    audit = reinproof.verify(path, folder / "examples.pub", networks=folder / f"{name}.onnx", workers=1)
    assert (audit.valid, audit.verdict) == (True, "certified"), audit.message
    assert (3 in reinproof.show(path).contents.evidence["proof.method"]) == is_quadratic
