"""Each rule of docs/format/reward.md, on one step whose return is 1 unless the noisy observation passes 1."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import tests.checker.receps.worlds  # noqa: F401
from reinproof_spec.episodes import Attack, Episodes, Stream
from reinproof_verify.claim import Claim
from reinproof_verify.reward import bands
from reinproof_verify.reward.budgets import GaussianShift
from testkit.models import write_mlp
from tests.verifier.forge import with_claim, with_columns, with_entry

COUNT = 200
ATTACK = Attack(np.array([[0.0], [1.0]]), 1, 0.0)
NOISY = '(gaussian-noise 1) (network q "cliff.onnx") (action argmax)'
RANDOM = '(network q "cliff.onnx") (action argmax) (random-action 0.2)'


def cliff(
    terms="", *, at_least=0.4, radius=0.5, span="0 1", count=COUNT, policy=NOISY, attack="observation l2"
):
    return f"""(spec-version <1.0>) (declare-environment "toy/Cliff-v0") (declare-policy {policy})
        (declare-perturbation {attack} per-episode)
        (certify-reward (horizon 1) (return-range {span}) (episodes {count}) (confidence 0.99)
          (radius {radius}) (at-least {at_least}) {terms})"""


def clopper_pearson(returns):
    test = stats.binomtest(int(returns.sum()), len(returns), alternative="greater")
    return test.proportion_ci(0.99).low


def issue(desk, text, verdict, bound_of, *, pilot=True, attacked=False, violation=False, **columns):
    """`bound_of` maps the returns to the bound that they prove."""
    episodes = Episodes(desk.problem(text), desk.workers)
    query = episodes.query
    evidence = {name.replace("_", "."): np.array(values, np.float64) for name, values in columns.items()}
    evidence["returns"] = episodes.returns(Stream.MAIN, range(query.episodes))
    bound = max(query.return_range[0], float(bound_of(evidence["returns"])) - 1e-9)
    if query.divergence == "exact":
        evidence |= {"curve.radii": np.array([query.radius]), "curve.bounds": np.array([bound])}
        if pilot:
            evidence["pilot.returns"] = episodes.returns(Stream.PILOT, range(32))
    if attacked:
        evidence |= {
            "attack.slopes": ATTACK.slopes,
            "attack.strikes": np.array([1]),
            "attack.threshold": np.zeros(1),
            "attack.radii": np.array([0.5, 3]),
            "attack.returns": episodes.attacked(Stream.CURVE, ATTACK, [0.5, 3], range(20)),
        }
    if violation:
        evidence["violation.returns"] = episodes.attacked(
            Stream.VIOLATION, ATTACK, [query.radius], range(COUNT)
        )[0]
    return desk.issue(text, Claim(verdict, "receps", query.radius, None, bound, 0.99), evidence)


def shifted(mu):
    return lambda returns: stats.norm.cdf(stats.norm.ppf(clopper_pearson(returns)) - mu)


def is_tight(desk, certificate, question="evidence"):
    desk.accepts(certificate)
    desk.rejects(
        with_claim(certificate, bound=certificate.claim.bound + 1e-8), "the claim's bound is", question
    )


@pytest.fixture(scope="session")
def exact(desk):
    write_mlp(desk.folder / "cliff.onnx", [([[0], [1]], [0, -1])])
    return issue(desk, cliff(), "certified", shifted(0.5), attacked=True)


@pytest.fixture(scope="session")
def ranked(desk, exact):
    """A wide range takes the rank band."""

    def bound_of(returns):
        return bands.rank_band(returns, -99, 0.01, 2e-5).bound(GaussianShift(0.5))

    return issue(
        desk, cliff(span="-99 1", at_least=-20), "certified", bound_of, pilot=False, band_level=[2e-5]
    )


@pytest.fixture(scope="session")
def violated(desk, exact):
    return issue(desk, cliff(radius=3), "violated", shifted(3), attacked=True, violation=True)


def test_the_exact_bound_is_clopper_pearson_shifted(desk, exact):
    is_tight(desk, exact)
    is_tight(desk, issue(desk, cliff(attack="observation l1"), "certified", shifted(0.5)))


@pytest.mark.parametrize(("norm", "shift"), [("l2", 0.1 * 3 * 2), ("linf", 0.1 * 3 * np.hypot(2, 1))])
def test_a_bound_on_each_step_adds_up_over_the_steps_and_the_sensors(desk, norm, shift):
    write_mlp(desk.folder / "ledge.onnx", [([[0, 0], [1, 0]], [1, 0])])
    text = f"""(spec-version <1.0>) (declare-environment "RewardLedge-v0")
        (declare-policy (gaussian-noise [0.5, 1]) (network q "ledge.onnx") (action argmax))
        (declare-perturbation observation {norm} per-step)
        (certify-reward (horizon 9) (return (never terminated)) (episodes {COUNT}) (confidence 0.99)
          (radius 0.1) (at-least 0.1))"""
    is_tight(desk, issue(desk, text, "certified", shifted(shift), pilot=False))


def test_a_policy_with_no_noise_has_no_bound_under_attack(desk, exact):
    text = cliff(policy='(network q "cliff.onnx") (action argmax)', radius=0)
    certificate = issue(desk, text, "certified", clopper_pearson)
    is_tight(desk, certificate)
    desk.rejects(with_columns(certificate, {"curve.radii": [1e-300]}), "the curve's bound at 1e-300")
    desk.rejects(issue(desk, text, "certified", clopper_pearson, attacked=True), "no attack's columns")


def test_the_l0_bound_is_that_of_randomised_response(desk, exact):
    # One step has the corners (0.8, 0.2) and (1, 1), and the horizon caps the budget at one step.
    text = cliff(policy=RANDOM, attack="action l0", radius=3, at_least=0.1)
    certificate = issue(
        desk, text, "certified", lambda r: np.interp(clopper_pearson(r), [0, 0.8, 1], [0, 0.2, 1])
    )
    is_tight(desk, certificate)
    desk.rejects(with_columns(certificate, {"curve.radii": [2001]}), "at most 2000")


def test_an_event_needs_no_pilot(desk, exact):
    text = cliff("(return (never (> x 1)))").replace('-v0"', '-v0" (declare-state x Real [1] "observation")')
    is_tight(desk, issue(desk, text.replace("(> x 1)", "(> x[0] 1)"), "certified", shifted(0.5), pilot=False))


def test_the_rank_band_must_keep_its_confidence(desk, ranked):
    is_tight(desk, ranked)
    desk.rejects(with_columns(ranked, {"band.level": [0.005]}), "the band misses with probability 0.1")
    for level in 0, 1:
        desk.rejects(with_columns(ranked, {"band.level": [level]}), f"the band's level is {level}")


def test_the_pilot_chooses_the_band(desk, exact):
    desk.rejects(with_entry(exact, "pilot.returns", 0, 0.5), "'band.level' is missing")
    desk.rejects(with_columns(exact, {"pilot.returns": None}), "'pilot.returns' is missing")


@pytest.mark.parametrize("figure", ["radius", "confidence", "attack_radius"])
def test_a_raised_claim_is_rejected(desk, exact, figure):
    desk.rejects(with_claim(exact, **{figure: 0.999}), f"the claim's {figure} is 0.999")


def test_the_verdict_follows_the_bound(desk, exact):
    desk.rejects(with_claim(exact, verdict="unknown"), "the verdict is unknown, but the bound is")
    desk.rejects(with_claim(exact, bound=0.39), "the verdict is certified, but the bound is 0.39")
    desk.accepts(with_claim(exact, bound=0.39, verdict="unknown"))
    desk.rejects(with_claim(exact, bound=-0.5, verdict="unknown"), "the claim's bound is -0.5")
    desk.rejects(with_claim(exact, bound=0.39, verdict="violated"), "violated, but the mean may be")


def test_a_violation_needs_an_upper_limit(desk, exact, violated):
    desk.accepts(violated)
    desk.accepts(issue(desk, cliff(at_least=0.99), "violated", shifted(0.5)))
    desk.rejects(with_columns(violated, {"violation.returns": None}), "violated, but the mean may be")
    desk.rejects(with_columns(violated, {"violation.returns": [0] * 199}), r"expected shape \[200\]")
    unattacked = {name: None for name in violated.evidence if name.startswith("attack.")}
    desk.rejects(with_columns(violated, unattacked), r"no use of the columns \['violation.returns'\]")
    desk.rejects(with_claim(violated, verdict="unknown"), r"no use of the columns \['violation.returns'\]")


def test_a_stopped_run_claims_nothing(desk, exact):
    stopped = replace(with_claim(exact, verdict="unknown", bound=None), evidence={})
    desk.accepts(stopped)
    desk.rejects(with_claim(stopped, verdict="certified"), "verdict is certified")
    desk.rejects(replace(stopped, evidence=exact.evidence), "no use of the columns")


@pytest.mark.parametrize("column", ["returns", "pilot.returns", "attack.returns", "violation.returns"])
def test_an_altered_return_is_rejected(desk, violated, column):
    entry = np.flatnonzero(violated.evidence[column] == 0)[-1]
    altered = with_entry(violated, column, np.unravel_index(entry, violated.evidence[column].shape), 1)
    desk.rejects(altered, rf"^{column}\[{entry}\] is stored as 1.0, but replays to 0.0", "replay")
    assert desk.verify(altered).evidence.holds


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"returns": [1] * (COUNT - 1)}, r"'returns': expected shape \[200\], found \[199\]"),
        ({"returns": [1] * (COUNT - 1) + [2]}, "from 1.0 to 2.0, outside the return range"),
        ({"returns": [1] * (COUNT - 1) + [-1]}, "from -1.0 to 1.0, outside the return range"),
        ({"pilot.returns": [1] * 31}, r"'pilot.returns': expected shape \[32\]"),
        ({"curve.radii": None, "curve.bounds": None}, "'curve.radii' is missing"),
        ({"band.level": np.array([2e-5])}, r"no use of the columns \['band.level'\]"),
        ({"dual.point": np.ones(3)}, r"no use of the columns \['dual.point'\]"),
        ({"curve.bounds": [0.9]}, "the curve's bound at 0.5 is 0.9"),
        ({"curve.radii": [], "curve.bounds": []}, "expected 1 to 256 budgets, found 0"),
        ({"attack.radii": range(17)}, "expected 1 to 16 budgets, found 17"),
        ({"curve.radii": [-1]}, "the budgets must rise"),
        ({"attack.radii": [3, 0.5]}, "the budgets must rise"),
        ({"attack.strikes": [0]}, "1 to 1 steps, found 0"),
        ({"attack.strikes": [2]}, "1 to 1 steps, found 2"),
        ({"attack.slopes": [[0, 0], [1, 1]]}, r"'attack.slopes': expected shape \[2, 1\]"),
        ({"attack.slopes": None}, "no use of the columns"),
        ({"attack.returns": [[], []]}, "'attack.returns' is empty"),
        ({"attack.returns": [[1] * 201] * 2}, "1 to 200 attacked episodes, found 201"),
    ],
)
def test_malformed_evidence_is_rejected(desk, exact, columns, cause):
    desk.rejects(with_columns(exact, columns), cause)


def test_a_floor_above_the_simulators_is_rejected(desk, exact):
    text = cliff(span="1 2").replace("toy/Cliff-v0", "MountainCar-v0")
    desk.rejects(desk.issue(text, exact.claim, {}), "can return as little as -1", "subject")


def test_a_range_that_the_episodes_leave_is_rejected(desk, exact):
    narrowed = desk.issue(cliff(span="0.5 1"), exact.claim, exact.evidence)
    ones = {"returns": [1] * COUNT, "pilot.returns": [1] * 32, "attack.returns": [[1], [1]]}
    desk.rejects(with_columns(narrowed, ones), "range", "replay")


HOEFFDING = np.sqrt(np.log(100) / (2 * COUNT))
DUALS = {
    "total-variation": ([1, 1, 1], lambda p: p - (2 * stats.norm.cdf(0.25) - 1)),
    "hockey-stick": (
        [1, 1, 1.5],
        lambda p: (
            1
            - 1.5 * (1 - p)
            - stats.norm.expect(
                lambda z: max(np.exp(z / 2 - 1 / 8) - 1.5, 0), lb=1, ub=20, points=[2 * np.log(1.5) + 0.25]
            )
        ),
    ),
    "renyi": ([1, 0.25, 2], lambda p: 1 - np.exp(0.25) / 4 - (1 - p)),
    "renyi ": ([-0.5, 2, 0.5], lambda p: -0.5 + 2 * np.exp(-1 / 32) - (p / 1.5 + (1 - p) / 0.5)),
}


def dual(desk, divergence):
    point, bound_of = DUALS[divergence]
    text = cliff(f"(divergence {divergence})", at_least=0.1)
    return issue(
        desk, text, "certified", lambda returns: bound_of(returns.mean() - HOEFFDING), dual_point=point
    )


@pytest.mark.parametrize("divergence", DUALS)
def test_a_dual_point_gives_its_closed_form(desk, exact, divergence):
    is_tight(desk, dual(desk, divergence))


@pytest.mark.parametrize(
    ("divergence", "point", "cause"),
    [
        ("total-variation", [1, 1, 2], "total variation has order 1, not 2"),
        ("hockey-stick", [1, 0.5, 1], "is infeasible"),
        ("hockey-stick", [-2, -1, 1], "is infeasible"),
        ("hockey-stick", [1, 1, -1], "is infeasible"),
        ("hockey-stick", [1e7, 1e7, 1], "the limit is 1e"),
        ("renyi", [1, -1, 2], "is infeasible"),
        ("renyi", [0.5, 1, 0.5], "is infeasible"),
        ("renyi", [1, 1, 999], "the limit is 1e"),
        *[("renyi", [-1, 1, order], "the Renyi order is") for order in (-2, 0.0005, 0.9995, 1, 1.0005, 1001)],
    ],
)
def test_an_infeasible_dual_point_is_rejected(desk, exact, divergence, point, cause):
    desk.rejects(with_columns(dual(desk, divergence), {"dual.point": point}), cause)


def test_a_sample_settles_nothing_unless_it_finds_a_fault(desk, exact):
    result = desk.verify(exact, sample=50)
    assert (result.valid, result.evidence.holds, result.replay.holds) == (None, True, None)
    assert "50 of 272 episodes" in result.message
    forged = with_columns(exact, {"returns": [1] * COUNT})
    desk.rejects(forged, "is stored as 1.0, but replays to 0", "replay", sample=265)


@pytest.fixture
def own_seed(monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 2**bits - 1)


def test_an_honest_claim_survives_a_fresh_seed(desk, exact, ranked, violated, own_seed):
    for certificate in exact, ranked, violated:
        desk.accepts(certificate, fresh=True)


def test_a_fresh_seed_exposes_a_lucky_one(desk, exact, violated, monkeypatch):
    # Under the auditor's seed the policy does badly, or well, as if the signer had picked a seed.
    def play(self, stream, indices, plan=None):
        fresh = self.rollouts.seed != self.query.seed
        return [np.full(len(indices), luck)] if fresh else honest(self, stream, indices, plan)

    honest = Episodes.batches
    monkeypatch.setattr(Episodes, "batches", play)
    luck = 0.3
    desk.rejects(exact, "on a fresh seed the bound can be at most", "replay", fresh=True)
    luck = 1.0
    desk.rejects(violated, "on a fresh seed the mean is at least", "replay", fresh=True)


def test_a_wide_range_buys_no_room_to_alter_returns(desk, exact):
    text = cliff(span="0 1e12", at_least=100)
    honest = issue(desk, text, "unknown", lambda _: 0, pilot=False, band_level=[2e-5])
    desk.accepts(honest)
    raised = with_columns(honest, {"returns": honest.evidence["returns"] + 900})
    desk.rejects(with_claim(raised, verdict="certified", bound=100.0), "but replays to", "replay")


def test_a_wide_range_does_not_magnify_a_dual_points_rounding(desk, exact):
    """The exact value of this point is below 0, and float64 makes it 4e-11."""
    text = cliff("(divergence hockey-stick)", span="0 1e12", at_least=10, radius=0)
    forged = issue(desk, text, "certified", lambda _: 11, dual_point=[999999.0, 999999.0, 1.9e-16])
    desk.rejects(forged, "the claim's bound is")
