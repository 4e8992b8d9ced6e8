"""A newcomer's three jobs, in order: write a spec, have it audited, and gate CI on it."""

import shutil

import pytest

import reinproof
from reinproof_verify.wording import rounded_down
from testkit.projects import WEAKENED
from tests.checker.cli.pages import Page


def test_from_a_model_to_a_gate_that_catches_a_weaker_one(project, run, run_pytest, tmp_path):
    def passes(*words):
        ran = run(*words)
        assert ran.status == 0, ran
        return ran.out

    passes("init", "models/policy.onnx", "--env", "CartPole-v1", "--question", "safety")
    spec = project.folder / "policy.rlspec"
    text = spec.read_text().replace("0.2094", "0.09")
    query = "(certify-safety (horizon 6) (seeds 0) (radius 0.1) (search-up-to 0.2))"
    spec.write_text(text[: text.index("(certify-safety")] + query)
    assert "stay safe for 6 steps" in passes("lint", "policy.rlspec", "--workers", 1)
    passes("keygen", "team.key")
    assert "an attack of" in passes(
        "check", "policy.rlspec", "--key", "team.key", "--out", "baseline", "--workers", 1
    )

    auditor = tmp_path / "auditor"
    auditor.mkdir()
    for file in ("baseline/policy.cert.json", "models/policy.onnx", "team.key.pub"):
        shutil.copy(file, auditor)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(auditor)
        passes("verify", "policy.cert.json", "--trust", "team.key.pub", "--workers", 1)
        passes("report", "policy.cert.json", "--trust", "team.key.pub", "-o", "page.html", "--workers", 1)
        passes("export-vnnlib", "policy.cert.json", "--sample", 2, "--workers", 1)
    assert len((auditor / "policy-vnnlib" / "instances.csv").read_text().splitlines()) == 2
    assert "Verified." in Page((auditor / "page.html").read_text()).text

    regress = (
        "regress",
        "--baseline",
        "baseline",
        "--trust",
        "team.key.pub",
        "policy.rlspec",
        "--workers",
        1,
    )
    gate = ("policy.rlspec", "--rlspec-baseline=baseline", "--rlspec-trust=team.key.pub")
    assert "unchanged" in passes(*regress)
    assert run_pytest(*gate).status == 0

    project.set_policy(WEAKENED)
    for ran in (run(*regress), run_pytest(*gate)):
        old, new = (
            reinproof.show(f"{folder}/policy.cert.json").contents.claim for folder in ("baseline", ".")
        )
        assert ran.status == 1
        assert all(
            part in ran.out for part in ("policy.rlspec", rounded_down(old.radius), rounded_down(new.radius))
        )
