"""The search, against plants whose smallest attack has a closed form."""

import threading

import numpy as np
import pytest

import reinproof
from reinproof.backend import Run
from reinproof.falsification.certification import falsify
from reinproof.workers import Workers
from reinproof_verify.certificate import read_certificate
from tests.checker.falsification.worlds import slider
from tests.checker.receps.worlds import problem_of

GAIN = 2 - 2**-5  # of six steps
SEARCH = "(seeds 3) (radius 0.01) (search-up-to 5)"


def check(path, keys):
    result = reinproof.check(path, key=keys.private, workers=1)
    audit = reinproof.verify(result.certificate, keys.public, spec=path, workers=1)
    assert audit.valid, audit.message
    return result, read_certificate(result.certificate)


@pytest.mark.parametrize(
    ("query", "options", "least"),
    [
        (SEARCH, {}, 0.5 / (0.5 * GAIN)),
        (SEARCH, {"norm": "l2"}, 0.5 / (np.hypot(0.3, 0.2) * GAIN)),
        ("(seeds 3) (radius [0, 0.1]) (search-up-to 50)", {}, 0.5 / (0.02 * GAIN)),
        (SEARCH, {"requirement": "(declare-unsafe (and (== step 2) (< x -0.3)))"}, 0.3 / 0.75),
        (SEARCH, {"requirement": "(declare-unsafe terminated)"}, 1 / (0.5 * GAIN)),
        (SEARCH, {"requirement": "(declare-goal (> x 0.5))", "bias": 0.4}, (0.4 - 0.5 / GAIN) / 0.5),
        # x' = -x / 2 + ..., so only an attack that changes sign at every step adds up.
        (SEARCH, {"gains": (-0.3, -0.2), "options": '(option "memory" 0.0)'}, 0.5 / (0.5 * GAIN)),
    ],
)
def test_the_smallest_attack_is_just_above_the_exact_one(tmp_path, keys, query, options, least):
    result, certificate = check(slider(tmp_path, query, **options), keys)
    assert (result.verdict, certificate.claim.cause) == ("unknown", "unprovable")
    assert 0.9999 * least <= certificate.claim.attack_radius <= 1.03 * least
    assert "The smallest attack found" in result.summary


def test_a_requirement_above_the_smallest_attack_is_violated(tmp_path, keys):
    result, certificate = check(slider(tmp_path, "(seeds 3 4) (radius 0.52)"), keys)
    assert result.verdict == "violated"
    assert result.summary.startswith("Unsafe at step")
    assert certificate.claim.attack_radius <= 0.52
    played = reinproof.replay(result.certificate, workers=1)
    assert played.counterexample.states["x"][-1] > 0.5
    assert np.abs(played.counterexample.perturbed - played.counterexample.observations[:-1]).max() <= 0.52


def test_finding_nothing_is_unknown_with_the_way_out(tmp_path, keys):
    path = slider(tmp_path, "(seeds 3) (radius 0.5)")
    result, certificate = check(path, keys)
    assert (result.verdict, certificate.claim.radius, certificate.claim.attack_radius) == (
        "unknown",
        None,
        None,
    )
    for words in ("does not show that there is none", "(all-starts)", "declare-dynamics", "certify-reward"):
        assert words in result.summary
    assert any("violated or unknown" in it.message for it in reinproof.lint(path, workers=1).findings)


@pytest.mark.parametrize(("bias", "steps"), [(0.6, 1), (0, 0)])
def test_a_start_may_fail_with_no_attack(tmp_path, keys, bias, steps):
    unsafe = f"(declare-unsafe (> x {0.5 if bias else -0.5}))"
    result, certificate = check(slider(tmp_path, SEARCH, bias=bias, requirement=unsafe), keys)
    assert (result.verdict, certificate.claim.attack_radius) == ("violated", 0)
    assert f"at step {steps} from seed 3, with no attack" in result.summary


def test_a_clipped_attack_on_a_history(tmp_path, keys):
    stages = "(history 2 (pad zeros) with-actions)"
    path = slider(tmp_path, "(seeds 3) (radius 9)", stages=stages, gains=(-0.1, -0.1, 0, -0.1, -0.1, 0))
    result, certificate = check(path, keys)
    assert result.verdict == "violated"
    assert np.abs(certificate.evidence["attack.frames"]).max() <= 1.5


@pytest.mark.parametrize(("share", "verdict"), [(0.9, "violated"), (0.5, "unknown")])
def test_sampled_starts_are_violated_only_if_enough_fail(tmp_path, keys, share, verdict):
    """Step 1 is at x / 2 + 0.4 at most, which passes 0.5 from the starts above 0.2: three tenths of them."""
    path = slider(
        tmp_path,
        f"(sample-starts 100) (confidence 0.99) (at-least {share}) (radius 0.8)",
        requirement="(declare-unsafe (and (== step 1) (> x 0.5)))",
        options='(option "spread" 0.5)',
    )
    result, certificate = check(path, keys)
    assert result.verdict == verdict
    assert 18 <= len(certificate.evidence["attack.start"]) <= 40


def test_the_evidence_does_not_depend_on_the_workers(tmp_path):
    problem = problem_of(slider(tmp_path, "(seeds 1 2 3) (search-up-to 5)", options='(option "spread" 0.4)'))
    frames = []
    for count in (1, 2):
        with Workers(count) as workers:
            frames.append(falsify(problem, Run(workers)).evidence["attack.frames"])
    assert np.array_equal(*frames)


def test_a_stopped_search_keeps_what_it_has_found(tmp_path):
    stop = threading.Event()

    def progress(_, generation, __):
        if generation == 1:
            stop.set()

    with Workers(1) as workers:
        claim = falsify(
            problem_of(slider(tmp_path, SEARCH)), Run(workers, interrupted=stop, progress=progress)
        ).claim
    assert (claim.verdict, claim.cause) == ("unknown", "timeout")
    assert claim.attack_radius < 5


def test_regress_fails_when_a_smaller_attack_appears(tmp_path, keys):
    def regress(bias):
        path = slider(tmp_path, "(seeds 3) (radius 0.01) (search-up-to 0.45)", bias=bias)
        return reinproof.regress(
            [path], baseline=tmp_path / "baseline", trust=keys.public, key=keys.private, workers=1
        )

    (tmp_path / "baseline").mkdir()
    reinproof.check(
        slider(tmp_path, "(seeds 3) (radius 0.01) (search-up-to 0.45)"),
        key=keys.private,
        workers=1,
        out=tmp_path / "baseline",
    )
    assert [regress(bias)[0].change for bias in (0, 0.1)] == ["held", "regressed"]
