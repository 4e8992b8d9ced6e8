"""Whole runs, whose certificates go through the independent verifier."""

import threading

import numpy as np
import pytest
from scipy.stats import beta, norm

import reinproof
from reinproof_verify.certificate import read_certificate
from reinproof_verify.reward.evidence import read_evidence
from tests.checker.receps.worlds import cartpole, cliff, finding_of, freeway, pendulum, slippery

FALLEN = '(declare-state fallen Bool [] "fallen")'
RUNS = {
    "certified": (lambda folder: cartpole(folder, at_least=20), "certified"),
    "continuous": (lambda folder: pendulum(folder, discount=0.95), "certified"),
    "images": (freeway, "certified"),
    "event": (
        lambda folder: cliff(folder, 3, options=FALLEN, return_="(never fallen)", at_least=0.8),
        "certified",
    ),
    "just short": (lambda folder: cliff(folder, 2.2, radius=1, at_least=0.87), "unknown"),
    "violated unattacked": (lambda folder: cliff(folder, 0, at_least=0.9, episodes=500), "violated"),
    "violated by l2": (lambda folder: cliff(folder, 4.5, radius=5, at_least=0.6), "violated"),
    "violated by l1": (lambda folder: cliff(folder, 4.5, "l1", radius=5, at_least=0.6), "violated"),
    "violated by l0": (lambda folder: slippery(folder, 0.1, actions=3, at_least=0.5), "violated"),
    "clipping disarms the attack": (
        lambda folder: cliff(folder, 4.5, "l2", '(option "limit" 1.0)', "clipped", radius=5, at_least=0.6),
        "unknown",
    ),
    "hockey-stick": (lambda folder: cliff(folder, 3, divergence="hockey-stick", at_least=0.6), "certified"),
    "total-variation": (
        lambda folder: cliff(folder, 3, "l1", divergence="total-variation", at_least=0.5),
        "certified",
    ),
    "renyi": (lambda folder: slippery(folder, 0.4, divergence="renyi", at_least=0.2), "certified"),
}


@pytest.mark.parametrize("name", RUNS)
def test_each_kind_of_run_gets_its_verdict_and_verifies(name, tmp_path):
    write, verdict = RUNS[name]
    path, key = write(tmp_path), reinproof.keygen(tmp_path / "key")
    result = reinproof.check(path, key=key.private, out=tmp_path, workers=1)
    audit = reinproof.verify(result.certificate, trust=[key.public], spec=path, workers=1)
    assert (result.verdict, audit.valid) == (verdict, True), audit.message
    assert ("violation.returns" in read_certificate(result.certificate).evidence) == name.startswith(
        "violated by"
    )


def test_the_curves_bracket_the_true_worst_case_at_every_budget(tmp_path, workers):
    finding = finding_of(cliff(tmp_path, 2, episodes=8000), workers)
    evidence = read_evidence(finding.evidence)
    curve, attack = evidence.curve, evidence.attack_curve
    assert (curve.values < norm.cdf(2 - curve.radii)).all()
    assert curve.values == pytest.approx(norm.cdf(2 - curve.radii), abs=0.06)
    assert curve.values[curve.radii == 1].tolist() == [finding.claim.bound]
    assert attack.values == pytest.approx(norm.cdf(2 - attack.radii), abs=0.15)


def test_an_event_gets_the_clopper_pearson_limit(tmp_path, workers):
    finding = finding_of(cliff(tmp_path, 1, options=FALLEN, return_="(never fallen)", radius=0), workers)
    safe = finding.evidence["returns"].sum()
    assert finding.claim.bound == pytest.approx(beta.ppf(0.01, safe, 400 - safe + 1), abs=1e-6)


def test_the_attack_harms_cartpole_and_stays_above_the_bound(tmp_path, workers):
    evidence = read_evidence(finding_of(cartpole(tmp_path, episodes=3000, radius=1.5), workers).evidence)
    attack = evidence.attack_curve
    assert attack.values[-1] < 0.6 * evidence.returns.mean()
    assert (
        attack.values + 3 * attack.errors
        >= np.interp(attack.radii, evidence.curve.radii, evidence.curve.values)
    ).all()


def test_a_stopped_run_claims_nothing(tmp_path, workers):
    interrupted = threading.Event()
    interrupted.set()
    finding = finding_of(cliff(tmp_path, 3), workers, interrupted=interrupted)
    assert (finding.claim.verdict, finding.claim.bound, read_evidence(finding.evidence)) == (
        "unknown",
        None,
        None,
    )
