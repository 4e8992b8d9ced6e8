import filecmp
import shutil
from xml.etree import ElementTree

import pytest

import reinproof
from reinproof.backends import BACKENDS
from reinproof_verify.wording import rounded_down
from testkit.folders import ROOT
from testkit.projects import BALANCING, REWARD, SAFETY, WEAKENED, resign, write_linear_model

SAMPLED_STARTS = SAFETY.replace(
    "(seeds 0 1) (radius 0.001) (search-up-to 1)",
    "(sample-starts 40) (confidence 0.95) (at-least 0.1) (radius 0.02) (seed 0)",
)


@pytest.fixture
def regress(run, keys):
    return lambda *words: run(
        "regress", "--baseline", "baseline", "--trust", keys.public, "--workers", 1, *words
    )


def changes(ran):
    return ran.status, [it["change"] for it in ran.objects]


def test_an_unchanged_spec_is_verified_and_not_searched(baselined, regress, monkeypatch):
    monkeypatch.setattr(BACKENDS["tasc"], "certifier", lambda *_: pytest.fail("searched"))
    baselined.write("safety.rlspec", f"; a new comment\n{SAFETY}")
    assert changes(regress("safety.rlspec", "--json")) == (0, ["unchanged"])
    assert (baselined.folder / "safety.cert.json").read_bytes() == (
        baselined.folder / "baseline/safety.cert.json"
    ).read_bytes()


def test_a_fall_fails_though_the_requirement_holds_unless_it_is_tolerated(baselined, regress):
    baselined.set_policy(WEAKENED)
    ran = regress("safety.rlspec", "--junit", "j.xml", "--markdown", "summary.md")
    old, new = (reinproof.show(f"{folder}/safety.cert.json").contents.claim for folder in ("baseline", "."))
    assert (ran.status, new.verdict) == (1, "certified")
    failure = ElementTree.parse("j.xml").find(".//testcase[@name='safety.rlspec']/failure").text
    for text in (ran.out, failure, (baselined.folder / "summary.md").read_text()):
        assert rounded_down(old.radius) in text
        assert rounded_down(new.radius) in text
    fall = 1 - new.radius / old.radius
    assert changes(regress("safety.rlspec", "--json", "--tolerance", f"{100 * fall + 1}%")) == (0, ["held"])
    assert changes(regress("safety.rlspec", "--json", "--tolerance", fall - 0.01)) == (1, ["regressed"])


def test_a_radius_for_each_sensor_is_compared_as_a_multiple(project, regress, keys):
    project.write(
        "safety.rlspec", SAFETY.replace("0.001) (search-up-to 1)", "[0, 0, 1e-3, 2e-3]) (search-up-to 999)")
    )
    reinproof.check("safety.rlspec", out="baseline", key=keys.private, workers=1)
    project.set_policy(WEAKENED)
    ran = regress("safety.rlspec", "--json")
    assert changes(ran) == (1, ["regressed"])
    assert "in multiples of the listed errors" in ran.objects[0]["reason"]


def test_a_format_1_baseline_is_of_the_same_spec_and_an_early_end_now_fails_it(project, run):
    released = ROOT / "tests/verifier/format1/termination"
    project.write("early-end.rlspec", reinproof.show(released / "early-end.cert.json").spec.text)
    options = ("--baseline", released, "--trust", released / "signer.pub", "--workers", 1, "--json")
    write_linear_model(project.folder / "always-left.onnx", [[0] * 4, BALANCING])
    assert changes(run("regress", "early-end.rlspec", *options)) == (0, ["held"])
    shutil.copy(released / "always-left.onnx", project.folder)
    assert changes(run("regress", "early-end.rlspec", *options)) == (1, ["regressed"])


def test_a_worse_verdict_fails_at_any_tolerance(project, regress, keys):
    reinproof.check("unsat.vnnlib", networks="sum.onnx", out="baseline", key=keys.private)
    write_linear_model(project.folder / "sum.onnx", [[2, 2]])
    assert changes(regress("unsat.vnnlib", "--network", "sum.onnx", "--tolerance", 1, "--json")) == (
        1,
        ["regressed"],
    )


def test_a_changed_spec_and_a_missing_baseline_never_pass(baselined, regress):
    baselined.write("safety.rlspec", SAFETY.replace("(horizon 6)", "(horizon 2)"))
    shutil.copy("safety.rlspec", "new.rlspec")
    assert changes(regress("safety.rlspec", "--json")) == (3, ["spec changed"])
    assert changes(regress("new.rlspec", "--json")) == (3, ["no baseline"])


def test_other_seeds_raise_no_alarm_and_a_real_fall_does(baselined, regress):
    reasons = []
    for seed in range(1, 7):
        baselined.write("reward.rlspec", REWARD.replace("(seed 0)", f"(seed {seed})"))
        ran = regress("reward.rlspec", "--json", "--tolerance", 0)
        assert ran.status == 0
        reasons.append(ran.objects[0]["reason"])
    assert any("not statistically significant" in reason for reason in reasons)
    baselined.set_policy(WEAKENED)
    ran = regress("reward.rlspec", "--json")
    assert (*changes(ran), ran.objects[0]["verdict"]) == (1, ["regressed"], "certified")


def test_a_share_of_start_states_must_fall_significantly(project, regress, keys):
    project.write("share.rlspec", SAMPLED_STARTS)
    reinproof.check("share.rlspec", out="baseline", key=keys.private, workers=1)
    project.write("share.rlspec", SAMPLED_STARTS.replace("(seed 0)", "(seed 1)"))
    assert regress("share.rlspec", "--tolerance", 0).status == 0
    project.set_policy([-gain for gain in BALANCING])
    assert changes(regress("share.rlspec", "--json")) == (1, ["regressed"])


def test_a_baseline_must_be_signed_by_a_trusted_key_and_be_true(baselined, regress, keys, tmp_path):
    def inflate(statement):
        statement["predicate"]["claim"]["bound"] += 0.01

    file = baselined.folder / "baseline" / "reward.cert.json"
    resign(file, keys.private, inflate)
    assert changes(regress("reward.rlspec", "--json")) == (1, ["invalid baseline"])
    resign(file, reinproof.keygen(tmp_path / "stranger").private, inflate)
    baselined.set_policy(WEAKENED)
    ran = regress("reward.rlspec", "--json")
    assert (*changes(ran), "cannot be trusted" in ran.err) == (2, ["error"], True)
    assert not (baselined.folder / "reward.cert.json").exists()


def test_another_simulator_version_is_searched_again(baselined, regress, keys):
    resign(
        baselined.folder / "baseline/reward.cert.json",
        keys.private,
        lambda it: it["predicate"]["simulator"].update(version="0.1"),
    )
    ran = regress("reward.rlspec", "--json")
    assert (*changes(ran), "0.1" in ran.objects[0]["reason"]) == (0, ["held"], True)


def test_the_baseline_is_never_overwritten(baselined, keys):
    before = shutil.copy("baseline/reward.cert.json", baselined.folder)
    baselined.set_policy(WEAKENED)
    (comparison,) = reinproof.regress("reward.rlspec", ".", keys.public, workers=1)
    assert (comparison.change, str(comparison.result.certificate)) == ("regressed", "latest/reward.cert.json")
    (refused,) = reinproof.regress("reward.rlspec", ".", keys.public, out=".")
    assert "would overwrite the baseline" in refused.reason
    assert filecmp.cmp(before, "baseline/reward.cert.json", shallow=False)


@pytest.mark.parametrize("tolerance", ["2", "-1%", "nan", "some"])
def test_a_tolerance_is_a_share(baselined, regress, tolerance):
    ran = regress("safety.rlspec", f"--tolerance={tolerance}")
    assert (ran.status, "such as 0.02 or 2%" in ran.err) == (2, True)
