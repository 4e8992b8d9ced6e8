"""The image trainers on a real simulator."""

from dataclasses import replace

import numpy as np
import pytest

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.problem import load_problem
from reinproof_train.config import Planner
from reinproof_train.driving.episodes import noise_level
from reinproof_train.driving.planner import regrets
from reinproof_train.driving.scene import FASTER, IDLE, LEFT, RIGHT, SLOWER, Scene, semantic_state
from tests.trainers.worlds import road_spec, train_on

DISTIL = """
[network]
hidden = [32]
bands = [[-1000, 79], [177, 1000]]
[[phase]]
method = "distil"
episodes = 3
explore = 0
batch = 32
"""
OPEN_ROAD = Scene(
    x=0,
    y=4,
    speed=25,
    lane=1,
    speed_index=1,
    target_speeds=np.array([20.0, 25, 30]),
    rewards=np.tile([0, 0.2, 0.4], (3, 1)),
    last_lane_open=(-np.inf, np.inf),
    cars=np.empty((0, 5)),
    view_distance=100,
)


def car(x, lane, velocity):
    return x, 4 * lane, velocity, 0, 4 * lane


def test_the_planner_speeds_up_on_an_open_road():
    assert regrets(OPEN_ROAD, Planner(), 5).argmin() == FASTER


def test_the_planner_takes_the_only_way_round():
    scene = replace(OPEN_ROAD, cars=np.array([car(25, 1, 10), car(0, 0, 25)]))
    found = regrets(scene, Planner(), 5)
    assert found.argmin() == RIGHT
    assert min(found[[LEFT, IDLE, FASTER]]) > 5
    assert semantic_state(scene).tolist() == [0.5, 0.5, 0, 1, 0.75, 0, 0, 1]


def test_the_planner_slows_down_to_cross_before_the_exit_closes():
    rewards = np.vstack([np.tile([0, 0.05, 0.1], (4, 1)), np.ones(3)])
    scene = replace(OPEN_ROAD, y=0, lane=0, rewards=rewards, last_lane_open=(-50, 110))
    found = regrets(scene, Planner(discount=0.97), 10)
    assert found.argmin() == RIGHT
    assert found[SLOWER] < 2 < found[FASTER]


def test_jitters_add_frames_and_leave_the_episodes_alone(trainer_workers, tmp_path):
    def played(jitters):
        config = DISTIL.replace("episodes = 3", f"episodes = 1\nupdates = 0\njitters = {jitters}")
        train_on(trainer_workers, tmp_path / str(jitters), road_spec(), config)
        return np.load(next((tmp_path / str(jitters) / "saved").glob("*.npz")))

    plain, jittered = played(0), played(1)
    assert np.array_equal(jittered["frame"][::2], plain["frame"])
    assert (jittered["frame"][1::2] != plain["frame"]).any(axis=1).mean() > 0.5
    assert plain["reward"].sum() > 10
    assert not plain["terminated"].any()


def test_a_distilled_driver_is_certified_at_16_grey_levels(trainer_workers, tmp_path, keys):
    spec = road_spec().replace("two-way-v0", "highway-fast-v0").replace("[48, 12]", "[48, 20]")
    config = DISTIL.replace("episodes = 3", "episodes = 12") + "updates = 200\nlearning-rate = 0.003"
    trained = train_on(trainer_workers, tmp_path, spec, config)
    assert reinproof.check(trained.spec, key=keys.private, workers=1).verdict == "certified"


def test_each_transition_ends_where_the_next_begins(trainer_workers, tmp_path):
    trained = train_on(
        trainer_workers, tmp_path, road_spec(), '[[phase]]\nmethod = "state-dqn"\nepisodes = 1\nupdates = 0'
    )
    played = np.load(next((tmp_path / "saved").glob("*.npz")))
    assert len(played["frame"]) > 2
    assert f"training episodes returned {played['reward'].sum():.4g} on average" in trained.remarks[0]
    assert "perception untrained" in trained.remarks[-1]
    for name in ("frame", "recent", "state"):
        assert np.array_equal(played[f"next_{name}"][:-1], played[name][1:])
    assert np.array_equal(played["next_recent"][:, -5:].argmax(1), played["action"])


def test_a_later_phase_resumes_from_the_shared_checkpoints(trainer_workers, tmp_path):
    first = '[[phase]]\nmethod = "state-dqn"\nepisodes = 1\nupdates = 3\n'
    both = first + '[[phase]]\nmethod = "psrl-hybrid"\nradius = 2\nepisodes = 1\nupdates = 3\nbatch = 8\n'
    unbroken = train_on(trainer_workers, tmp_path / "unbroken", road_spec(), both)
    train_on(trainer_workers, tmp_path / "shared", road_spec(), first)
    reported = []
    resumed = train_on(
        trainer_workers, tmp_path / "shared", road_spec(), both, lambda *step: reported.append(step)
    )
    assert [done for label, done, _ in reported if "state-dqn" in label] == [100]
    assert resumed.models[0].read_bytes() == unbroken.models[0].read_bytes()


def test_perception_and_q_are_written_apart_for_median_smoothing(trainer_workers, tmp_path):
    policy = '(gaussian-noise 16) (network g "g.onnx") (median 11) (network q "q.onnx")'
    spec = road_spec(policy, "l2", "(samples 999) (confidence 0.9) (risk 0.1)")
    config = '[[phase]]\nmethod = "box-q"\nradius = 8\nrounds = 2\nepisodes = 1\nupdates = 1\nbatch = 2'
    models = load_problem(read_spec(train_on(trainer_workers, tmp_path, spec, config).spec)).models
    assert [(model.input_size, model.output_size) for model in models.values()] == [(48 * 12, 8), (8, 5)]


def test_a_sigma_for_each_pixel_is_refused():
    policy = '(gaussian-noise [1, 2]) (network see "see.onnx") (median 5) (network q "q.onnx")'
    spec = parse_spec(road_spec(policy, "l2", "(samples 99) (confidence 0.9) (risk 0.1)"), "road.rlspec")
    with pytest.raises(InputError, match="one sigma for all pixels"):
        noise_level(spec)
