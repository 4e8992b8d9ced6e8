"""What follows from a batch of states: rewards, ends, and the values that a spec can declare."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from reinproof.simulators.highway.blueprint import Blueprint
from reinproof.simulators.highway.kernels import traffic
from reinproof.simulators.highway.kernels.layout import Records
from reinproof.simulators.mismatch import MismatchError
from reinproof_spec.arrays import Array, Booleans, Floats
from reinproof_spec.language.spec import State
from reinproof_spec.language.syntax import quoted

_TYPES = {"Real": np.float64, "Int": np.int64, "Bool": np.bool_}
_CAR_PATH = re.compile(r"(?:vehicle|controlled_vehicles\.0|road\.vehicles\.(\d+))\.(.+)")
_INDEXED_PATH = re.compile(r"^(.+?)((?:\.\d+)*)$")


class Readings:
    def __init__(self, blueprint: Blueprint, states: Records) -> None:
        self._blueprint, self._states, self._egos = blueprint, states, states["cars"][:, 0]

    @property
    def terminated(self) -> Booleans:
        crashed, blueprint = self._egos["crashed"] != 0, self._blueprint
        ends_off_road = blueprint.road == "highway" and blueprint.config["offroad_terminal"]
        return crashed | ~self._on_road if ends_off_road else crashed

    @property
    def truncated(self) -> Booleans:
        return self._states["steps"] >= (self._blueprint.time_limit or np.inf)

    @property
    def reward(self) -> Floats:
        config, road, total = self._blueprint.config, self._blueprint.road, np.zeros(len(self._egos))
        for name, part in self._reward_parts.items():
            total += config.get(name, 0) * part
        if road == "highway":
            best = config["high_speed_reward"] + config["right_lane_reward"]
            total = _share(total, config["collision_reward"], best) if config["normalize_reward"] else total
            return total * self._on_road
        if road == "exit" and config["normalize_reward"]:
            return _share(total, config["collision_reward"], config["goal_reward"]).clip(0, 1)
        return total

    def declared(self, state: State) -> Array:
        name, indices = _INDEXED_PATH.findall(state.source)[0]
        try:
            values = self._source(name)
        except KeyError:
            raise MismatchError(f"the compiled step cannot read {quoted(state.source)}") from None
        for index in indices.split(".")[1:]:
            values = values[:, int(index)]
        return values.astype(_TYPES[state.type])

    def _source(self, name: str) -> Array:
        egos = self._egos
        if name in ("crashed", "vehicle.crashed", "info.crashed"):
            return (egos["crashed"] | egos["has_impact"]) != 0
        if name.startswith("info.rewards."):
            return self._reward_parts[name.removeprefix("info.rewards.")]
        sources: dict[str, Callable[[], Array]] = {
            "observation": lambda: self._states["observation"],
            "on_road": lambda: self._on_road,
            "vehicle.on_road": lambda: self._on_road,
            "gap_ahead": lambda: self._survey[:, 1],
            "steps": lambda: self._states["steps"] * self._blueprint.rules["frames"],
            "info.speed": lambda: egos["speed"],
            "info.is_success": lambda: self._reward_parts["goal_reward"] & (self._states["steps"] > 0),
        }
        if name not in sources and (match := _CAR_PATH.fullmatch(name)):
            return self._of_cars(self._states["cars"][:, int(match[1] or 0)], match[2])
        return sources[name]()

    def _of_cars(self, cars: Records, name: str) -> Array:
        if name in ("speed", "heading", "target_speed", "speed_index", "crashed"):
            return cars[name]
        if name in ("lane_index", "target_lane_index"):  # its first two parts are names, which no spec reads
            return self._blueprint.lanes["number"][cars[name.removesuffix("_index")]][:, None].repeat(3, 1)
        direction = np.stack([cars["cos"], cars["sin"]], axis=1)
        position, velocity = np.stack([cars["x"], cars["y"]], axis=1), cars["speed"][:, None] * direction
        return {"position": position, "direction": direction, "velocity": velocity}[name]

    @cached_property
    def _survey(self) -> Floats:
        found = np.empty((len(self._egos), 2))
        traffic.survey(self._blueprint.lanes, self._states["cars"], found)
        return found

    @property
    def _on_road(self) -> Booleans:
        return self._survey[:, 0] != 0

    @cached_property
    def _reward_parts(self) -> dict[str, Array]:
        """In the order in which the library adds them up."""
        blueprint, egos, lanes = self._blueprint, self._egos, self._blueprint.lanes
        lane, last = lanes["number"][egos["target_lane"]], lanes["siblings"][egos["lane"]] - 1
        if blueprint.road == "two-way":
            return {
                "high_speed_reward": egos["speed_index"] / (len(blueprint.target_speeds) - 1),
                "left_lane_reward": (last - lane) / last,
            }
        speeds = blueprint.config["reward_speed_range"]
        if blueprint.road == "exit":
            is_on_ramp = lanes["is_forbidden"][egos["target_lane"]] != 0
            return {
                "collision_reward": egos["crashed"] != 0,
                "goal_reward": (lane == blueprint.config["lanes_count"]) | is_on_ramp,
                "high_speed_reward": _share(egos["speed"], speeds[0], speeds[1]).clip(0, 1),
                "right_lane_reward": lane,
            }
        return {
            "collision_reward": egos["crashed"],
            "right_lane_reward": lane / np.maximum(last, 1),
            "high_speed_reward": _share(egos["speed"] * egos["cos"], speeds[0], speeds[1]).clip(0, 1),
            "on_road_reward": self._on_road,
        }


def _share(values: Floats, low: float, high: float) -> Floats:
    return 0.0 + (values - low) / (high - low)  # the library's zero is never negative
