"""`lint`, `check`, `verify` and `regress` on specs with `(all-starts)`."""

from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest

import reinproof
from reinproof.backend import Run
from reinproof.backends import BACKENDS
from reinproof.commands.regression.comparison import brief
from reinproof.reach.certification import certify
from reinproof_spec.executors import InProcess
from reinproof_spec.language import read_spec
from reinproof_spec.models import Model
from reinproof_spec.problem import load_problem
from reinproof_verify.claim import Claim
from testkit.equations import WALK, classic, spec_text
from testkit.folders import ROOT
from testkit.models import Net, write_mlp
from tests.checker.reach.test_certification import BRIEF
from tests.spec.models.test_one_meaning import reversed_normalisation

FAR = "(declare-unsafe (> (abs x) 1))"
PAIR = """(declare-state x Real []) (declare-state y Real []) (declare-action u Real [] -10 10)
(starts (and (<= (abs x) 0.1) (== y 5))) (next x (+ x u)) (next y y) (observe x y)"""


@pytest.fixture
def write(tmp_path):
    """With the gain g, an error e moves the walk to (1 + g) x + g e."""

    def write(gains, radius="0.1", plant=WALK, requirement=FAR, horizon=5, starts="", more=""):
        write_mlp(tmp_path / "policy.onnx", [([gains], [0])])
        query = f"(horizon {horizon}) (all-starts {starts}) (radius {radius}) {more}"
        (path := tmp_path / "walk.rlspec").write_text(spec_text(plant, requirement, query))
        return path

    return write


def findings(path, level):
    return {it.topic: it.message for it in reinproof.lint(path, workers=1).findings if it.level == level}


def test_lint_describes_a_sound_spec(write):
    preflight = reinproof.lint(write([-1]), workers=1)
    assert {it.level for it in preflight.findings} == {"ok"}
    said = {it.topic: it.message for it in preflight.findings}
    assert said["starts"] == "They have x from -0.1 to 0.1. None is unsafe."
    assert (
        "10 runs" in said["policy"] and "no failure" in said["attack"] and "1 state variable" in said["cost"]
    )


@pytest.mark.parametrize(
    ("gain", "options", "topic", "words"),
    [
        (-1, {"requirement": "(declare-unsafe (>= x 0.1))", "radius": 0}, "starts", "x = 0.1 is unsafe"),
        (-1, {"requirement": "(declare-goal (< x 0.05))"}, "starts", "is in the goal"),
        (1, {}, "policy", "leads to an unsafe state at step 4"),
        (-1, {"radius": 1.5}, "attack", "at radius 1.5 found a violation"),
    ],
)
def test_lint_warns_of_what_fails(write, gain, options, topic, words):
    assert words in findings(write([gain], **options), "warning")[topic]


def test_lint_refuses_equations_that_differ_only_in_the_named_starts(write):
    equations = (ROOT / "specs/reinproof_spec/language/dynamics/equations/pendulum.rlspec").read_text()
    wrong = equations.replace("(next S[1] speed)", "(next S[1] (ite (> S[0] 500) 0 speed))")
    plant, requirement = f"{classic('Pendulum-v1')}\n{wrong}", "(declare-unsafe (> (abs S[1]) 7))"
    path = write([0, 0, 0], 0, plant, requirement, 1, "(and (== S[0] 600) (== S[1] 1))")
    assert "the equations disagree with Pendulum-v1" in findings(path, "error")["simulator"]


def test_a_reference_and_each_sensors_error_pass_through_check_and_verify(write, keys, tmp_path):
    upright, requirement = "(and (<= (abs S[0]) 0.05) (== S[1] 0))", "(declare-unsafe (> (abs S[0]) 0.2))"
    gains, env = np.float32([0, -8, -2]), gymnasium.make("Pendulum-v1")
    reinproof.record(lambda seen: np.clip([seen @ gains], -2, 2), env, tmp_path / "agent.npz")

    def check(gains, errors):
        path = write(gains, errors, classic("Pendulum-v1"), requirement, 15, upright)
        path.write_text(path.read_text() + '(declare-reference "agent.npz")')
        result = reinproof.check(path, key=keys.private, workers=1)
        assert reinproof.verify(result.certificate, keys.public, workers=1).valid
        return result.claim

    claim = check(gains, "[5, 0.01, 0.02]")  # the policy ignores the first sensor
    assert (claim.verdict, claim.backend, claim.radius) == ("certified", "reach", 1) and claim.reference_steps
    assert check(gains, "[0.01, 5, 0.02]").verdict == "violated"
    with pytest.raises(reinproof.InputError, match=r"agent\.npz"):
        check(gains / 2, "[5, 0.01, 0.02]")


def test_a_model_that_the_optimiser_changes_is_never_certified(write, keys, tmp_path):
    """The standard's action is 0 on the starts, and that of the faulty rewrite is unsafe."""
    path, net = write([0, 0], plant=PAIR), Net([1, 2])
    net.save(
        tmp_path / "policy.onnx",
        net.Relu(net.MatMul(reversed_normalisation(net, net.input), [[-3.0], [0.0]])),
    )
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    if session.run(None, {net.input: np.float32([[0, 5]])})[0].item() < 1:
        pytest.skip("this onnxruntime does not make the faulty rewrite")
    with pytest.raises(reinproof.InputError, match="ONNX standard"):
        reinproof.check(path, key=keys.private, workers=1)


def test_the_meanings_are_compared_where_the_proof_goes(write, monkeypatch):
    """No probe of the model, and no start, comes near the sets of the later steps."""
    plant = (
        "(declare-state x Real []) (declare-action u Real []) (starts (== x 0)) (next x 12345) (observe x)"
    )
    path = write([0], plant=plant, requirement="(declare-unsafe (< x -1))", horizon=3)
    problem, honest = load_problem(read_spec(path)), Model.results_in_onnxruntime

    def differs_there(model, rows, is_batched):
        return [found + (abs(rows - 12345) < 1) for found in honest(model, rows)]

    assert certify(problem, Run(InProcess())).claim.verdict == "certified"
    monkeypatch.setattr(Model, "results_in_onnxruntime", differs_there)
    with pytest.raises(reinproof.InputError, match="two meanings"):
        certify(problem, Run(InProcess()))


def test_regress_says_why_the_radius_and_the_return_fell(write, keys, tmp_path, monkeypatch):
    """At one step the radius is (1 - 0.1 |1 + g|) / |g|."""
    monkeypatch.setattr("reinproof.reach.certification.certify", partial(certify, budget=BRIEF))
    options = {"plant": f"{WALK} (reward (- (abs x)))", "horizon": 1, "more": "(search-up-to 2)"}
    reinproof.check(write([-1], **options), key=keys.private, out=tmp_path / "old", workers=1)
    path = write([-2], **options)
    (found,) = reinproof.regress([path], tmp_path / "old", keys.public, key=keys.private, workers=1)
    assert found.change == "regressed"
    assert (found.baseline.radius, found.result.claim.radius) == pytest.approx((1, 0.45), rel=0.05)
    for words in ("the radius fell", "from x = ", "an unsafe state at step 1", "the return fell"):
        assert words in found.reason


def test_a_proved_share_is_compared_only_with_another():
    most, few = (Claim("unknown", "reach", bound=share) for share in (0.75, 0.25))
    whole, compare = Claim("unknown", "reach", radius=0.001), BACKENDS["reach"].compared_figures
    assert compare(most, few) == ("proved share of the starts", 0.75, 0.25)
    assert compare(whole, most) == ("radius", 0.001, None)
    assert compare(most, whole) == ("radius", None, 0.001)
    assert brief(most) == "unknown, proved share of the starts 0.75"


@pytest.mark.slow
def test_the_demo_is_safe_for_ever(keys, tmp_path):
    spec = ROOT / "specs" / "examples" / "lane-keeping.rlspec"
    result = reinproof.check(spec, key=keys.private, out=tmp_path, workers=1)
    assert (result.verdict, result.backend) == ("certified", "reach")
    assert reinproof.verify(result.certificate, keys.public, spec=spec, workers=1).valid
