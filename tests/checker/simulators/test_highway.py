"""The compiled step against highway-env. `python -m benchmarks highway_step` compares a million steps."""

import gymnasium
import numpy as np
import pytest
from highway_env.envs import HighwayEnvFast
from highway_env.vehicle.behavior import IDMVehicle

from reinproof.simulators import fast_adapter_for, find_copy
from reinproof.simulators.highway import library
from reinproof.simulators.highway.adapter import CompiledAdapter
from reinproof.simulators.highway.batch import CompiledBatch
from reinproof.simulators.highway.compiled import CompiledHighway, row_of
from reinproof.simulators.highway.observations import observe
from reinproof_spec.errors import RunError
from reinproof_spec.executors import InProcess
from reinproof_spec.language.spec import State
from reinproof_spec.simulators import open_batch, open_simulator
from reinproof_spec.simulators.trials import play
from testkit.highway_scenarios import ROADS, Scenario, compiled_digests, library_digests
from tests.spec.simulators.declare import FEW_CARS, IMAGES, declare

FAST = "highway-fast-v0"
SCENARIOS = [
    *(
        Scenario(road, "sparse", view, 0)
        for road in ROADS
        for view in ("default", "kinematics", "ttc", "image")
    ),
    *(Scenario(road, "dense", "kinematics", 1) for road in ROADS),
    *(Scenario(road, "default", "default", 0) for road in ROADS[1:]),
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda it: f"{it.road}-{it.traffic}-{it.view}")
def test_whole_episodes_have_the_librarys_bits(scenario, pinned):
    theirs = pinned(library_digests, scenario, 40 if scenario.traffic == "sparse" else 1)
    assert pinned(compiled_digests, scenario, len(theirs)) == theirs


def drawn_both_ways(road, scaling):
    simulator = open_simulator(declare(road, IMAGES | {"config.observation.scaling": scaling}))
    simulator.reset(0)
    core, blueprint, random = (
        simulator.env.unwrapped,
        library.blueprint_of(simulator),
        np.random.default_rng(0),
    )
    for _ in range(25):
        centre = random.uniform([480, 15], [560, 35])
        for car in core.road.vehicles:
            car.position, car.crashed = centre + random.normal(0, 20 / scaling, 2), random.random() < 0.3
            car.heading = random.choice([random.uniform(-7, 7), random.integers(-4, 5) * np.pi / 2])
        ours = observe(blueprint, library.read_cars(core)[None], np.ones(1))[0]
        if not np.array_equal(ours, core.observation_type.observe()[-1]):
            return False
    return True


@pytest.mark.parametrize("scaling", [0.5, 1.75, 6.5])
def test_cars_at_any_angle_and_the_curved_ramp_are_drawn_as_pygame_does(scaling, pinned):
    assert pinned(drawn_both_ways, "exit-v0", scaling)


def round_angles_drawn_differently():
    simulator = open_simulator(declare(FAST, IMAGES | {"config.observation.scaling": 1.5}))
    simulator.reset(0)
    core, blueprint, wrong = simulator.env.unwrapped, library.blueprint_of(simulator), []
    for degrees in range(-360, 361, 15):
        core.vehicle.heading = np.deg2rad(degrees)
        ours = observe(blueprint, library.read_cars(core)[None], np.ones(1))[0]
        wrong += [degrees] * (not np.array_equal(ours, core.observation_type.observe()[-1]))
    return wrong


def test_the_last_bit_of_a_round_angles_sine_is_pygames(pinned):
    assert pinned(round_angles_drawn_differently) == []


PATHS = {
    "vehicle.position": ("Real", (2,)),
    "vehicle.position.1": ("Real", ()),
    "vehicle.velocity": ("Real", (2,)),
    "vehicle.direction": ("Real", (2,)),
    "vehicle.lane_index.2": ("Int", ()),
    "vehicle.target_lane_index.2": ("Int", ()),
    "vehicle.speed_index": ("Int", ()),
    "vehicle.target_speed": ("Real", ()),
    "vehicle.on_road": ("Bool", ()),
    "controlled_vehicles.0.crashed": ("Bool", ()),
    "road.vehicles.2.speed": ("Real", ()),
    "road.vehicles.1.heading": ("Real", ()),
    "observation.1.0": ("Real", None),
    "steps": ("Int", ()),
    "info.crashed": ("Bool", ()),
}


def played_three_ways(environment, seeds, actions):
    fast, batch = open_simulator(environment, fast_adapter_for), open_batch(environment, fast_adapter_for)
    assert isinstance(fast.adapter, CompiledAdapter)
    assert isinstance(batch, CompiledBatch)
    singles = [
        [list(library.traces(simulator, seed, actions)) for seed in seeds]
        for simulator in (open_simulator(environment), fast)
    ]
    rows, live, steps = [[] for _ in seeds], np.arange(len(seeds)), batch.reset(seeds)
    for action in (*actions, None):
        for row, episode in enumerate(live):
            rows[episode].append(row_of(steps, row).to_bytes())
        batch.keep(going := ~steps.terminated)
        if action is not None:
            steps = batch.step(np.full(len(live := live[going]), action))
    batch.require_replay()
    return *singles, rows, [[step.to_bytes() for step in play(fast, seed, actions)] for seed in seeds]


@pytest.mark.parametrize(
    ("road", "options", "row_shape"),
    [(FAST, {"config.observation.order": "shuffled"}, ()), ("exit-v0", IMAGES, (32,))],
)
def test_a_batch_and_a_single_environment_give_the_librarys_declared_states(road, options, row_shape, pinned):
    states = [
        State(path, kind, row_shape if shape is None else shape, path)
        for path, (kind, shape) in PATHS.items()
    ]
    environment = declare(road, options | FEW_CARS | {"config.vehicles_density": 3}, *states)
    theirs, ours, batched, single = pinned(played_three_ways, environment, [0, 1, 2], [3, 2, 3, 0, 3, 3])
    assert ours == theirs
    assert batched == single


def test_a_batch_refuses_a_step_after_the_end():
    simulator = open_simulator(declare(FAST, {"config.vehicles_count": 0, "config.duration": 1}))
    simulator.reset(0)
    batch = CompiledBatch(simulator, CompiledHighway(library.blueprint_of(simulator)))
    batch.reset([4])
    assert batch.step(np.array([1])).truncated.all()
    with pytest.raises(RunError, match=r"truncated its episode before the horizon \(seed 4, step 1\)"):
        batch.step(np.array([1]))


class OwnRoad(HighwayEnvFast):
    pass


def reason_for(env_id=FAST, options=None, *states):
    small = {"config.vehicles_count": 1, "config.simulation_frequency": 1}
    return find_copy(declare(env_id, small | (options or {}), *states), InProcess())


@pytest.mark.parametrize(
    "options",
    [
        {"config.other_vehicles_type": "highway_env.vehicle.behavior.LinearVehicle"},
        {"config.controlled_vehicles": 2},
        {"config.neighbour_vehicles_connected_lanes": True},
        {"config.action.type": "DiscreteAction"},
        {"config.observation.type": "OccupancyGrid"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_off_the_allow_list_is_named(options):
    assert reason_for(FAST, options) == f'the compiled step does not cover this "{next(iter(options))}"'


def test_wide_lines_and_unknown_states_are_left_to_the_library():
    assert "scaling from" in reason_for(FAST, IMAGES | {"config.observation.scaling": 7})
    assert "cannot read 'time'" in reason_for(FAST, {}, State("time", "Real", (), "time"))


def test_a_subclass_is_left_to_the_library(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Own-v0", gymnasium.envs.registration.EnvSpec("Own-v0", OwnRoad))
    assert "a subclass or a wrapper" in reason_for("Own-v0")


@pytest.mark.parametrize(
    ("home", "name", "value", "reason"),
    [
        (IDMVehicle, "POLITENESS", 0.5, "IDMVehicle.POLITENESS has been changed"),
        (IDMVehicle, "mobil", lambda *_: False, "IDMVehicle.mobil has been changed"),
        (library.require_allowed.__globals__, "VERSION", "1.0", "copies highway-env 1.0, and this is"),
    ],
)
def test_a_changed_library_is_left_alone(home, name, value, reason, monkeypatch):
    (monkeypatch.setitem if isinstance(home, dict) else monkeypatch.setattr)(home, name, value)
    assert reason in reason_for()
