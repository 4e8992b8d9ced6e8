"""An error and a sigma for each sensor, and events that read `step` and `terminated`."""

import numpy as np
import pytest
from scipy.stats import beta, norm

import reinproof
from reinproof_spec.episodes import AttackBatch, Episodes
from reinproof_spec.episodes.attacker import Attacker
from reinproof_spec.errors import InputError
from reinproof_verify.certificate import read_certificate
from tests.checker.receps.worlds import finding_of, problem_of, write_spec


def ledge(folder, sigma, radius, kind="l2", edge=1.0, **query):
    """One step, which is safe unless the first noisy sensor passes `edge`."""
    return write_spec(
        folder,
        ([[0, 0], [1, 0]], [edge, 0]),
        environment='"RewardLedge-v0"',
        policy=f"(gaussian-noise {sigma}) {{network}} (action argmax)",
        perturbation=f"observation {kind} per-episode",
        **{"horizon": 1, "return_": "(never terminated)", "radius": radius, "episodes": 4000, **query},
    )


def check(path, keys):
    result = reinproof.check(path, key=keys.private, workers=1)
    audit = reinproof.verify(result.certificate, keys.public, spec=path, workers=1)
    assert audit.valid, audit.message
    return read_certificate(result.certificate)


@pytest.mark.parametrize(
    ("sigma", "radius", "kind", "shift", "is_tight"),
    [
        ("[0.5, 10]", "[0.25, 1]", "l2", 0.5, True),
        ("[0.5, 10]", "[0.25, 1]", "l1", 0.5, True),
        ("[0.5, 0]", "[0.25, 0]", "l2", 0.5, True),
        ("[0.5, 10]", "0.25", "l2", 0.5, True),
        ("0.5", "[0.25, 0.1]", "l2", 0.5, True),
        ("[0.5, 0]", "0", "l2", 0, True),
        ("[0.5, 0.1]", "[0.25, 0.1]", "l2", 1, False),
    ],
)
def test_the_shift_is_the_worst_ratio_of_error_to_sigma(tmp_path, keys, sigma, radius, kind, shift, is_tight):
    certificate = check(ledge(tmp_path, sigma, radius, kind, at_least=0.5), keys)
    safe = certificate.evidence["returns"].sum()
    assert safe / 4000 == pytest.approx(norm.cdf(2), abs=0.01)
    expected = norm.cdf(norm.ppf(beta.ppf(0.01, safe, 4001 - safe)) - shift)
    assert certificate.claim.bound == pytest.approx(expected, abs=1e-6)
    assert not is_tight or 0 < norm.cdf(2 - shift) - certificate.claim.bound < 0.03


def test_only_an_error_in_the_sensor_that_is_read_gives_a_violation(tmp_path, keys):
    verdicts = [
        check(ledge(tmp_path, "[0.25, 1]", radius, edge=0.25, at_least=0.5, episodes=400), keys).claim.verdict
        for radius in ("[0.5, 0]", "[0, 2]")
    ]
    assert verdicts == ["violated", "unknown"]


@pytest.mark.parametrize(("kind", "order"), [("l2", 2), ("l1", 1)])
@pytest.mark.parametrize("errors", [[0.01, 3], [0, 3]])
def test_the_attacker_spends_its_budget_in_units_of_the_errors(tmp_path, workers, kind, order, errors):
    rollouts = Episodes(problem_of(ledge(tmp_path, 1, errors, kind)), workers).rollouts
    plan = AttackBatch(np.array([[900.0, 1], [0, -1]]), np.array([2.0]), np.array([3]), np.zeros(1))
    attacker = Attacker(plan, rollouts.spec.perturbation, rollouts.noiseless_policy(), rollouts.limits)
    pushes = np.concatenate([attacker.perturb(np.zeros((1, 2))) for _ in range(5)])
    spent = np.linalg.norm((pushes / np.maximum(errors, 1e-300)).ravel(), order)
    assert 1.9999 < spent <= 2


@pytest.mark.parametrize(("sigma", "radius"), [("[1, 1, 1]", "1"), ("1", "[1, 1, 1]")])
def test_a_list_of_the_wrong_length_is_refused(tmp_path, workers, sigma, radius):
    with pytest.raises(InputError, match=r"has length 3.* the observation has length 2"):
        finding_of(ledge(tmp_path, sigma, radius), workers)


@pytest.mark.parametrize(("last", "chance"), [(0, 0), (1, 1 / 2), (2, 3 / 4)])
def test_an_event_counts_steps_from_the_reset(tmp_path, workers, last, chance):
    event = f"(eventually (and terminated (<= step {last})))"
    finding = finding_of(ledge(tmp_path, 1, 0, edge=0, horizon=5, return_=event), workers)
    assert finding.evidence["returns"].mean() == pytest.approx(chance, abs=0.03)
