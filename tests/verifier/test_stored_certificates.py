"""Certificates from a release must verify in every later one."""

import pytest

import reinproof
from testkit.folders import ROOT

FOLDER = ROOT / "certificates" / "examples"
CLAIMS = {
    "cartpole-l2": ("receps", 0.6),
    "highway-action": ("network", None),
    "highway-kinematics": ("tasc", 0.0048),
    "highway-median": ("median-smoothing", 48),
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.cert.json")), ids=lambda path: path.name)
def test_a_stored_certificate_verifies(path):
    audit = reinproof.verify(path, FOLDER / "examples.pub")
    assert audit.valid, audit.message
    assert (audit.verdict, audit.backend, audit.radius) == ("certified", *CLAIMS[path.name.split(".")[0]])


def test_none_has_been_removed():
    assert {path.name for path in FOLDER.glob("*.cert.json")} == {f"{name}.cert.json" for name in CLAIMS}
