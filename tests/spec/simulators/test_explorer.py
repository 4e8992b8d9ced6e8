import gc
import itertools
import weakref
from collections import deque

import gymnasium
import numpy as np
import pytest

from reinproof.search.explorer import AsyncExplorer
from reinproof.workers import Workers
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Constant, Operation, Variable
from reinproof_spec.simulators import Explorer, open_simulator
from reinproof_spec.simulators import explorer as explorers
from tests.spec.simulators.declare import FEW_CARS, IMAGES, NEVER, POSITION, avoiding, declare
from tests.spec.simulators.toy import Line

BEYOND_ONE = avoiding(Operation(">", (Variable("x"), Constant(1.5))))


def level(depth, actions=(0, 1, 2), seeds=(0,)):
    return [(seed, path) for seed in seeds for path in itertools.product(actions, repeat=depth)]


def replay(environment, nodes):
    simulator, observations = open_simulator(environment), []
    for seed, actions in nodes:
        steps = [simulator.reset(seed), *map(simulator.step, actions)]
        observations.append(steps[-1].observation)
    return observations


def fingerprints(explorer, nodes):
    return [visit.fingerprint for visit in explorer.visit(nodes)]


@pytest.mark.parametrize(
    ("env_id", "options", "copies"),
    [
        ("CartPole-v1", {}, True),
        ("toy/Line-v0", {"wind": 0.3}, True),
        ("FrozenLake-v1", {"map_name": "8x8"}, True),
        ("toy/PictureLine-v0", {}, True),
        ("toy/OpaqueLine-v0", {"spread": 1}, False),
        ("highway-fast-v0", FEW_CARS, True),
        ("highway-fast-v0", FEW_CARS | IMAGES, True),
        ("exit-v0", FEW_CARS, True),
        ("intersection-v0", {"config.simulation_frequency": 2, "config.initial_vehicle_count": 3}, True),
        ("two-way-v0", {"config.simulation_frequency": 3}, True),
    ],
)
@pytest.mark.parametrize("kind", [Explorer, AsyncExplorer])
def test_visits_equal_replays_and_a_child_costs_one_step(kind, env_id, options, copies, workers):
    environment = declare(env_id, options)
    explorer = kind(environment, NEVER, workers)
    for depth in range(3):
        nodes = level(depth, (1, 0), seeds=(4, 3))
        visits = explorer.visit(nodes)
    assert np.array_equal(
        [visit.observation for visit in visits], workers.submit(replay, environment, nodes).result()
    )
    assert (explorer.steps == 12) == copies
    assert {visit.fingerprint is not None for visit in visits} == {copies}
    explorer.forget([node for depth in range(3) for node in level(depth, (1, 0), seeds=(4, 3))])
    assert fingerprints(explorer, nodes) == [visit.fingerprint for visit in visits]


@pytest.mark.parametrize("kind", [Explorer, AsyncExplorer])
def test_order_repeats_flags_and_an_empty_request(kind, workers):
    explorer = kind(declare("toy/Line-v0", {"edge": 2.5}, POSITION), BEYOND_ONE, workers)
    visits = explorer.visit([(0, (2, 2, 2)), (0, ()), (0, (2, 2)), (0, ())])
    flags = [(visit.observation[0], visit.status.is_failure, visit.terminated) for visit in visits]
    assert flags == [(3, True, True), (0, False, False), (2, True, False), (0, False, False)]
    assert explorer.visit([]) == []
    with pytest.raises(RunError, match="after it terminated"):
        explorer.visit([(0, (2, 2, 2, 0))])


def test_a_time_limit_survives_a_snapshot(workers):
    explorer = Explorer(declare("toy/Line-v0", {"max_episode_steps": 2}), NEVER, workers)
    for depth in range(3):
        explorer.visit(level(depth))
    with pytest.raises(RunError, match="truncated"):
        explorer.visit(level(3))


def test_equal_states_merge(workers):
    assert len(set(fingerprints(Explorer(declare("toy/Line-v0"), NEVER, workers), level(4)))) == 9


def test_highway_siblings_merge_exactly_when_their_vehicles_agree(workers):
    def vehicles(environment, nodes):
        simulator, states = open_simulator(environment), []
        for seed, actions in nodes:
            [simulator.reset(seed), *map(simulator.step, actions)]
            cars = simulator.env.unwrapped.road.vehicles
            states.append(
                tuple((*car.position, car.speed, car.target_speed, car.target_lane_index) for car in cars)
            )
        return states

    environment, nodes = declare("highway-fast-v0", FEW_CARS), level(2, range(5))
    ours = fingerprints(Explorer(environment, NEVER, workers), nodes)
    theirs = workers.submit(vehicles, environment, nodes).result()
    assert len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs, strict=True))) < 25


class Still(Line):
    """Always observes 0. Each subclass remembers its action somewhere else."""

    def move(self, action):
        self.remember(action)
        return 0.0


class Box:
    pass


class Nested(Still):
    def remember(self, action):
        self._memory = {"log": deque([Box()])}
        self._memory["log"][0].value = np.array([action])


class Drawing(Still):
    def remember(self, action):
        self.np_random.random(action)


class Spawning(Still):
    def remember(self, action):
        self.np_random.spawn(action)


class Aliasing(Still):
    def remember(self, action):
        self.first = [0]
        self.second = self.first if action else [0]


class Signed(Still):
    def remember(self, action):
        self.memory = -0.0 if action else 0.0


class Glimpsing(Line):
    def step(self, action):
        return np.float32([action]), 0.0, False, False, {}


class Remembering(gymnasium.Wrapper):
    def step(self, action):
        self.memory = action
        return super().step(1)


@pytest.mark.parametrize(
    "creator", [Nested, Drawing, Spawning, Aliasing, Signed, Glimpsing, lambda: Remembering(Line())]
)
def test_states_that_differ_anywhere_do_not_merge(creator, workers, register):
    explorer = Explorer(declare(register(creator, vouch=True)), NEVER, workers)
    explorer.visit(level(0))
    first, second = fingerprints(explorer, level(1, (0, 1)))
    assert len({first, second, None}) == 3


class Closing(Still):
    def remember(self, action):
        self.memory = lambda: action


class Slotted(Still):
    __slots__ = ("memory",)

    def remember(self, action):
        self.memory = action


class Forgetful:
    def __getstate__(self):
        return {}


class Hooked(Still):
    def remember(self, action):
        self.memory = Forgetful()


class Viewing(Still):
    def remember(self, action):
        self.whole = np.zeros(4)
        self.half = self.whole[:2]


class Counting(Still):
    total = 0

    def remember(self, action):
        Counting.total += 1


class Rewinding(Counting):
    def reset(self, **arguments):
        Counting.total = 0
        return super().reset(**arguments)


@pytest.mark.parametrize("creator", [Closing, Slotted, Hooked, Viewing, Counting, Rewinding])
def test_state_that_could_hide_means_replay_and_no_fingerprint(creator, workers, register):
    explorer = Explorer(declare(register(creator, vouch=True)), NEVER, workers)
    assert fingerprints(explorer, level(1)) == [None] * 3


def test_state_that_hides_only_late_is_replayed_from_before(workers, register):
    class Late(Line):
        def move(self, action):
            self.memory = iter(()) if self.steps == 30 else None
            return super().move(action)

    explorer = Explorer(declare(register(Late, vouch=True)), NEVER, workers)
    visits = [explorer.visit([(0, (2,) * depth)])[0] for depth in (30, 31, 32)]
    assert [(v.observation[0], v.fingerprint is None) for v in visits] == [
        (30, False),
        (31, True),
        (32, False),
    ]


def test_a_class_attribute_that_changes_only_late_ends_the_use_of_snapshots(register):
    class Latching(Line):
        latch = 0

        def reset(self, **arguments):
            Latching.latch = 0
            return super().reset(**arguments)

        def move(self, action):
            Latching.latch += self.steps == 30 and action == 0
            return Latching.latch

    with Workers(1) as workers:
        explorer, path = Explorer(declare(register(Latching, vouch=True)), NEVER, workers), (1,) * 30
        assert fingerprints(explorer, [(0, path)]) != [None]
        visits = explorer.visit([(0, (*path, 0)), (0, (*path, 1))])
    assert [(visit.observation[0], visit.fingerprint) for visit in visits] == [(1, None), (0, None)]


def test_a_cache_that_fills_once_is_no_obstacle(workers, register):
    class Caching(Line):
        table = None

        def move(self, action):
            Caching.table = Caching.table or [-1.0, 0.0, 1.0]
            return Caching.table[action]

    assert (
        len(set(fingerprints(Explorer(declare(register(Caching, vouch=True)), NEVER, workers), level(2))))
        == 5
    )


@pytest.mark.parametrize("kind", [Explorer, AsyncExplorer])
def test_observations_are_freed_without_the_garbage_collector(kind):
    with Workers(1) as workers:
        explorer = kind(declare("toy/PictureLine-v0"), NEVER, workers)
        gc.disable()
        try:
            picture = weakref.ref(explorer.visit(level(1))[0].observation)
            explorer.visit(level(0))
            assert picture() is None
        finally:
            gc.enable()


def test_memory_is_bounded_and_costs_only_time(monkeypatch):
    monkeypatch.setattr(explorers, "_SNAPSHOT_BYTES", 5000)
    with Workers(1) as workers:
        explorer = Explorer(declare("toy/Line-v0"), NEVER, workers)
        for depth in range(5):
            visits = explorer.visit(level(depth))
    assert [visit.observation[0] for visit in visits] == [sum(path) - 4 for _, path in level(4)]
    assert 0 < sum(len(snapshot.state) for snapshot in explorer._snapshots.values()) <= 5000
    assert explorer.steps > 3 + 9 + 27 + 81
