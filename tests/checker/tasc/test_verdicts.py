"""Unsafe starts, ties, interruptions, faults and sampled starts."""

import threading

import gymnasium
import numpy as np
import pytest
from scipy.stats import binomtest

import reinproof
from testkit.models import write_mlp
from tests.checker.tasc.worlds import HOMING, POLE, balancer, exact_radius, line


def constant(path, scores):
    return write_mlp(path, [(np.zeros((3, 1)), np.array(scores, float))])


def test_an_unsafe_start_is_a_counterexample_with_no_steps(desk):
    write_mlp(desk.model, HOMING)
    outcome = desk.check(line(start=3), "(horizon 3) (seeds 0) (search-up-to 1)")
    assert (outcome.claim.verdict, outcome.claim.radius, outcome.claim.attack_radius) == ("violated", None, 0)
    assert outcome.starts[0].counterexample.actions == ()


def test_a_policy_that_is_unsafe_unattacked_is_violated_at_radius_0(desk):
    constant(desk.model, [0, 0, 1])
    outcome = desk.check(line(), "(horizon 5) (seeds 0) (radius 0.1)")
    assert (outcome.claim.verdict, outcome.claim.radius, outcome.claim.attack_radius) == ("violated", None, 0)
    assert outcome.starts[0].counterexample.actions == (2, 2, 2)


@pytest.mark.parametrize(
    ("scores", "horizon", "verdict"),
    [([0, 1, 1], 2, "certified"), ([0, 1, 1], 3, "unknown"), ([1, 1, 0], 3, "violated")],
)
def test_a_tie_widens_the_tree(desk, scores, horizon, verdict):
    constant(desk.model, scores)
    claim = desk.check(line(), f"(horizon {horizon}) (seeds 0) (search-up-to 1)", timeout=3600).claim
    assert (claim.verdict, claim.radius) == (verdict, 1 if verdict == "certified" else None)


def test_scores_that_might_overflow_prove_nothing(desk):
    write_mlp(desk.model, [(np.array([[0.0], [1e30], [0.0]]), np.zeros(3))])
    claim = desk.check(line(start=1e8, edge=1e9, wall=1e8 + 2.5), "(horizon 3) (seeds 0) (radius 0.1)").claim
    assert (claim.verdict, claim.radius) == ("unknown", None)


def test_nothing_is_claimed_after_an_allowed_termination(desk):
    constant(desk.model, [0, 0, 1])
    (start,) = desk.check(line(edge=1.5), "(horizon 9) (seeds 0) (radius 1) (allow-termination)").starts
    assert (start.radius, len(start.tree.edges)) == (1, 2)


def test_a_simulator_without_snapshots_gives_the_same_radius(desk):
    write_mlp(desk.model, HOMING)
    claim = desk.check(line("OpaqueLine"), "(horizon 4) (seeds 0) (search-up-to 9)").claim
    assert 2.45 < claim.radius < 2.5 < claim.attack_radius < 2.52


def test_an_interrupted_search_keeps_what_it_has_proved(desk):
    balancer(desk.model)
    radii = []
    for steps in (1, 30, 90):
        stop = threading.Event()
        outcome = desk.check(
            POLE,
            "(horizon 9) (seeds 0) (search-up-to 2)",
            interrupted=stop,
            on_steps=lambda done, steps=steps, stop=stop: done >= steps and stop.set(),
        )
        assert outcome.claim.verdict == ("unknown" if steps == 1 else "certified")
        radii.append(outcome.claim.radius)
    assert radii[0] is None
    assert 0 < radii[1] < radii[2] < exact_radius(0, 9)


def test_a_run_that_is_stopped_at_once_claims_nothing(desk):
    balancer(desk.model)
    claim = desk.check(POLE, "(horizon 9) (seeds 0 1) (radius 0.001)", timeout=1e-9).claim
    assert (claim.verdict, claim.radius, claim.attack_radius) == ("unknown", None, None)


def test_a_simulator_that_fails_is_an_error(desk):
    write_mlp(desk.model, HOMING)
    with pytest.raises(reinproof.RunError, match="gearbox"):
        desk.check(line("FaultyLine", fault='"raise"', at=2, from_seed=5), "(horizon 4) (seeds 5) (radius 1)")


def test_continuous_actions_are_refused(desk):
    write_mlp(desk.model, [(np.ones((1, 1)), np.zeros(1))])
    with pytest.raises(reinproof.InputError, match="action space is Box"):
        desk.check(line("ContinuousLine"), "(horizon 4) (seeds 5) (radius 1)")


@pytest.mark.parametrize(("at_least", "verdict"), [(0.3, "certified"), (0.5, "unknown"), (0.7, "violated")])
def test_sampled_starts_bound_the_safe_share(desk, at_least, verdict):
    write_mlp(desk.model, HOMING)
    # A start beyond 1 is unsafe. From any other, an attack of 0.1 cannot push the walker out.
    query = f"(horizon 2) (sample-starts 100) (confidence 0.95) (at-least {at_least}) (radius 0.1)"
    outcome = desk.check(line(wall=1, spread=2), query)
    env = gymnasium.make("toy/Line-v0", spread=2)
    safe = [abs(env.reset(seed=start.seed)[0][0]) <= 1 for start in outcome.starts]
    assert [start.is_proved(0.1) for start in outcome.starts] == safe
    assert [not start.is_broken(0.1) for start in outcome.starts] == safe
    limit = binomtest(int(sum(safe)), 100, alternative="greater").proportion_ci(0.95).low
    assert outcome.claim.bound == pytest.approx(limit, abs=1e-8)
    assert outcome.claim.verdict == verdict
