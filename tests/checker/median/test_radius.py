"""Certified radii against closed forms, and against the policy that a user deploys."""

import numpy as np
import onnx
import pytest
from scipy.stats import binom

import reinproof
from reinproof.commands.deployment import load_policy
from testkit.models import Net, write_mlp
from tests.checker.median.worlds import DECIDE, LINE, PICTURE, SEE, true_radius

NOISE, MEDIAN = "(gaussian-noise 0.5)", "(median 101)"
AROUND = f"{NOISE} {SEE} {MEDIAN}"

# The stages, the weights of `see` and of `q`, and then a draw's deviation and its slope in the attack.
LINEAR = {
    "plain": (f"{AROUND} {DECIDE}", [1], [1], 0.5, 1),
    "scale": (f"(scale -4) {AROUND} {DECIDE}", [1], [1], 0.5, 4),
    "normalize": (f"(normalize 0 8 100) {AROUND} {DECIDE}", [1], [1], 0.5, 1 / 8),
    "history": (f"(history 4 (pad first)) {AROUND} {DECIDE}", [0.5] * 4, [1], 0.5, 2),
    "all three": (
        f"(scale 3) (history 4 (pad first) with-actions) (normalize 0 2 100) {AROUND} {DECIDE}",
        [0.5, 0, 0, 0] * 4,
        [1],
        0.5,
        3,
    ),
    "scale after the noise": (f"{NOISE} (scale 4) {SEE} (scale 0.25) {MEDIAN} {DECIDE}", [1], [1], 0.5, 1),
    "nothing smoothed": (f"{NOISE} {MEDIAN} {DECIDE}", [1], [1], 0.5, 1),
    "history after the median": (
        f"{AROUND} (history 2 (pad first) with-actions) {DECIDE}",
        [1],
        [0] * 4 + [1, 0, 0, 0],
        0.5,
        1,
    ),
}


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_policy_is_certified_just_below_its_true_radius(desk, name):
    stages, seen, weighed, deviation, slope = LINEAR[name]
    desk.see(seen)
    desk.move_above(1.0, weighed)
    claim, truth = desk.check(desk.spec(stages)).claim, true_radius(1, deviation, slope)
    assert (claim.verdict, claim.confidence) == ("certified", 0.99)
    assert 0.85 * truth <= claim.radius <= truth < claim.attack_radius <= 1.3 * truth


def test_a_policy_needs_no_network_after_its_median(desk):
    write_mlp(desk.folder / "see.onnx", [(np.array([[0.0], [0.0], [1.0]]), np.array([-100.0, 1.0, 0.0]))])
    truth = true_radius(1, 0.5, 1)
    assert 0.85 * truth <= desk.check(desk.spec(AROUND)).claim.radius <= truth


def test_an_integer_image_is_rounded_and_saturated_inside_the_black_box(desk):
    """One dark pixel is read, so half of the samples are the atom 0."""
    net = Net([1, 16, 16], np.uint8)
    pixels = net.Flatten(net.Cast(net.input, to=onnx.TensorProto.FLOAT))
    net.save(desk.folder / "see.onnx", net.dense(pixels, np.eye(1, 256), [0]))
    desk.move_above(20.5)
    spec = desk.spec(f"(gaussian-noise 10) {SEE} {MEDIAN} {DECIDE}", world=PICTURE, attack="clipped")
    claim, truth = desk.check(spec).claim, true_radius(20.5, 10, 1)
    assert 0.85 * truth <= claim.radius <= truth < claim.attack_radius <= 1.4 * truth


def test_an_operator_with_no_bounds_is_smoothed(desk):
    """Floor's samples are all atoms, and reach 1 exactly when the draw does."""
    net = Net([1, 1])
    net.save(desk.folder / "see.onnx", net.Floor(net.input))
    desk.move_above(0.5)
    claim, truth = desk.check(desk.spec(), fresh=True).claim, true_radius(1, 0.5, 1)
    assert 0.85 * truth <= claim.radius <= truth
    assert claim.attack_radius is None


def test_branch_and_bound_recovers_what_a_loose_bound_loses(desk):
    """Q holds its input once, and again as relu(x + c) - relu(x + c), which only splits can cancel."""
    offsets = np.repeat(np.linspace(-0.6, 0.6, 3), 2)
    hidden = (np.ones((7, 1)), np.append(offsets, 10))
    scores = (np.outer([0, 0, 1], [4, -4] * 3 + [1]), np.array([-100.0, 1.0, -10.0]))
    write_mlp(desk.folder / "q.onnx", [hidden, scores])
    certificate, truth = desk.check(desk.spec()), true_radius(1, 0.5, 1)
    assert certificate.evidence["proof.pieces"].any()
    assert 0.85 * truth <= certificate.claim.radius <= truth


def test_the_radius_passes_the_truth_no_more_often_than_the_confidence_allows(desk):
    """With one step and a huge median, only the confidence keeps the requirement from passing."""
    truth = true_radius(1, 0.5, 1, draws=10001, risk=0.4, horizon=1)
    net = Net([1, 1])
    net.save(desk.folder / "see.onnx", net.Max(net.input, net.Floor(net.input)))  # the identity, unattackable
    runs, passed = 60, 0
    with reinproof.Checker(key=desk.keys.private, workers=1) as checker:
        for seed in range(runs):
            spec = desk.spec(
                f"{NOISE} {SEE} (median 10001) {DECIDE}",
                f"(radius {truth * 1.0001}) (seed {seed})",
                terms="(samples 1000) (confidence 0.8) (risk 0.4)",
                scope="(horizon 1) (seeds 0)",
                world=LINE.replace('"toy/Line-v0"', '"toy/Line-v0" (option "max_episode_steps" 1)'),
            )
            passed += checker.check(spec).claim.verdict == "certified"
    assert 0 < passed <= 0.2 * runs


def test_the_deployed_policy_has_the_certified_risk_and_the_counterexample_more(desk):
    desk.see([0.5] * 4)
    terms = "(samples 20000) (confidence 0.99) (risk 0.2)"
    spec = desk.spec(f"(scale 2) (history 4 (pad first)) {NOISE} {SEE} (median 11) {DECIDE}", terms=terms)
    claim, policy, runs = desk.check(spec).claim, load_policy(spec, seed=0), 600

    def falls(attack):
        policy.reset()
        return any(policy(np.array([attack])) != 1 for _ in range(3))

    truth = true_radius(1, 0.5, 4, draws=11, risk=0.2)
    low, high = binom.interval(0.999, runs, 0.2)
    assert low <= sum(falls(truth) for _ in range(runs)) <= high
    assert 0 < sum(falls(claim.radius) for _ in range(runs)) < low
    assert sum(falls(claim.attack_radius) for _ in range(runs)) > high
