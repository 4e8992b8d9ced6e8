"""Each image method on drawn frames: a car ahead, which calls for braking when it is near."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch

from reinproof.bounds import Network, Region, interval_bounds
from reinproof_spec.language import parse_spec
from reinproof_train import config
from reinproof_train.driving import distil, psrl, smoothing
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.grey_filters import Bands, Centering
from reinproof_train.driving.losses import margin_lower_bounds, pgd_attack, state_loss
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


def teach(driver, kind, settings, updates, rate=0.003, **options):
    rows, actions = np.divmod(np.arange(len(PLACES) * ACTIONS), ACTIONS)
    is_right = np.eye(ACTIONS, dtype=np.float32)[RIGHT_ACTIONS[rows]]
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
            "terminated": np.ones(len(rows), bool),
        }
    )
    policy = f'(gaussian-noise {SIGMA}) (network g "g.onnx") (median 11) (network q "q.onnx")'
    spec = parse_spec(
        road_spec(policy, "l2", "(samples 999) (confidence 0.9) (risk 0.1)"), Path("drawn.rlspec")
    )
    task = Task(spec, None, SHAPE, 1, config.Planner())
    torch.manual_seed(0)
    method = kind(settings(updates=updates, batch=16, learning_rate=rate, **options), task, driver)
    method.learn(buffer, Round(0, 1, 0, None, lambda _: None))
    return driver


def fresh_driver():
    torch.manual_seed(0)
    return Driver(SHAPE, 0, config.Architecture(hidden=(32,)))


def chooses_rightly(scores):
    return torch.equal(scores.argmax(1), RIGHT_ACTIONS)


def excludes_the_rest(driver, box):
    excluded = margin_lower_bounds(driver.bounded_q(), box).amax(2) > 0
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


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (psrl.Radial, config.Radial),
        (psrl.PsrlAt, config.PsrlAt),
        (psrl.PsrlHybrid, config.PsrlHybrid),
        (distil.Distil, config.Distil),
    ],
)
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
    assert excludes_the_rest(driver, Region.box(draws.quantile(0.1, 0), draws.quantile(0.9, 0)))


@pytest.mark.parametrize("grey_filter", [Centering(), Bands([(-1000.0, 79.0), (154.0, 215.0)])])
def test_a_grey_filter_is_the_same_in_training_and_in_export(grey_filter):
    greys = torch.arange(-40, 300, 0.25).reshape(1, 1, -1, 1)
    torch.testing.assert_close(grey_filter.train()(greys), grey_filter.eval()(greys))


def test_bands_leave_no_doubt_until_a_pixel_can_reach_an_edge():
    bands, greys = Network.from_modules(Bands([(154.0, 215.0)]), (1, 3, 1)), torch.tensor([[99.0, 132, 176]])
    lower, upper = interval_bounds(bands, Region.ball(greys, 21.5, "linf"))
    assert lower.tolist() == upper.tolist() == [[0, 0, 1]]
    lower, upper = interval_bounds(bands, Region.ball(greys, 22.5, "linf"))
    assert (upper - lower).tolist() == [[0, 1, 1]]
