"""The environments that the compiled step is known to match. Anything else is a MismatchError."""

import importlib.metadata
import inspect
import sys
from collections.abc import Callable
from typing import Any

from highway_env import envs
from highway_env.envs.common import observation as observations
from highway_env.road.graphics import LaneGraphics
from highway_env.road.lane import CircularLane, StraightLane
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.controller import MDPVehicle

from reinproof.simulators.highway.blueprint import Road
from reinproof.simulators.highway.kernels import layout as c
from reinproof.simulators.mismatch import MismatchError
from reinproof_spec.simulators.adapters import Adapter

VERSION = "1.12.2"
ROADS: dict[type, Road] = {
    envs.HighwayEnv: "highway",
    envs.HighwayEnvFast: "highway",
    envs.TwoWayEnv: "two-way",
    envs.ExitEnv: "exit",
}

_LIBRARIES = {
    "highway_env",
    "gymnasium",
    "numpy",
    "scipy",
    "pygame",
    "typing_extensions",
    *sys.stdlib_module_names,
}
_VEHICLE = {
    "LENGTH": c.CAR_LENGTH,
    "WIDTH": c.CAR_WIDTH,
    "MAX_SPEED": c.MAX_SPEED,
    "MIN_SPEED": -c.MAX_SPEED,
    "TAU_PURSUIT": c.PURSUIT_SECONDS,
    "KP_A": c.SPEED_GAIN,
    "KP_HEADING": c.HEADING_GAIN,
    "KP_LATERAL": c.LATERAL_GAIN,
    "MAX_STEERING_ANGLE": c.MAX_STEERING,
}
_DRIVER = {
    "ACC_MAX": c.MAX_ACCELERATION,
    "COMFORT_ACC_MAX": c.COMFORTABLE_ACCELERATION,
    "COMFORT_ACC_MIN": -c.COMFORTABLE_BRAKING,
    "DISTANCE_WANTED": c.JAM_DISTANCE,
    "TIME_WANTED": c.HEADWAY_SECONDS,
    "DELTA": c.USUAL_EXPONENT,
    "DELTA_RANGE": list(c.EXPONENT_RANGE),
    "POLITENESS": 0,
    "LANE_CHANGE_MIN_ACC_GAIN": c.LEAST_GAIN,
    "LANE_CHANGE_MAX_BRAKING_IMPOSED": c.MOST_IMPOSED_BRAKING,
    "LANE_CHANGE_DELAY": c.DECISION_SECONDS,
}
_CONSTANTS: dict[type, dict[str, Any]] = {
    MDPVehicle: _VEHICLE,
    IDMVehicle: _VEHICLE | _DRIVER,
    LaneGraphics: {"STRIPE_SPACING": c.STRIPE_SPACING, "STRIPE_LENGTH": c.STRIPE_LENGTH, "STRIPE_WIDTH": 0.3},
    **{
        kind: {"DEFAULT_WIDTH": c.LANE_WIDTH, "VEHICLE_LENGTH": c.CAR_LENGTH}
        for kind in (StraightLane, CircularLane)
    },
    **{kind: {"PERCEPTION_DISTANCE": c.SIGHT} for kind in ROADS},
}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e6


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 1e-6


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_span(values: Any) -> bool:
    return len(values) >= 2 and all(map(_is_number, values)) and values[0] != values[-1]


def _is_anything(value: Any) -> bool:
    return True


def _among(*values: Any) -> Callable[[Any], bool]:
    return lambda value: value in values


_Tests = dict[str, Any]
_REWARDS = ("collision", "right_lane", "left_lane", "high_speed", "lane_change", "goal")
_FLAGS = ("absolute", "normalize", "clip", "see_behind", "observe_intentions", "include_obstacles")
_KINEMATICS: _Tests = {
    **dict.fromkeys(_FLAGS, _is_anything),
    "features": lambda names: len(set(names or ()) & set(c.FEATURES)) == len(names or ()),
    "features_range": lambda ranges: all(len(it) == 2 and _is_span(it) for it in (ranges or {}).values()),
    "vehicles_count": lambda count: _is_count(count) and count > 0,
    "order": _among("sorted", "shuffled"),
}
_OBSERVATIONS: dict[type, _Tests] = {
    observations.KinematicObservation: _KINEMATICS,
    observations.ExitObservation: _KINEMATICS,
    observations.TimeToCollisionObservation: {"horizon": _is_positive},
    observations.GrayscaleObservation: dict.fromkeys(
        ("observation_shape", "stack_size", "weights", "scaling", "centering_position"), _is_anything
    ),
}
_ACTIONS: _Tests = {
    "type": _among("DiscreteMetaAction"),
    **dict.fromkeys(("longitudinal", "lateral"), _is_anything),
    "target_speeds": lambda speeds: speeds is None or _is_span(speeds),
}
_CONFIG: _Tests = {
    **{f"{name}_reward": _is_number for name in _REWARDS},
    **dict.fromkeys(("simulation_frequency", "policy_frequency", "duration"), _is_positive),
    **dict.fromkeys(("ego_spacing", "vehicles_density"), _is_positive),
    **dict.fromkeys(("normalize_reward", "offroad_terminal", "left_lane_constraint"), _is_anything),
    **dict.fromkeys(("screen_width", "screen_height", "centering_position", "scaling"), _is_anything),
    **dict.fromkeys(("observation", "action", "render_agent", "real_time_rendering"), _is_anything),
    **dict.fromkeys(
        ("show_trajectories", "manual_control", "neighbour_vehicles_connected_lanes"), _among(False)
    ),
    "offscreen_rendering": _among(True),
    "other_vehicles_type": _among("highway_env.vehicle.behavior.IDMVehicle"),
    "controlled_vehicles": _among(1),
    "lanes_count": _is_count,
    "vehicles_count": _is_count,
    "initial_lane_id": lambda lane: lane is None or _is_count(lane),
    "reward_speed_range": lambda speeds: len(speeds) == 2 and _is_span(speeds),
}


def require_allowed(adapter: Adapter, core: Any) -> None:
    """`core` has been reset."""
    if (version := importlib.metadata.version("highway-env")) != VERSION:
        raise MismatchError(f"the compiled step copies highway-env {VERSION}, and this is {version}")
    if not (adapter.is_stock and type(core) in ROADS):
        raise MismatchError("the compiled step does not cover a subclass or a wrapper")
    config, view = core.config, core.config["observation"]
    _require_options("config", config, _CONFIG)
    _require_options("config.action", config["action"], _ACTIONS)
    tests = _OBSERVATIONS.get(type(core.observation_type))
    _require_options("config.observation", view, {**tests, "type": _is_anything} if tests else {})
    if changed := _changed_constant() or _replaced_code():
        raise MismatchError(f"highway-env's {changed} has been changed")


def _require_options(group: str, options: dict[str, Any], tests: _Tests) -> None:
    for key, value in sorted(options.items(), key=lambda option: option[0] != "type"):
        if key not in tests or not tests[key](value):
            raise MismatchError(f'the compiled step does not cover this "{group}.{key}"')


def _changed_constant() -> str | None:
    pairs = ((kind, name, value) for kind, table in _CONSTANTS.items() for name, value in table.items())
    return next(
        (f"{kind.__name__}.{name}" for kind, name, value in pairs if getattr(kind, name) != value), None
    )


def _replaced_code() -> str | None:
    """One of the library's functions, classes or methods that comes from somewhere else."""
    modules = [it for name, it in list(sys.modules.items()) if name.partition(".")[0] == "highway_env"]
    homes: list[Any] = [*modules]
    for module in modules:
        homes += [
            it for it in vars(module).values() if inspect.isclass(it) and it.__module__ == module.__name__
        ]
    for home in homes:
        for key, member in vars(home).items():
            code = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if inspect.isfunction(code) or inspect.isclass(code):
                # A function's globals name its real module, even after `functools.wraps`.
                origin = getattr(code, "__globals__", {}).get("__name__", code.__module__)
                if origin.partition(".")[0] not in _LIBRARIES:
                    return f"{home.__name__}.{key}"
    return None
