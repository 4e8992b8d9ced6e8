"""Claims about a policy with no added noise."""

import pytest

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from testkit.models import write_mlp
from tests.checker.receps.test_sensor_errors import check
from tests.checker.receps.worlds import finding_of

BALANCE = [([[0, 0, 0, 0], [0.1, 0.5, 3, 1.5]], [0, 0])]
POLE = '"CartPole-v1"', "argmax"
CAR = '"MountainCarContinuous-v0"', "continuous"
UPRIGHT = "(horizon 50) (return (never terminated)) (at-least 0.95)"


def unattacked(folder, layers, world, query, attacker=""):
    write_mlp(folder / "bare.onnx", layers)
    (path := folder / "bare.rlspec").write_text(
        f"""(spec-version <1.0>) (declare-environment {world[0]})
        (declare-policy (network q "bare.onnx") (action {world[1]})) {attacker}
        (certify-reward (episodes 200) (confidence 0.99) {query})"""
    )
    return path


@pytest.mark.parametrize(
    ("radius", "attacker"),
    [
        ("", ""),
        ("(radius 0)", ""),
        ("(radius 0)", "(declare-perturbation observation linf per-step)"),
        ("(radius 0)", "(declare-perturbation action l0 per-episode)"),
    ],
)
def test_a_probability_is_the_clopper_pearson_limit(tmp_path, keys, radius, attacker):
    certificate = check(unattacked(tmp_path, BALANCE, POLE, UPRIGHT + radius, attacker), keys)
    assert (certificate.claim.verdict, certificate.claim.radius) == ("certified", 0)
    assert certificate.claim.bound == pytest.approx(0.01 ** (1 / 200), abs=1e-6)
    assert certificate.evidence["curve.radii"].tolist() == [0]


def test_the_sentence_says_that_there_is_no_attack(tmp_path, keys):
    path = unattacked(tmp_path, BALANCE, POLE, "(horizon 50) (return-range 0 50) (at-least 45)")
    result = reinproof.check(path, key=keys.private, workers=1)
    assert "(required: 45) with no attack" in result.summary
    assert "Nothing is claimed under any attack" in result.summary
    assert "randomised" not in result.summary
    reinproof.report([result.certificate], tmp_path / "page.html", workers=1)
    page = (tmp_path / "page.html").read_text()
    assert "Distribution of returns" in page
    assert "l2 attacks" not in page


def test_a_policy_that_fails_is_violated(tmp_path, keys):
    lean = [([[0, 0, 0, 0], [0, 0, 0, 0]], [0, 1])]
    assert check(unattacked(tmp_path, lean, POLE, UPRIGHT), keys).claim.verdict == "violated"


def test_the_sentence_names_the_grid_of_continuous_actions(tmp_path, keys):
    path = unattacked(
        tmp_path, [([[0, 900]], [0])], CAR, "(horizon 200) (return-range -20 100) (at-least 80)"
    )
    result = reinproof.check(path, key=keys.private, workers=1)
    assert result.verdict == "certified"
    assert "rounded to a fine grid" in result.summary


@pytest.mark.parametrize("event", ["never", "eventually"])
def test_a_verdict_that_rests_on_the_grid_is_refused(tmp_path, workers, event):
    # The grid rounds this push to 0, and the bare network's moves the state.
    world = '"replaced"', "continuous"
    path = unattacked(
        tmp_path, [([[0]], [0.0004])], world, f"(horizon 5) (return ({event} (> x 0.001))) (at-least 0.9)"
    )
    plant = """(declare-dynamics (declare-state x Real []) (declare-action u Real [] -1 1)
        (starts (== x 0)) (next x (+ x u)) (observe x))"""
    path.write_text(path.read_text().replace('(declare-environment "replaced")', plant))
    with pytest.raises(InputError, match=r"the bare float32 network averages .* rounding of its actions"):
        finding_of(path, workers)


@pytest.mark.parametrize(
    ("radius", "attacker", "cause"),
    [
        ("(radius 0.1)", "", r"needs \(declare-perturbation"),
        ("(radius [1, 0, 0, 0])", "", r"needs \(declare-perturbation"),
        ("(radius 0.1)", "(declare-perturbation observation l2 per-step)", r"SIGMA\), or write \(radius 0\)"),
        ("", "(declare-perturbation observation l2 per-step)", r"needs \(radius R\)"),
    ],
)
def test_an_attack_needs_noise_and_a_radius(tmp_path, radius, attacker, cause):
    with pytest.raises(InputError, match=cause):
        read_spec(unattacked(tmp_path, BALANCE, POLE, UPRIGHT + radius, attacker))
