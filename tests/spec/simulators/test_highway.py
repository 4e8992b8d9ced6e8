import gymnasium
import numpy as np
import pytest
from highway_env.vehicle.behavior import IDMVehicle

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import State, Variable
from reinproof_spec.simulators import Explorer, inspect_simulator, open_simulator
from reinproof_spec.simulators.adapters import highway
from reinproof_spec.simulators.trials import play
from tests.spec.simulators.declare import CRASHED, FEW_CARS, IMAGES, NEVER, avoiding, declare

HIGHWAY = "highway-fast-v0"
NO_CARS = {"config.vehicles_count": 0}


def test_a_pending_impact_is_a_crash_under_every_name():
    states = [State(name, "Bool", (), name) for name in ("crashed", "vehicle.crashed", "info.crashed")]
    simulator = open_simulator(declare(HIGHWAY, {}, *states))
    *before, last = play(simulator, 0, [4, 3, 2, 1, 1, 0, 0, 0, 0])
    assert not simulator.env.unwrapped.vehicle.crashed and not last.terminated
    assert all(last.state.values())
    assert not any(step.state["crashed"] for step in before)
    assert simulator.step(4).terminated


def test_a_highway_inside_the_users_wrappers_is_still_known(register):
    def make(cars=1):
        return gymnasium.wrappers.FlattenObservation(gymnasium.make(HIGHWAY, config={"vehicles_count": cars}))

    simulator = open_simulator(declare(register(make), {"cars": 20}, CRASHED))
    *_, last = play(simulator, 0, [4, 3, 2, 1, 1, 0, 0, 0, 0])
    assert (last.observation.shape, last.state["crashed"], last.terminated) == ((25,), True, False)
    assert (simulator.adapter.time_limit(simulator.env), simulator.adapter.is_stock) == (30, False)


def test_leaving_the_road_is_not_a_crash():
    options = NO_CARS | {"config.action.type": "ContinuousAction", "config.initial_lane_id": 0}
    simulator = open_simulator(declare(HIGHWAY, options, CRASHED, State("on_road", "Bool", (), "on_road")))
    first, last = play(simulator, 0, [[0, -0.2]])
    assert (first.state["on_road"], last.state["on_road"], last.state["crashed"]) == (True, False, False)


def test_the_gap_ahead_is_bumper_to_bumper_and_crosses_road_segments():
    simulator = open_simulator(declare("exit-v0", FEW_CARS))
    simulator.reset(0)
    core = simulator.env.unwrapped
    ego, ahead, beside, behind = core.road.vehicles
    ego.position, beside.position, behind.position = np.array([[390.0, 0], [400, 4], [380, 0]])
    ahead.position = np.array([430.0, 0.5])
    assert highway.gap_ahead(core) == 35
    ahead.position = np.array([430.0, 8])
    assert highway.gap_ahead(core) == 200


def test_images_are_drawn_under_the_dummy_driver_and_are_not_the_librarys_buffer(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    simulator = open_simulator(declare(HIGHWAY, FEW_CARS | IMAGES))
    first, second = (step.observation for step in play(simulator, 0, [3]))
    assert first[1].std() > 0
    assert not first[0].any() and np.array_equal(first[1], second[0])
    assert not np.shares_memory(second, simulator.env.unwrapped.observation_type.obs)


def test_unavailable_actions_still_execute(workers):
    environment = declare(HIGHWAY, NO_CARS)
    simulator = open_simulator(environment)
    list(play(simulator, 0, [3]))
    assert 3 not in simulator.env.unwrapped.get_available_actions()
    assert Explorer(environment, NEVER, workers).visit([(0, (3, 3))])[0].fingerprint


@pytest.mark.parametrize(
    ("env_id", "options", "limit"),
    [
        ("highway-v0", NO_CARS, 40),
        (HIGHWAY, NO_CARS, 30),
        ("exit-v0", NO_CARS, 18),
        ("two-way-v0", {"config.simulation_frequency": 1}, 15),
        (HIGHWAY, NO_CARS | {"max_episode_steps": 4}, 4),
    ],
)
def test_a_horizon_past_the_time_limit_is_refused(env_id, options, limit, workers):
    facts = inspect_simulator(declare(env_id, options), workers)
    facts.require_horizon(limit, None)
    with pytest.raises(InputError, match=f"after {limit} steps"):
        facts.require_horizon(limit + 1, None)


@pytest.mark.parametrize(("frequency", "duration"), [(5, 2), (3, 2), (5, 3), (0.5, 5), (2, 1.2)])
def test_the_time_limit_is_the_step_that_really_truncates(frequency, duration):
    options = NO_CARS | {"config.policy_frequency": frequency, "config.duration": duration}
    simulator = open_simulator(declare(HIGHWAY, options))
    assert len(list(play(simulator, 0, [1] * 50))) - 1 == simulator.adapter.time_limit(simulator.env)


@pytest.mark.parametrize(
    ("env_id", "config", "floor"),
    [
        (HIGHWAY, {}, 0),
        (HIGHWAY, {"normalize_reward": False}, -1),
        (HIGHWAY, {"normalize_reward": False, "high_speed_reward": -2}, -13),
        (HIGHWAY, {"collision_reward": 0, "right_lane_reward": -0.2}, -6),
        (HIGHWAY, {"collision_reward": 1}, -1),
        ("exit-v0", {"collision_reward": -3}, 0),
        ("exit-v0", {"normalize_reward": False, "right_lane_reward": -1}, -36),
        ("two-way-v0", {"left_lane_reward": -1}, -6),
        ("merge-v0", {}, None),
    ],
)
def test_no_return_is_below_the_floor(env_id, config, floor):
    options = {f"config.{key}": value for key, value in config.items()} | {"config.simulation_frequency": 2}
    simulator = open_simulator(
        declare(env_id, options | (FEW_CARS if env_id in (HIGHWAY, "exit-v0") else {}))
    )
    known = simulator.adapter.reward_floor(simulator.env.unwrapped)
    assert (known and known.of_return(6, 1)) == pytest.approx(floor)
    for actions in ([3] * 6, [2] * 6, [0, 4] * 3) if known else ():
        assert sum(step.reward for step in play(simulator, 0, actions)) >= floor


def test_the_intersection_and_the_highway_do_not_change_how_each_other_drives():
    def episode(environment):
        return (step.to_bytes() for step in play(open_simulator(environment), 0, [1, 1]))

    road = declare(HIGHWAY, FEW_CARS)
    crossing = declare(
        "intersection-v0", {"config.initial_vehicle_count": 4, "config.simulation_frequency": 4}
    )
    alone = list(episode(road)), list(episode(crossing))
    assert IDMVehicle.DISTANCE_WANTED == 7
    assert list(zip(episode(crossing), episode(road), strict=True)) == list(zip(*alone[::-1], strict=True))
    assert IDMVehicle.DISTANCE_WANTED == 10


def test_the_explorer_sees_the_crash(workers):
    explorer = Explorer(declare(HIGHWAY, {}, CRASHED), avoiding(Variable("crashed")), workers)
    path = (4, 3, 2, 1, 1, 0, 0, 0, 0)
    assert [visit.status.is_failure for visit in explorer.visit([(0, path[:-1]), (0, path)])] == [False, True]
    assert not explorer.facts.step_is_random
    assert explorer.facts.record.configuration["config"]["lanes_count"] == 3
