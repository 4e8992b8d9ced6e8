"""Where each road puts its cars at a reset, from the same draws as the library's."""

import math
from collections.abc import Sequence

import numpy as np

from reinproof.simulators.highway.blueprint import Blueprint
from reinproof.simulators.highway.kernels import layout, traffic
from reinproof.simulators.highway.kernels.layout import Records

_FIELDS = ("x", "y", "heading", "speed", "exponent")
_Start = tuple[float, float, float, float, float]
_EGO_SPEED = 25.0


def populate(blueprint: Blueprint, generators: Sequence[np.random.Generator], roads: Records) -> None:
    """Fill rows of zeroed cars, one for each generator."""
    draw = {"highway": _highway, "two-way": _two_way, "exit": _exit}[blueprint.road]
    starts = np.reshape([draw(blueprint, random) for random in generators], (*roads.shape, len(_FIELDS)))
    for column, name in enumerate(_FIELDS):
        roads[name] = starts[..., column]
    traffic.place(blueprint.lanes, roads)
    roads["target_lane"], roads["target_speed"] = roads["lane"], roads["speed"]
    egos, others, speeds = roads[:, 0], roads[:, 1:], blueprint.target_speeds
    share = (egos["speed"] - speeds[0]) / (speeds[-1] - speeds[0])
    egos["speed_index"] = np.rint(share * (len(speeds) - 1)).clip(0, len(speeds) - 1)
    egos["target_speed"] = speeds[egos["speed_index"]]
    others["timer"] = (others["x"] + others["y"]) * math.pi % layout.DECISION_SECONDS
    if blueprint.road == "exit":  # its traffic goes straight on, through the nodes 0, 1, 2 and 3
        sources = blueprint.lanes["source"]
        others["roads_left"] = 3 - sources[others["lane"]]
        others["destination"] = np.where(others["roads_left"] > 1, (sources == 2).argmax(), others["lane"])


class _Queue:
    """Puts each car ahead of all the others, by a gap that grows with its speed."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.cars: list[_Start] = []
        self._front = -math.inf
        self._closeness = math.exp(-5 / 40 * blueprint.config["lanes_count"])

    def add(self, lane: int, speed: float, spacing: float, draw: float, exponent: float) -> None:
        gap = spacing * (12 + speed) * self._closeness
        x = (self._front if self.cars else 3 * gap) + gap * _between(0.9, 1.1, draw)
        self._front = max(self._front, x)  # on a very wide exit road, speeds and gaps can be negative
        self.cars.append((x, lane * layout.LANE_WIDTH, 0.0, speed, exponent))


def _highway(blueprint: Blueprint, random: np.random.Generator) -> list[_Start]:
    config, queue = blueprint.config, _Queue(blueprint)
    lanes, limit = config["lanes_count"], float(blueprint.lanes["speed_limit"][0])
    lane = int(random.integers(lanes)) if config["initial_lane_id"] is None else config["initial_lane_id"]
    queue.add(lane, _EGO_SPEED, config["ego_spacing"], random.random(), 0.0)
    for _ in range(config["vehicles_count"]):
        lane, (speed, gap, exponent) = int(random.integers(lanes)), random.random(3).tolist()
        speed, exponent = (
            _between(0.7 * limit, 0.8 * limit, speed),
            _between(*layout.EXPONENT_RANGE, exponent),
        )
        queue.add(lane, speed, 1 / config["vehicles_density"], gap, exponent)
    return queue.cars


def _exit(blueprint: Blueprint, random: np.random.Generator) -> list[_Start]:
    """A lane's share of the traffic is in proportion to its number, and each car is at its speed limit."""
    config, queue = blueprint.config, _Queue(blueprint)
    queue.add(0, _EGO_SPEED, config["ego_spacing"], random.random(), 0.0)
    numbers = np.arange(config["lanes_count"])
    shares, draws = (numbers / numbers.sum()).cumsum(), random.random((config["vehicles_count"], 2))
    lanes = (shares / shares[-1]).searchsorted(draws[:, 0], "right")
    limits = blueprint.lanes["speed_limit"].tolist()
    for lane, gap in zip(lanes.tolist(), draws[:, 1].tolist(), strict=True):
        queue.add(lane, limits[lane], 1 / config["vehicles_density"], gap, layout.USUAL_EXPONENT)
    return queue.cars


def _two_way(blueprint: Blueprint, random: np.random.Generator) -> list[_Start]:
    draws, exponent = random.normal(size=(5, 2)).tolist(), layout.USUAL_EXPONENT
    cars = [(30.0, layout.LANE_WIDTH, 0.0, 30.0, 0.0)]
    for number, (place, speed) in enumerate(draws[:3]):
        cars.append((70 + 40 * number + 10 * place, layout.LANE_WIDTH, 0.0, 24 + 2 * speed, exponent))
    for number, (place, speed) in enumerate(draws[3:]):
        cars.append((800 - (200 + 100 * number + 10 * place), 0.0, math.pi, 20 + 5 * speed, exponent))
    return cars


def _between(low: float, high: float, draw: float) -> float:
    return low + (high - low) * draw
