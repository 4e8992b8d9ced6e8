from dataclasses import replace

import numpy as np
import pytest

from reinproof.receps.survey import survey
from reinproof_spec.episodes import Attack, AttackBatch, Episodes, Stream
from reinproof_spec.episodes.attacker import Attacker
from reinproof_spec.errors import InputError
from reinproof_spec.perturbation import FrameLimits
from tests.checker.receps.worlds import cartpole, cliff, problem_of, slippery, write_spec

ROWS = 40


def attacker_for(rollouts, norm, slopes, limits=None):
    random = np.random.default_rng(0)
    plan = AttackBatch(
        slopes, random.uniform(0, 3, ROWS), random.integers(1, 9, ROWS), random.uniform(0, 2, ROWS)
    )
    return plan, Attacker(
        plan,
        replace(rollouts.spec.perturbation, norm=norm),
        rollouts.noiseless_policy(),
        limits or rollouts.limits,
    )


@pytest.fixture(scope="module")
def rollouts(tmp_path_factory, workers):
    return Episodes(problem_of(cartpole(tmp_path_factory.mktemp("attacker"))), workers).rollouts


@pytest.mark.parametrize(("norm", "order"), [("l2", 2), ("l1", 1)])
@pytest.mark.parametrize("size", [1e-170, 1, 1e308])
def test_the_attacker_spends_its_whole_budget_and_no_more(rollouts, norm, order, size):
    random = np.random.default_rng(1)
    plan, attacker = attacker_for(rollouts, norm, size * random.uniform(-1, 1, (2, 4)))
    pushes = [attacker.perturb(frames) - frames for frames in random.normal(size=(30, ROWS, 4))]
    spent = np.linalg.norm(np.concatenate(pushes, axis=1), order, axis=1)
    assert (spent <= plan.radii).all()
    assert spent == pytest.approx(plan.radii, rel=1e-5)


def test_a_clipped_attacker_never_leaves_the_space_nor_drags_an_outlier_into_it(rollouts):
    frames = np.random.default_rng(2).normal(size=(ROWS, 4))
    plan, attacker = attacker_for(
        rollouts, "l2", np.array([[1.0] * 4, [-1.0] * 4]), FrameLimits(-np.ones(4), np.ones(4), np.ones(4))
    )
    pushed = attacker.perturb(frames)
    assert (pushed != frames).any()
    assert (np.abs(pushed) <= np.maximum(1, np.abs(frames))).all()
    assert (np.linalg.norm(pushed - frames, axis=1) <= plan.radii).all()


def test_the_action_attacker_changes_no_more_steps_than_its_budget(rollouts):
    plan, attacker = attacker_for(rollouts, "l0", np.zeros((2, 0)))
    changed = np.zeros(ROWS)
    for frames in np.random.default_rng(3).normal(size=(30, ROWS, 4)):
        assert attacker.perturb(frames) is frames
        changed += attacker.redirect(np.full(ROWS, -1)) != -1
    assert np.array_equal(changed, np.floor(plan.radii))


def test_a_changed_action_is_still_randomised(tmp_path, workers):
    episodes = Episodes(problem_of(slippery(tmp_path, 0.3, actions=3)), workers)
    returns = episodes.attacked(Stream.CURVE, Attack(np.zeros((3, 0)), 1, 0), [0, 1], range(2000))
    assert returns.mean(axis=1) == pytest.approx([0.7, 0.15], abs=0.03)


@pytest.mark.parametrize(
    ("attack", "radius"),
    [
        (Attack(np.ones((2, 3)), 1, 0), 1),
        (Attack(np.ones((2, 2)), 0, 0), 1),
        (Attack(np.ones((2, 2)), 1, 0), -1),
    ],
)
def test_a_malformed_attack_is_refused(attack, radius, tmp_path, workers):
    with pytest.raises(InputError, match="attack"):
        Episodes(problem_of(cliff(tmp_path, 1)), workers).attacked(Stream.CURVE, attack, [radius], range(2))


def test_slopes_are_measured_on_a_real_past(tmp_path, workers):
    """This network sees the first coordinate only once some action has been executed."""
    path = write_spec(
        tmp_path,
        ([[1, 0, 100, 100]], [-50]),
        ([[0], [1]], [60, 0]),
        environment='"RewardLedge-v0"',
        policy="(gaussian-noise 1) (history 1 (pad first) with-actions) {network} (action argmax)",
        horizon=3,
        return_range="0 3",
        radius=1,
    )
    seen = survey(Episodes(problem_of(path), workers).rollouts, 2, (2, 2))
    assert seen.slopes.tolist() == [[0, 0], [1, 0]]
