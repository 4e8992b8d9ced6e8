"""Each image method on drawn frames: a car ahead, which calls for braking when it is near."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

from reinproof_spec.language import parse_spec
from reinproof_train import config
from reinproof_train.driving import distil, psrl, smoothing
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.layers import Box
from reinproof_train.driving.losses import margin_lower_bounds, pgd_attack, radial_loss, state_loss
from reinproof_train.driving.scene import ACTIONS, FASTER, SLOWER, STATE_SIZE
from reinproof_train.method import Round, Task
from reinproof_train.replay_buffer import ReplayBuffer
from tests.trainers.worlds import road_spec

SHAPE = (1, 28, 3)
SIGMA = 16
PLACES = np.array([1, 2, 3, 4, 15, 16, 17, 18])
RIGHT_ACTIONS = torch.tensor(np.where(PLACES < 10, SLOWER, FASTER))
FRAMES = np.full((len(PLACES), *SHAPE), 99, np.uint8)
for frame, place in zip(FRAMES, PLACES, strict=True):
    frame[0, place : place + 5] = 176
FRAMES = torch.from_numpy(FRAMES).flatten(1)
STATES = torch.zeros(len(PLACES), STATE_SIZE).index_copy(
    1, torch.tensor([4]), torch.tensor(1 - PLACES / 20).float()[:, None]
)
NO_ACTIONS = torch.zeros(len(PLACES), 0)
ROUND = Round(0, 1, 0, None, lambda _: None)
VARIANTS = [
    (psrl.At, config.At),
    (psrl.Radial, config.Radial),
    (psrl.PsrlAt, config.PsrlAt),
    (psrl.PsrlHybrid, config.PsrlHybrid),
]


def transitions(right_actions=RIGHT_ACTIONS):
    """Every action at every frame. The right one pays 1, and each ends the episode."""
    rows, actions = np.divmod(np.arange(len(PLACES) * ACTIONS), ACTIONS)
    is_right = np.eye(ACTIONS, dtype=np.float32)[right_actions[rows]]
    buffer = ReplayBuffer("cpu")
    buffer.add(
        {
            "frame": FRAMES[rows].numpy(),
            "recent": NO_ACTIONS[rows].numpy(),
            "state": STATES[rows].numpy(),
            "regret": 1 - is_right,
            "action": actions,
            "reward": is_right[np.arange(len(rows)), actions],
            "next_state": STATES[rows].numpy(),
            "next_frame": FRAMES[rows].numpy(),
            "next_recent": NO_ACTIONS[rows].numpy(),
            "terminated": np.ones(len(rows), bool),
        }
    )
    return buffer


def method_for(driver, kind, settings, updates, rate=0.003, **options):
    policy = f'(gaussian-noise {SIGMA}) (network g "g.onnx") (median 11) (network q "q.onnx")'
    spec = parse_spec(
        road_spec(policy, "l2", "(samples 999) (confidence 0.9) (risk 0.1)"), Path("drawn.rlspec")
    )
    task = Task(spec, None, SHAPE, 1, config.Planner())
    torch.manual_seed(0)
    dqn = [config.StateDqn(discount=0.5, termination_penalty=0)] * issubclass(kind, psrl.RobustVariant)
    return kind(settings(updates=updates, batch=16, learning_rate=rate, **options), task, driver, *dqn)


def teach(driver, *method, buffer=None, **options):
    method_for(driver, *method, **options).learn(buffer or transitions(), ROUND)
    return driver


def fresh_driver():
    torch.manual_seed(0)
    return Driver(SHAPE, 0, config.Architecture(hidden=(32,)))


def chooses_rightly(scores):
    return torch.equal(scores.argmax(1), RIGHT_ACTIONS)


def excludes_the_rest(driver, box):
    excluded = margin_lower_bounds(driver.q, box).amax(2) > 0
    return torch.equal(excluded, ~torch.eye(ACTIONS, dtype=torch.bool)[RIGHT_ACTIONS])


def certified_radius(driver):
    radii = [2 ** (step / 2) for step in range(-10, 11)]
    return max(
        (r for r in radii if excludes_the_rest(driver, driver.estimate_box(FRAMES, NO_ACTIONS, r))), default=0
    )


@pytest.fixture(scope="module")
def plain():
    driver = teach(fresh_driver(), psrl.StateDqn, config.StateDqn, 200)
    return teach(driver, psrl.Perception, config.Perception, 100)


def test_psrl_learns_the_action_and_the_state(plain):
    assert chooses_rightly(plain.q(STATES))
    assert state_loss(plain.perceive(FRAMES, NO_ACTIONS), STATES) < 0.01
    assert chooses_rightly(plain(FRAMES, NO_ACTIONS))


@pytest.mark.parametrize(("kind", "settings"), [*VARIANTS[1:], (distil.Distil, config.Distil)])
def test_robust_training_raises_the_certified_radius(plain, kind, settings):
    robust = teach(copy.deepcopy(plain), kind, settings, 100, radius=8)
    assert certified_radius(robust) >= max(4, 4 * certified_radius(plain))


def test_adversarial_training_withstands_an_attack_that_fools_psrl(plain):
    def withstands(driver):
        def objective(points):
            return torch.nn.functional.cross_entropy(driver(points, NO_ACTIONS), RIGHT_ACTIONS)

        return chooses_rightly(driver(pgd_attack(objective, FRAMES, 28, "linf"), NO_ACTIONS))

    assert not withstands(plain)
    assert withstands(teach(copy.deepcopy(plain), psrl.At, config.At, 80, radius=28))


def test_smoothing_learns_to_act_rightly_on_its_whole_box():
    driver = teach(fresh_driver(), smoothing.SmoothAdv, config.SmoothAdv, 80, radius=SIGMA)
    teach(driver, smoothing.BoxQ, config.BoxQ, 100, rate=0.03, radius=SIGMA, draws=4)
    draws = driver.noisy_estimates(FRAMES, NO_ACTIONS, SIGMA, 100)
    assert state_loss(draws.median(0).values, STATES) < 0.02
    assert excludes_the_rest(driver, Box.between(draws.quantile(0.1, 0), draws.quantile(0.9, 0)))


@pytest.mark.parametrize(("kind", "settings"), VARIANTS)
def test_a_variant_learns_from_rewards_and_not_from_the_old_policy(plain, kind, settings):
    swapped = FASTER + SLOWER - RIGHT_ACTIONS
    driver = teach(copy.deepcopy(plain), kind, settings, 60, rate=0.01, radius=0, buffer=transitions(swapped))
    assert torch.equal(driver(FRAMES, NO_ACTIONS).argmax(1), swapped)


def test_a_variants_target_is_the_reward_plus_the_discounted_value_of_the_next_frame(plain):
    method = method_for(copy.deepcopy(plain), psrl.Radial, config.Radial, 0, radius=1)
    with torch.no_grad():
        method.target.copy.q[-1].bias += (
            torch.arange(ACTIONS) * 100
        )  # it values the action, and may not choose it
    batch = {"reward": torch.ones(8), "terminated": torch.arange(8) == 0}
    targets = method.targets(batch | {"next_frame": FRAMES, "next_recent": NO_ACTIONS})
    values = plain(FRAMES, NO_ACTIONS).amax(1) + 100 * RIGHT_ACTIONS
    torch.testing.assert_close(targets, torch.cat([torch.ones(1), 1 + 0.5 * values[1:]]))


def test_radial_weighs_each_overlap_by_its_gap():
    scores = torch.tensor([[5.0, 4, 1, -15]])
    # The best action falls to 3. The others reach 6, 3 and -13, and should stay 0.5, 2 and 10 below it.
    assert radial_loss(scores, Box(scores, torch.full((1, 4), 2.0))) == 1 * 3.5 + 4 * 2 + 20 * 0


@pytest.mark.parametrize(("variant", "is_end_to_end"), [(it, it[0] is not psrl.PsrlAt) for it in VARIANTS])
def test_rewards_reach_perception_except_in_psrl_at(plain, variant, is_end_to_end):
    method = method_for(copy.deepcopy(plain), *variant, 0, radius=1)
    batch, first = transitions().sample(16), method.driver.encoder[0].weight
    gradients = [
        torch.autograd.grad(method.loss(batch | {"reward": torch.full((16,), it)}, 1), first)[0]
        for it in (0.0, 1.0)
    ]
    assert torch.equal(*gradients) != is_end_to_end


def test_the_hybrid_updates_everything_by_radial_and_then_perception_by_its_box(plain):
    radial, hybrid = (
        teach(copy.deepcopy(plain), *variant, 1, radius=2, ramp=0) for variant in VARIANTS[1::2]
    )
    assert all(map(torch.equal, radial.q.parameters(), hybrid.q.parameters()))

    torch.manual_seed(0)
    method = method_for(radial, *VARIANTS[3], 1, radius=2, ramp=0)
    method.objectives[1].descend(transitions().sample(16), 0, 0.003)
    assert all(map(torch.equal, radial.parameters(), hybrid.parameters()))


def test_photographed_frames_vary_within_the_exposure_and_the_grain():
    torch.manual_seed(0)
    road = torch.full((200, 400), 100, dtype=torch.uint8)
    frames = distil.photographed(road, exposure=0.2, grain=5)
    assert (frames.mean(1).min(), frames.mean(1).max()) == pytest.approx((80, 120), abs=1.5)
    assert (frames.std(1).min(), frames.std(1).max()) == pytest.approx((0, 5), abs=0.5)
    assert distil.photographed(road, 0, 0) is road
