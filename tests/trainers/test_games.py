"""Mapping Freeway, with steps so long that it has few states."""

import numpy as np
import pytest

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.simulators import open_simulator
from reinproof_train.games.game_map import OFF_MAP, GameMap, explore
from testkit.folders import EXAMPLES
from tests.trainers.worlds import pointer_spec, train_on

pytest.importorskip("ale_py")

STEPS = 6
SPEC = f"""(spec-version <1.0>)
(declare-environment "ALE/Freeway-v5" (option "obs_type" "grayscale") (option "screen_size" 42)
  (option "frameskip" 40) (option "repeat_action_probability" 0.0))
(declare-policy (gaussian-noise 2) (scale 1/255) (network q "q.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon {STEPS}) (return-range 0 2) (episodes 100) (confidence 0.9)
  (radius 1) (at-least 0.5))"""
CONFIG = """
[[phase]]
method = "map"
width = 12
[[phase]]
method = "map-distil"
rounds = 2
episodes = 8
updates = 40
batch = 16
learning-rate = 0.003
"""


def played_return(spec_path, seed):
    spec = read_spec(spec_path)
    simulator = open_simulator(spec.environment)
    policy, latest, total = (
        reinproof.load_policy(spec_path, env=simulator.env, seed=seed),
        simulator.reset(seed),
        0,
    )
    for _ in range(spec.query.horizon):
        latest = simulator.step(policy(latest.observation))
        total += latest.reward
    return total


def test_a_slip_costs_the_mean_of_the_actions():
    # From the start, action 0 leads to a node where one action pays 4, and action 1 pays 3 and ends.
    successors, rewards = np.array([[1, OFF_MAP], [OFF_MAP, OFF_MAP]]), np.array([[0, 3.0], [4, 0]])
    found = GameMap(np.zeros((1, 1, 1)), np.zeros(2, int), np.arange(2), successors, rewards)
    assert found.action_values(slip=0).tolist() == [[4, 3], [4, 0]]
    assert found.action_values(slip=0.75).tolist() == [[2.5, 3], [4, 0]]


def test_a_walk_on_the_map_is_an_episode_of_the_game(trainer_workers):
    environment = parse_spec(SPEC, "game.rlspec").environment
    found = explore(environment, STEPS, 8, trainer_workers, lambda _: None)
    assert np.bincount(found.step_of).max() == 8
    simulator, random = open_simulator(environment), np.random.default_rng(0)
    for seed in range(4):
        node, latest = 0, simulator.reset(seed)
        while node != OFF_MAP:
            assert np.array_equal(found.screens[found.screen_of[node]], latest.observation)
            action = int(random.integers(3))
            latest = simulator.step(action)
            assert found.rewards[node, action] == latest.reward
            node = found.successors[node, action]


def test_the_student_crosses_the_road_and_a_rerun_needs_no_new_map(trainer_workers, tmp_path):
    trained = train_on(trainer_workers, tmp_path, SPEC, CONFIG)
    assert played_return(trained.spec, 0) == trained.figures["best return"] == 1
    model, reported = trained.models[0].read_bytes(), []
    min((tmp_path / "saved").glob("*.pt"), key=lambda path: -path.stat().st_mtime_ns).unlink()
    rerun = train_on(trainer_workers, tmp_path, SPEC, CONFIG, lambda *step: reported.append(step))
    assert [done for label, done, _ in reported if label.endswith("map")] == [100]
    assert rerun.models[0].read_bytes() == model


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            pointer_spec('(gaussian-noise 1) (network q "q.onnx") (action argmax)'),
            "map explores the Atari games",
        ),
        (SPEC.replace('(option "repeat_action_probability" 0.0)', ""), "needs a game without chance"),
        (SPEC.replace("grayscale", "rgb"), "grayscale"),
        (SPEC.replace(f"horizon {STEPS}", "horizon 2"), "nothing to learn: lengthen the horizon"),
        (SPEC.replace("(scale 1/255)", "(history 2 (pad first))"), "trains one network and"),
    ],
    ids=["simulator", "sticky actions", "colour", "no reward", "history"],
)
def test_a_game_that_cannot_be_mapped_is_refused(trainer_workers, tmp_path, spec, message):
    with pytest.raises(InputError, match=rf"task.rlspec:\d+:\d+: .*{message}"):
        train_on(trainer_workers, tmp_path, spec, CONFIG)


def test_the_example_crosses_four_times():
    assert played_return(EXAMPLES / "freeway-l2.rlspec", seed=1) == 4
