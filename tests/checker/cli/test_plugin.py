import runpy
import shutil

import pytest

import reinproof
from reinproof import pytest_plugin
from testkit.projects import SAFETY, WEAKENED


def test_specs_are_collected_only_on_request(project, run_pytest):
    assert "no tests collected" in run_pytest("--collect-only").out
    assert "2 tests collected" in run_pytest("--collect-only", "--rlspec", "-m", "rlspec").out
    assert "1 test collected" in run_pytest("--collect-only", "safety.rlspec").out


def test_failures_show_the_counterexample_the_shortfall_or_the_error(project, run_pytest):
    project.write("crash.rlspec", SAFETY.replace("(radius 0.001)", "(radius 0.9)"))
    project.write(
        "reward.rlspec",
        (project.folder / "reward.rlspec")
        .read_text()
        .replace("at-least 10", "at-least 59.9")
        .replace("episodes 400", "episodes 30000"),
    )
    project.write("typo.rlspec", SAFETY.replace("horizon", "horizen"))
    shutil.copytree("models", "nested/models")
    shutil.copy("safety.rlspec", "nested")
    ran = run_pytest("--rlspec", "--rlspec-out=kept")
    assert (ran.status, "3 failed, 2 passed" in ran.out) == (1, True)
    assert "crash.rlspec: violated" in ran.out
    assert "Counterexample: from seed" in ran.out
    assert reinproof.show("kept/reward.cert.json").contents.claim.verdict == "violated"
    assert "Short of the required 59.9: " in ran.out
    assert "typo.rlspec:6:" in ran.out
    assert (project.folder / "kept/nested/safety.cert.json").exists()
    assert not list(project.folder.glob("*.cert.json"))


def test_a_baseline_makes_a_weaker_model_fail(baselined, run_pytest, keys):
    words = ("reward.rlspec", "--rlspec-baseline=baseline", f"--rlspec-trust={keys.public}")
    assert run_pytest(*words).status == 0
    baselined.set_policy(WEAKENED)
    ran = run_pytest(*words)
    assert (ran.status, "reward.rlspec: regressed: was certified, bound" in ran.out) == (1, True)


def test_a_pytest_older_than_7_is_left_alone_unless_it_asks_for_specs(project, run_pytest, monkeypatch):
    for name in "version_tuple", "StashKey":
        monkeypatch.delattr(pytest, name)
    older = runpy.run_path(pytest_plugin.__file__)
    assert {name for name in older if name.startswith("pytest_")} == {"pytest_addoption", "pytest_configure"}
    project.write("test_other.py", "def test_other(): pass")
    assert "1 passed" in run_pytest("--import-mode=importlib").out
    for word in "--rlspec", "safety.rlspec":
        ran = run_pytest(word)
        assert (ran.status, "needs pytest 7 or later" in ran.err) == (4, True)
