"""highway-env: its derived states, time limits, reward floors and snapshots."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import gymnasium
import numpy as np
from highway_env import envs
from highway_env.envs.common import observation as observations
from highway_env.vehicle import behavior

from reinproof_spec.simulators.adapters.generic import Adapter, Env, RewardFloor
from reinproof_spec.simulators.adapters.highway_config import config_setting, missing_options
from reinproof_spec.simulators.options import Setting

_FIXED_ROADS = (
    envs.HighwayEnv,
    envs.TwoWayEnv,
    envs.MergeEnv,
    envs.RoundaboutEnv,
    envs.UTurnEnv,
    envs.IntersectionEnv,
)

# The intersection overwrites these on a class, and so for every other environment in the process.
_STYLE_SETTINGS = [
    (driver, name)
    for driver in (
        behavior.IDMVehicle,
        behavior.LinearVehicle,
        behavior.AggressiveVehicle,
        behavior.DefensiveVehicle,
    )
    for name in ("DISTANCE_WANTED", "COMFORT_ACC_MAX", "COMFORT_ACC_MIN")
]
_ORDINARY_STYLE = tuple(getattr(*setting) for setting in _STYLE_SETTINGS)


def crashed(core: Any) -> bool:
    """An impact that is pending counts: the library's flag follows a step later, whatever the action."""
    return any(vehicle.crashed or vehicle.impact is not None for vehicle in core.controlled_vehicles)


def on_road(core: Any) -> bool:
    return all(vehicle.on_road for vehicle in core.controlled_vehicles)


def gap_ahead(core: Any) -> float:
    """Metres between bumpers to the next solid thing in line with the ego's lane, or the sight range."""
    ego, gap = core.vehicle, core.PERCEPTION_DISTANCE
    own_distance, _ = ego.lane.local_coordinates(ego.position)
    for other in (*core.road.vehicles, *core.road.objects):
        distance, offset = ego.lane.local_coordinates(other.position)
        in_line = abs(offset) <= (ego.lane.width_at(distance) + other.WIDTH) / 2
        if other is not ego and other.solid and in_line and distance >= own_distance:
            gap = min(gap, distance - own_distance - (ego.LENGTH + other.LENGTH) / 2)
    return float(gap)


class HighwayAdapter(Adapter):
    packages = ("gymnasium", "highway-env")
    batch_size = 16
    trial_steps = 4
    treats_numpy_scalars_as_numbers = True
    derived: ClassVar[Mapping[str, Callable[[Any], Any]]] = {
        "crashed": crashed,
        "vehicle.crashed": crashed,
        "info.crashed": crashed,
        "on_road": on_road,
        "gap_ahead": gap_ahead,
    }

    @property
    def _takes_config(self) -> bool:
        """False for a function or a wrapper of the user's, which has arguments of its own."""
        return hasattr(self.creator, "default_config")

    def describe_settings(self) -> Setting:
        settings = super().describe_settings()
        if not self._takes_config:
            return settings
        defaults = self.creator.default_config() | (self.registration.kwargs.get("config") or {})
        config = config_setting(defaults, self.environment.options)
        return replace(settings, parts={**(settings.parts or {}), "config": config})

    def make(self, arguments: dict[str, Any]) -> Env:
        for key in missing_options(self.configuration()["config"]) if self._takes_config else ():
            raise self.refuse(key, "is missing, and has no default")
        _enable_drawing()
        env = super().make(arguments)
        config = vars(env.unwrapped)["config"]
        if not 0 < config["policy_frequency"] <= config["simulation_frequency"]:
            raise self.refuse(
                "config.policy_frequency",
                f"is {config['policy_frequency']}; it must be above 0 and at most the simulation_frequency "
                f"of {config['simulation_frequency']}, or nothing would ever move",
            )
        return _Isolated(env)

    def own_time_limits(self, core: Any) -> list[int]:
        frequency = core.config["policy_frequency"]
        if "duration" in core.config:
            return [_steps_until(core.config["duration"], frequency)]
        if "max_timesteps" in core.config:
            return [_steps_until(math.nextafter(core.config["max_timesteps"], math.inf), frequency)]
        return []

    def reward_floor(self, core: Any) -> RewardFloor | None:
        config = core.config
        if isinstance(core, envs.ExitEnv):
            if config["normalize_reward"]:
                return RewardFloor(0.0)  # it is clipped
            exit_lane = config["right_lane_reward"] * config["lanes_count"]
            weights = [config["goal_reward"], config["high_speed_reward"], exit_lane]
            return _floor(weights, config["collision_reward"])
        if isinstance(core, envs.HighwayEnv):
            weights, crash = (
                [config["right_lane_reward"], config["high_speed_reward"]],
                config["collision_reward"],
            )
            if not config["normalize_reward"]:
                return _floor(weights, crash)
            span = sum(weights) - crash
            return (
                _floor([weight / span for weight in weights], crash / span, -crash / span) if span else None
            )
        if isinstance(core, envs.TwoWayEnv):
            return _floor([config["high_speed_reward"], config["left_lane_reward"]], 0.0)
        return None

    def static_objects(self, core: Any) -> list[object] | None:
        if not (self.is_stock and isinstance(core, _FIXED_ROADS)):
            return None
        observer, network = core.observation_type, core.road.network
        # A viewer draws each frame from scratch, so it holds no state.
        viewers = [observer.viewer] if isinstance(observer, observations.GrayscaleObservation) else []
        return [core.action_space, core.observation_space, network, *network.lanes_list(), *viewers]


class _Isolated(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the video driver and other environments' driver settings from changing an episode."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        _enable_drawing()
        _set_style(_ORDINARY_STYLE)
        observation, info = self.env.reset(**arguments)
        # The library has sampled an action for `info`, from a generator that no seed sets.
        vars(self.unwrapped.action_space)["_np_random"] = None
        self._style = tuple(getattr(*setting) for setting in _STYLE_SETTINGS)
        if isinstance(self.unwrapped, envs.ExitEnv):
            info.setdefault("is_success", False)  # the library adds it from the first step on
        return observation, info

    def step(self, action: Any) -> Any:
        _set_style(self._style)
        return self.env.step(action)


def _enable_drawing() -> None:
    driver = os.environ.get("SDL_VIDEODRIVER")
    has_display = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if driver == "dummy" or not (driver or has_display):  # under "dummy", every image is black
        os.environ["SDL_VIDEODRIVER"] = "offscreen"


def _set_style(style: tuple[float, ...]) -> None:
    for (driver, name), value in zip(_STYLE_SETTINGS, style, strict=True):
        if getattr(driver, name) != value:
            setattr(driver, name, value)


def _steps_until(time: float, frequency: float) -> int:
    """The library adds up its clock step by step, so rounding can give an episode one step more."""
    steps = max(1, math.ceil(time * frequency))
    if steps > 1_000_000:
        return steps
    return int(np.searchsorted(np.full(steps + 1, 1 / frequency).cumsum(), time)) + 1


def _floor(weights: list[float], crash: float, offset: float = 0.0) -> RewardFloor:
    """For a reward of `offset` plus weighted features in [0, 1], plus `crash` on the last step, or else 0."""
    least = offset + sum(min(weight, 0.0) for weight in weights)
    step = min(least, 0.0)
    return RewardFloor(step, min(least + crash - step, 0.0))
