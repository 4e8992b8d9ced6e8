"""Reward under a bound on each step."""

import numpy as np
import pytest
from scipy.stats import norm

import reinproof
from reinproof_spec.episodes import AttackBatch, Episodes
from reinproof_spec.episodes.attacker import Attacker
from reinproof_verify.reward.evidence import read_evidence
from tests.checker.receps.test_sensor_errors import check
from tests.checker.receps.worlds import problem_of, write_spec

STEPS = 4


def tally(folder, kind, sigma, radius, weights, **query):
    """The policy steps off at the last step, if the weighted sum of all its frames has passed 1.5 deviations.

    That is the likelihood ratio test of a constant push, so the worst case is Phi(1.5 - shift) exactly.
    The earlier steps are told apart by the actions in the history, which are zeros at first.
    """
    deviation = np.sqrt(STEPS) * np.linalg.norm(np.multiply(weights, sigma))
    off, history = np.tile([*weights, 100, 0], STEPS), f"(history {STEPS} (pad zeros) with-actions)"
    return write_spec(
        folder,
        ([0 * off, off], [1.5 * deviation + 100 * (STEPS - 1), 0]),
        environment='"RewardLedge-v0"',
        policy=f"(gaussian-noise {sigma}) {history} {{network}} (action argmax)",
        perturbation=f"observation {kind} per-step",
        **{"horizon": STEPS, "return_": "(never terminated)", "radius": radius, "episodes": 3000, **query},
    )


@pytest.mark.parametrize(
    ("kind", "sigma", "radius", "weights", "shift"),
    [
        ("linf", 1, 0.25, [1, 1], 0.25 * 2 * np.sqrt(2)),
        ("l2", 1, 0.25, [3, 4], 0.25 * 2),
        ("linf", [1, 0.5], [0.3, 0.2], [0.3, 0.8], 2 * 0.5),
        ("linf", [1, 0], [0.3, 0], [1, 0], 2 * 0.3),
        ("l2", [1, 0.5], [0.3, 0.2], [0, 1], 2 * 0.4),
    ],
)
def test_the_whole_curve_is_just_below_the_exact_worst_case(
    tmp_path, keys, kind, sigma, radius, weights, shift
):
    certificate = check(tally(tmp_path, kind, sigma, radius, weights, at_least=0.5), keys)
    curve, claim = read_evidence(certificate.evidence).curve, certificate.claim
    assert 0 < norm.cdf(1.5 - shift) - claim.bound < 0.05
    gaps = norm.cdf(1.5 - shift * curve.radii / claim.radius) - curve.values
    assert gaps.min() > 0
    assert gaps.max() < 0.06


@pytest.mark.parametrize(("kind", "shift"), [("linf", 2 * np.sqrt(2) * 0.75), ("l2", 2 * 0.75)])
def test_the_attack_attains_the_worst_case(tmp_path, keys, kind, shift):
    certificate = check(tally(tmp_path, kind, 1, 0.75, [1, 1], at_least=0.6, episodes=1500), keys)
    assert certificate.claim.verdict == "violated"
    assert certificate.evidence["attack.strikes"] == STEPS
    assert certificate.evidence["violation.returns"].mean() == pytest.approx(norm.cdf(1.5 - shift), abs=0.035)


@pytest.mark.parametrize(("kind", "order"), [("linf", np.inf), ("l2", 2)])
def test_the_attacker_uses_each_steps_whole_radius_and_no_more(tmp_path, workers, kind, order):
    rollouts = Episodes(problem_of(tally(tmp_path, kind, 1, [0.01, 3], [1, 1])), workers).rollouts
    plan = AttackBatch(np.array([[900.0, 1], [0, -1]]), np.array([2.0]), np.array([STEPS]), np.zeros(1))
    attacker = Attacker(plan, rollouts.spec.perturbation, rollouts.noiseless_policy(), rollouts.limits)
    for _ in range(STEPS):
        assert 1.9999 < np.linalg.norm(attacker.perturb(np.zeros((1, 2)))[0] / [0.01, 3], order) <= 2


def test_the_sentence_is_in_the_specs_units(tmp_path, keys):
    result = reinproof.check(
        tally(tmp_path, "linf", 1, 0.25, [1, 1], episodes=50), key=keys.private, workers=1
    )
    assert "against linf attacks up to 0.25 per step" in result.summary
