import filecmp
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import reinproof
from reinproof.backends import BACKENDS
from reinproof.commands.regression.judgement import judge_returns
from reinproof.commands.regression.returns import fell_significantly
from reinproof_verify.clean_episodes import CleanEpisodes
from reinproof_verify.safety.evidence import read_starts
from reinproof_verify.wording import rounded_down
from testkit.folders import ROOT
from testkit.projects import BALANCING, REWARD, SAFETY, WEAKENED, resign, write_linear_model

FORMAT_1 = ROOT / "tests" / "verifier" / "format1" / "gate"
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
        assert re.search(
            r"seed \d: the radius was [\d.]+ and is [\d.]+; with an attack of .* at step \d", text
        )
    (fallen, *_) = regress("safety.rlspec", "--json").objects[0]["falls"]
    shown = reinproof.show("safety.cert.json")
    start = read_starts(shown.spec, shown.contents.evidence)[fallen["seed"]]
    assert (fallen["now"], fallen["step"]) == (new.radius, len(start.counterexample.actions))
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


def test_a_more_robust_model_whose_return_collapsed_is_a_regression(baselined, regress, run_pytest, keys):
    baselined.set_policy((0, -1, 0, 1))
    ran = regress("safety.rlspec", "--json")
    (found,) = ran.objects
    assert changes(ran) == (1, ["regressed"])
    assert found["radius"] > 2 * found["baseline"]["radius"]
    assert (found["baseline"]["clean_return"], round(found["clean_return"])) == (500, 76)
    assert sorted(fall["seed"] for fall in found["falls"]) == list(range(32))
    worst = found["falls"][0]
    assert (worst["figure"], worst["was"], worst["now"]) == ("return", 500, worst["step"])

    ran = regress("safety.rlspec", "--junit", "j.xml", "--markdown", "summary.md")
    failure = ElementTree.parse("j.xml").find(".//failure").text
    tested = run_pytest("safety.rlspec", "--rlspec-baseline=baseline", f"--rlspec-trust={keys.public}")
    seed = f"seed {worst['seed']}: the return was 500 and is {worst['step']}"
    for text in ran.out, failure, (baselined.folder / "summary.md").read_text(), tested.out:
        assert "the return fell from 500 to 76.09" in text
        assert f"{seed}; the episode ends at step {worst['step']} (was 500)" in text


def test_an_equally_good_model_passes(baselined, regress):
    baselined.set_policy((0.05, 0.3, 3, 1.1))
    ran = regress("safety.rlspec", "reward.rlspec", "--json")
    assert (ran.status, [it["falls"] for it in ran.objects]) == (0, [[], []])


@pytest.mark.parametrize("count", [6, 32])
def test_noise_between_seeds_is_rarely_a_fall_and_a_collapse_always_is(count):
    generator = np.random.default_rng(0)

    def episodes(returns):
        return CleanEpisodes(np.asarray(returns, float), np.ones(count, int))

    def alarms(old, new, trials=300):
        pairs = [(old(), new()) for _ in range(trials)]
        for before, after in pairs[:20]:
            if before.std() and after.std():
                chance = stats.ttest_ind(before, after, equal_var=False, alternative="greater").pvalue
                assert fell_significantly(episodes(before), episodes(after)) == (chance < 0.01)
        return np.mean([judge_returns(*map(episodes, pair), 0.02).change == "regressed" for pair in pairs])

    def swing():
        return -generator.exponential(150, count)

    def drive():
        return np.where(generator.random(count) < 0.1, 8, 22) + generator.normal(0, 1, count)

    def balance():
        return np.minimum(generator.normal(520, 60, count), 500)

    assert max(alarms(same, same) for same in (swing, drive, balance)) <= 0.02
    assert alarms(balance, lambda: generator.normal(30, 15, count)) == 1
    assert judge_returns(episodes([1e308] * count), episodes([-1e308] * count), 0.02).change == "regressed"
    assert judge_returns(episodes([100] * count), episodes([99] * count), 0.02).change != "regressed"
    assert judge_returns(episodes([100] * count), None, 0.02).change == "inconclusive"


def test_it_fails_wherever_check_would(baselined, regress, issued, keys, run_pytest):
    shutil.copy(issued.folder / "broken.rlspec", ".")
    shutil.copy(issued.folder / "broken.cert.json", "baseline")
    ran = regress("broken.rlspec", "--junit", "j.xml", "--markdown", "summary.md")
    assert (ran.status, ran.out.startswith("violated (unchanged)")) == (1, True)
    assert reinproof.show("broken.cert.json").summary in ElementTree.parse("j.xml").find(".//failure").text
    assert "**violated (unchanged)**" in (baselined.folder / "summary.md").read_text()
    assert (
        run_pytest("broken.rlspec", "--rlspec-baseline=baseline", f"--rlspec-trust={keys.public}").status == 1
    )
    baselined.set_policy((0.05, 0.3, 3, 1))
    assert changes(regress("broken.rlspec", "--json")) == (1, ["held"])


def test_an_empty_baseline_is_searched_again_and_passes_nothing(project, regress, keys):
    empty = reinproof.check("reward.rlspec", out="baseline", key=keys.private, workers=1, timeout=1e-6)
    assert (empty.verdict, empty.bound, empty.clean_return) == ("unknown", None, None)
    ran = regress("reward.rlspec", "--json", "--timeout", 1e-6)
    assert (ran.status, ran.objects[0]["verdict"]) == (3, "unknown")
    assert changes(regress("reward.rlspec", "--json")) == (0, ["improved"])


def test_old_models_beside_a_baseline_are_replayed(baselined, keys):
    shutil.copy("baseline/safety.cert.json", ".")
    shutil.copytree("models", "old")
    baselined.set_policy((0.05, 0.3, 3, 1.1))
    (comparison,) = reinproof.regress("safety.rlspec", ".", keys.public, workers=1)
    assert (comparison.status, "signature holds" in comparison.reason) == (0, False)
    audit = reinproof.verify("safety.cert.json", keys.public, workers=1)
    assert (audit.valid, audit.message.split()[0]) == (False, "models/policy.onnx")


@pytest.mark.parametrize("upgrade", ["", "(allow-termination)"])
def test_a_format_1_baseline_is_compared_and_never_taken_as_it_is(project, run, upgrade):
    def regress():
        words = ("--baseline", "baseline", "--trust", FORMAT_1 / "gate.key.pub", "--workers", 1, "--json")
        return run("regress", "pole.rlspec", *words)

    (project.folder / "baseline").mkdir()
    text = reinproof.show(shutil.copy(FORMAT_1 / "pole.cert.json", "baseline")).contents.spec_text
    project.write(
        "pole.rlspec",
        text.replace("(history 1)", "(history 1 (pad first))").replace("(seeds", f"{upgrade} (seeds"),
    )
    shutil.copy(FORMAT_1 / "pole.onnx", ".")
    ran = regress()
    assert (*changes(ran), "the return was 500 and is 500" in ran.objects[0]["reason"]) == (0, ["held"], True)
    assert reinproof.show("pole.cert.json").contents.format_version == 2

    write_linear_model(project.folder / "pole.onnx", [[0, 1, 0, -1], [0, -1, 0, 1]])
    ran = regress()
    assert (*changes(ran), "no return to compare" in ran.objects[0]["reason"]) == (0, ["held"], True)
    shutil.copy(FORMAT_1 / "pole.onnx", "baseline")
    assert changes(regress()) == (1, ["regressed"])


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
