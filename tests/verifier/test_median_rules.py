"""Each rule of docs/format/median.md, on one step of the walk with noise and a median before the policy."""

import numpy as np
import pytest
from scipy import stats

from reinproof_verify.claim import Claim
from reinproof_verify.median import check, replay
from testkit.models import write_mlp
from tests.verifier.forge import with_claim, with_columns, with_entry
from tests.verifier.walk import HOMING, attack_columns, no_attack, no_tree, tree_columns, walk

SIGMA, DRAWS, COUNT, RISK = 0.125, 9, 2000, 0.05


def smoothed(before="", after='(network q "homing.onnx")', radius=0.05, count=COUNT, risk=RISK):
    return walk(
        f"(seeds 0) (radius {radius}) (samples {count}) (confidence 0.99) (risk {risk})",
        horizon=1,
        norm="l2 per-step",
        policy=f"{before} (gaussian-noise {SIGMA}) (median {DRAWS}) {after}",
        unsafe="(> (abs x) 0.5)",
    )


def boxes(radius, stretch=1.0, size=1, medians=1):
    """The page's rank and order statistics, around a center of zeros."""
    tail = stats.beta.ppf(RISK / (2 * size), (DRAWS + 1) / 2, (DRAWS + 1) / 2)
    tail = stats.norm.cdf(stats.norm.ppf(tail) - stretch * radius / SIGMA)
    rank = (stats.binom.cdf(np.arange(COUNT), COUNT, tail) <= 0.01 / (2 * size)).sum()
    generator = np.random.Generator(np.random.SFC64(np.random.SeedSequence([0, 0, 0])))
    samples = np.sort(np.float32(SIGMA * generator.standard_normal((COUNT, size))), axis=0)
    ends = {"reason.lower": samples[rank - 1], "reason.upper": samples[-rank]}
    return {"reason.rank": np.uint16([rank])} | {name: np.tile(end, medians) for name, end in ends.items()}


def certified(desk, text, radius=0.05, **shape):
    evidence = tree_columns([0, 2, 0], (), radius) | no_attack() | boxes(radius, **shape)
    return desk.issue(text, Claim("certified", "median-smoothing", radius, confidence=0.99), evidence)


def violated(desk, push, **terms):
    attack = attack_columns(push, (0,), (push,), (1,))
    claim = Claim("violated", "median-smoothing", None, push, confidence=0.99)
    certificate = desk.issue(smoothed(radius=1, **terms), claim, no_tree() | attack | boxes(0))
    return with_columns(
        certificate, {name: [] for name in certificate.evidence if name.startswith("reason.")}
    )


@pytest.fixture(scope="session")
def honest(desk, safe):
    return certified(desk, smoothed())


@pytest.fixture
def own_seed(monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 2**bits - 1)


def test_the_order_statistics_of_the_right_rank_are_accepted(desk, honest, own_seed):
    desk.accepts(honest)
    desk.accepts(honest, fresh=True, sample=1)
    desk.rejects(with_claim(honest, confidence=0.999), "confidence is 0.999")
    assert any("unsafe with a probability of up to 0.05" in sentence for sentence in honest.assumptions)


@pytest.mark.parametrize("at_once", [1, 1024])
@pytest.mark.parametrize("end", ["reason.lower", "reason.upper"])
def test_a_narrowed_box_is_rejected(desk, honest, end, at_once, monkeypatch):
    monkeypatch.setattr(check, "_BOXES_AT_ONCE", at_once)
    narrowed = with_entry(honest, end, 0, np.nextafter(honest.evidence[end][0], np.float32(0)))
    desk.rejects(narrowed, r"after actions \[\]: the box is too narrow", "replay")


def test_a_full_batch_of_boxes_is_judged_before_the_walk_goes_on(desk, honest, monkeypatch):
    monkeypatch.setattr(check, "_BOXES_AT_ONCE", 1)
    both = with_columns(honest, {"reason.lower": [0], "reason.upper": [9]})
    desk.rejects(both, "the box is too narrow", "replay")


def test_an_unused_column_is_rejected(desk, honest):
    desk.rejects(with_columns(honest, {"note": np.zeros(1)}), "no use of the columns")


def test_a_box_must_exclude_the_action(desk, honest):
    desk.rejects(with_entry(honest, "reason.upper", 0, 0.5), "action 0 is not excluded")
    desk.rejects(with_entry(honest, "reason.upper", 0, -1), "reason 0: the box is empty")


def test_a_wrong_rank_is_rejected(desk, honest):
    (rank,) = honest.evidence["reason.rank"]
    for wrong, cause in (rank + 1, "is not sound"), (rank - 1, "is not the greatest"), (2001, "is not sound"):
        desk.rejects(with_columns(honest, {"reason.rank": [wrong]}), f"rank {wrong} of 2000 .*{cause}")
    too_far = with_columns(honest, {"reason.rank": [0], "reason.radius": [1]})
    desk.rejects(too_far, "rank 0 of 2000 samples is not sound")


def test_fewer_samples_than_the_spec_claims_are_rejected(desk, honest):
    desk.rejects(certified(desk, smoothed(count=4 * COUNT)), "of 8000 is not the greatest")


@pytest.mark.parametrize(
    ("before", "stretch", "size"),
    [("(scale -2)", 2, 1), ("(normalize 0 0.5 9)", 2, 1), ("(history 2 (pad first))", 2**0.5, 2)],
)
def test_stages_before_the_noise_stretch_the_radius(desk, safe, before, stretch, size):
    write_mlp(desk.folder / "recent.onnx", [([[0, 1], [0, 0], [0, -1]], HOMING[1])])
    text = smoothed(before, '(network q "recent.onnx")' if size == 2 else '(network q "homing.onnx")')
    desk.accepts(certified(desk, text, stretch=stretch, size=size))
    desk.rejects(certified(desk, text, size=size), "is not sound")


def test_each_remembered_median_has_its_own_box(desk, safe):
    write_mlp(desk.folder / "recent.onnx", [([[0, 1], [0, 0], [0, -1]], HOMING[1])])
    certificate = certified(
        desk, smoothed(after='(history 2 (pad first)) (network q "recent.onnx")'), medians=2
    )
    desk.accepts(certificate)
    for position in 0, 1:
        desk.rejects(with_entry(certificate, "reason.upper", position, 0), "too narrow", "replay")


def test_a_counterexample_must_be_followed_more_often_than_the_risk(desk, safe, own_seed):
    # A push of 1/2 is followed half of the time.
    desk.accepts(violated(desk, 0.5), fresh=True)
    desk.rejects(violated(desk, 0.25), "only 0 of 32 trials follow", "replay")
    desk.rejects(violated(desk, 0.5, risk=0.5), r"only 1\d of 32 trials follow", "replay")


def test_an_unsafe_start_needs_no_trials(desk, safe):
    attacked, text = violated(desk, 0.5), smoothed(risk=0.99).replace("(> (abs x) 0.5)", "(== x 0)")
    claim = Claim("violated", "median-smoothing", None, 0.0, confidence=0.99)
    desk.accepts(desk.issue(text, claim, attacked.evidence | attack_columns(0.0, (), (), ())))


def test_a_fresh_sample_exposes_a_lucky_one(desk, honest, monkeypatch):
    # The auditor's noise is made wider, and the trials to fail, as if the signer had picked a seed.
    def wider(smoothed, centers, count, seed, workers):
        return (part * (2 if seed else 1) for part in draw(smoothed, centers, count, 0, workers))

    draw = replay.draw_samples
    monkeypatch.setattr(replay, "draw_samples", wider)
    desk.accepts(honest)
    desk.rejects(honest, "too narrow for a fresh sample", "replay", fresh=True)
    monkeypatch.setattr(
        check, "count_followers", lambda policy, frames, actions, seed, start: 0 if seed else 32
    )
    desk.accepts(violated(desk, 0.5, risk=0.5))
    desk.rejects(violated(desk, 0.5, risk=0.5), "only 0 fresh trials follow", "replay", fresh=True)


def test_a_claim_must_declare_the_simulators_draws(desk, safe):
    silent = certified(desk, smoothed().replace('-v0"', '-v0" (option "wind" 0.001)'))
    desk.rejects(silent, "draw random numbers, and the claim does not say so", "replay")
    desk.accepts(with_claim(silent, random_steps=True))
