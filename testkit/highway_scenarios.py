"""Seeded random highway scenarios, and digests of every step that highway-env takes in them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reinproof.simulators.highway.compiled import CompiledHighway, row_of
from reinproof.simulators.highway.library import blueprint_of
from reinproof.simulators.highway.readings import Readings
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Environment, Option, State
from reinproof_spec.simulators import open_simulator

ROADS = ("highway-v0", "highway-fast-v0", "two-way-v0", "exit-v0")
LONGEST_EPISODE = 150
_FEATURES = ("presence", "x", "y", "vx", "vy", "heading", "cos_h", "sin_h", "cos_d", "sin_d")
_FEATURES += ("long_off", "lat_off", "ang_off")
_CAR_FIELDS = ("x", "y", "heading", "speed", "steering", "acceleration", "target_speed", "timer", "exponent")
_CAR_FIELDS += (
    "impact_x",
    "impact_y",
    "lane",
    "target_lane",
    "speed_index",
    "roads_left",
    "has_impact",
    "crashed",
)
_HIGHWAY_REWARDS = dict.fromkeys(("collision", "right_lane", "high_speed", "on_road"), "Real")
_REWARDS = {
    "highway-v0": _HIGHWAY_REWARDS,
    "highway-fast-v0": _HIGHWAY_REWARDS,
    "two-way-v0": {"high_speed": "Real", "left_lane": "Real"},
    "exit-v0": {"collision": "Bool", "goal": "Bool", "high_speed": "Real", "right_lane": "Int"},
}


@dataclass(frozen=True)
class Scenario:
    """`traffic` is "default", "dense" or "sparse". `view` is "default", "kinematics", "ttc" or "image"."""

    road: str
    traffic: str
    view: str
    number: int

    def random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng(
            [*f"{self.road} {self.traffic} {self.view}".encode(), self.number, *keys]
        )

    @property
    def environment(self) -> Environment:
        random = self.random()
        config = {} if self.traffic == "default" else _traffic(self.road, self.traffic == "dense", random)
        if (self.traffic, self.view) != ("default", "default"):
            config |= _actions_and_rewards(self.road, random)
        config |= {f"observation.{key}": value for key, value in _view(self.road, self.view, random).items()}
        options = [Option(f"config.{key}", value) for key, value in config.items()]
        if self.road == "two-way-v0" and self.traffic != "default":
            options.append(Option("max_episode_steps", _one_of(random, 15, 60, LONGEST_EPISODE)))
        return Environment(self.road, tuple(options), _states(self.road))

    def episode(self, number: int, actions: int) -> tuple[int, np.ndarray]:
        """A seed and actions. Each episode has its own habits, so that some keep to one side or one speed."""
        random = self.random(1, number)
        habits = random.dirichlet(np.ones(actions))
        return int(random.integers(2**40)), random.choice(actions, LONGEST_EPISODE, p=habits)


def library_digests(scenario: Scenario, steps: int) -> list[list[int]]:
    """For whole episodes of at least `steps` steps in all, a digest of the reset and of each step."""
    simulator, episodes = open_simulator(scenario.environment), []
    while steps > 0:
        episodes.append(list(_episode(simulator, *scenario.episode(len(episodes), simulator.action_space.n))))
        steps -= len(episodes[-1]) - 1
    return episodes


def compiled_digests(scenario: Scenario, episodes: int) -> list[list[int]]:
    """The same from the compiled step, with all the episodes in one batch."""
    simulator = open_simulator(scenario.environment)
    simulator.reset(0)
    highway = CompiledHighway(blueprint_of(simulator))
    plans = [scenario.episode(number, simulator.action_space.n) for number in range(episodes)]
    actions, found = np.array([actions for _, actions in plans]), [[] for _ in plans]
    states, live = highway.reset([seed for seed, _ in plans]), np.arange(episodes)
    for step in range(LONGEST_EPISODE + 1):
        steps, cars = highway.transitions(states), states["cars"]
        vehicles = np.stack([cars[name] for name in _CAR_FIELDS], axis=-1)
        for row, episode in enumerate(live):
            found[episode].append(digest(vehicles[row], row_of(steps, row).to_bytes()))
        going = ~(steps.terminated | steps.truncated)
        if step == LONGEST_EPISODE or not going.any():
            break
        states, live = highway.take(states, going), live[going]
        highway.step(states, actions[live, step])
        with np.errstate(all="ignore"):
            has_reward = np.isfinite(Readings(highway.blueprint, states).reward)
        states, live = highway.take(states, has_reward), live[has_reward]
    return found


def digest(vehicles: np.ndarray, transition: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(vehicles.tobytes() + transition, digest_size=8).digest())


def _episode(simulator, seed: int, actions: np.ndarray) -> Iterator[int]:
    step = simulator.reset(seed)
    yield digest(_vehicles(simulator.env.unwrapped), step.to_bytes())
    for action in actions:
        try:
            step = simulator.step(action)
        except RunError:  # two-way's reward divides by zero once the ego has turned round
            return
        yield digest(_vehicles(simulator.env.unwrapped), step.to_bytes())
        if step.terminated or step.truncated:
            return


def _vehicles(core) -> np.ndarray:
    lanes = list(core.road.network.lanes_dict())
    rows = [
        (
            *(*car.position, car.heading, car.speed, car.action["steering"], car.action["acceleration"]),
            *(car.target_speed, getattr(car, "timer", 0), getattr(car, "DELTA", 0)),
            *((0, 0) if car.impact is None else car.impact),
            *(
                lanes.index(car.lane_index),
                lanes.index(car.target_lane_index),
                getattr(car, "speed_index", 0),
            ),
            *(len(car.route or ()), car.impact is not None, car.crashed),
        )
        for car in core.road.vehicles
    ]
    return np.array(rows, np.float64)


def _states(road: str) -> tuple[State, ...]:
    """The derived states, and all of `info`."""
    types = {"crashed": "Bool", "on_road": "Bool", "gap_ahead": "Real", "info.speed": "Real"}
    types |= {f"info.rewards.{name}_reward": kind for name, kind in _REWARDS[road].items()}
    types |= {"info.is_success": "Bool"} if road == "exit-v0" else {}
    return tuple(State(f"s{n}", kind, (), source) for n, (source, kind) in enumerate(types.items()))


def _one_of(random, *choices):
    return choices[random.integers(len(choices))]


def _some_of(random, options: dict) -> dict:
    return {key: value for key, value in options.items() if random.random() < 0.6}


def _traffic(road: str, is_dense: bool, random) -> dict:
    """Sparse traffic has few vehicles and few frames a step, since the library's time goes on those."""
    often = [(5, 1), (15, 1), (10, 2), (7, 2), (15, 5), (3, 1)]
    seldom = [(1, 1), (2, 2), (3, 3), (5, 5), (5, 5), (4, 3), (10, 10), (15, 15), (4, 2), (2.5, 2.5)]
    frequencies = _one_of(random, *(often if is_dense else seldom))
    config = dict(zip(("simulation_frequency", "policy_frequency"), frequencies, strict=True))
    if road == "two-way-v0":
        return config
    lanes = int(random.integers(2 if road == "exit-v0" else 1, 7 if is_dense else 4))
    config |= {
        "lanes_count": lanes,
        "vehicles_count": int(random.integers(5, 16)) if is_dense else _one_of(random, 0, 1, 1, 2, 2, 3),
        "vehicles_density": round(random.uniform(0.5, 4 if is_dense else 2.5), 2),
    }
    return config | _some_of(
        random,
        {
            "ego_spacing": round(random.uniform(0.3, 4), 2),
            "duration": _one_of(random, 7, 12.5, 25, 60),
            "initial_lane_id": int(random.integers(lanes)),
            "offroad_terminal": _one_of(random, True, False),
        },
    )


def _actions_and_rewards(road: str, random) -> dict:
    speeds = [
        (0, 10, 20, 30),
        (20.0, 25.0),
        (5, 15, 25, 35, 45),
        (12.5, 19.0, 33.3),
        (-5, 0, 5),
        (18, 24, 30),
    ]
    config = {"action.target_speeds": _one_of(random, *speeds), "high_speed_reward": random.uniform(0.1, 1)}
    config |= {"collision_reward": _one_of(random, -2, -0.3, 0)}
    config |= _one_of(random, {}, {}, {"action.lateral": False}, {"action.longitudinal": False})
    if road == "two-way-v0":
        return _some_of(random, config | {"left_lane_reward": random.uniform(-1, 1)})
    config |= {
        "right_lane_reward": random.uniform(0, 0.5),
        "normalize_reward": _one_of(random, True, False),
        "reward_speed_range": _one_of(random, (0, 40), (22.5, 27.0)),
    }
    return _some_of(random, config | ({"goal_reward": random.uniform(0.5, 3)} if road == "exit-v0" else {}))


def _view(road: str, view: str, random) -> dict:
    if view == "ttc":
        return {"type": "TimeToCollision", "horizon": int(random.integers(2, 11))}
    if view == "image":
        return {
            "type": "GrayscaleObservation",
            "observation_shape": _one_of(random, (128, 32), (128, 64), (176, 16), (84, 84), (61, 37)),
            "stack_size": _one_of(random, 1, 1, 2, 4),
            "weights": _one_of(random, (0.2989, 0.587, 0.114), (0.2989, 0.587, 0.114), (0.7, 0.1, 0.2)),
            "scaling": _one_of(random, 1.0, 1.5, 1.75, 3, 5.5, round(random.uniform(0.6, 6), 2)),
        } | _some_of(random, {"centering_position": (random.uniform(0.1, 0.6), random.uniform(0.2, 0.6))})
    if view == "default":
        return {}
    kind = _one_of(random, "Kinematics", "ExitObservation" if road == "exit-v0" else "Kinematics")
    features = tuple(map(str, random.permutation(_FEATURES)[: random.integers(1, 14)]))
    ranges = {
        f"features_range.{name}": (-random.uniform(1, 90), int(random.integers(1, 90))) for name in features
    }
    flags = ("absolute", "normalize", "clip", "see_behind", "observe_intentions")
    options = {flag: _one_of(random, True, False) for flag in flags}
    options |= {"features": features, "vehicles_count": int(random.integers(1, 9))}
    options |= {"order": _one_of(random, "sorted", "sorted", "shuffled")}
    return {"type": kind} | _some_of(random, options) | _one_of(random, {}, _some_of(random, ranges))
