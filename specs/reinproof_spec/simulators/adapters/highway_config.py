"""Which of highway-env's options a spec may set. The library itself accepts any key, silently."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from highway_env.envs.common import action as actions
from highway_env.envs.common import observation as observations

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Option
from reinproof_spec.language.syntax import quoted, suggestion
from reinproof_spec.simulators.options import REQUIRED, Setting, parameters_of

_TYPES = {
    "observation": {
        "Kinematics": observations.KinematicObservation,
        "KinematicsGoal": observations.KinematicsGoalObservation,
        "ExitObservation": observations.ExitObservation,
        "TimeToCollision": observations.TimeToCollisionObservation,
        "OccupancyGrid": observations.OccupancyGridObservation,
        "GrayscaleObservation": observations.GrayscaleObservation,
        "LidarObservation": observations.LidarObservation,
        "LaneLidarObservation": observations.LaneLidarObservation,
        "NavigationObservation": observations.NavigationObservation,
        "RelativeGoalObservation": observations.RelativeGoalObservation,
    },
    "action": {
        "DiscreteMetaAction": actions.DiscreteMetaAction,
        "DiscreteAction": actions.DiscreteAction,
        "ContinuousAction": actions.ContinuousAction,
    },
}
_VEHICLES = [
    f"highway_env.vehicle.behavior.{name}"
    for name in ("IDMVehicle", "LinearVehicle", "AggressiveVehicle", "DefensiveVehicle")
]
_FEATURES = (
    *("presence", "x", "y", "vx", "vy", "heading", "cos_h", "sin_h", "cos_d", "sin_d"),
    *("long_off", "lat_off", "ang_off"),
)
# These open a window, hand the car to the keyboard, or name classes.
_WITHHELD = ("manual_control", "real_time_rendering", "offscreen_rendering", "preloaded_lanes")


def config_setting(defaults: dict[str, Any], options: Sequence[Option]) -> Setting:
    """The `config` argument. What its observation and action take depends on the type that is chosen."""
    parts = {key: _closed(Setting.like(value)) for key, value in defaults.items() if key not in _WITHHELD}
    parts["other_vehicles_type"] = Setting(defaults["other_vehicles_type"], _VEHICLES)
    for group in _TYPES:
        chosen = next((option for option in options if option.key == f"config.{group}.type"), None)
        parts[group] = _typed_group(group, defaults[group], chosen)
    return Setting(defaults | {group: parts[group].default for group in _TYPES}, parts=parts)


def missing_options(config: dict[str, Any]) -> Iterator[str]:
    for group in _TYPES:
        for name, setting in _parameters(group, config[group]["type"]).items():
            if setting.default is REQUIRED and name not in config[group]:
                yield f"config.{group}.{name}"


def _typed_group(group: str, defaults: dict[str, Any], chosen: Option | None) -> Setting:
    kind = defaults["type"] if chosen is None else str(chosen.value)
    parts = _parameters(group, kind)
    if chosen is not None and kind != defaults["type"]:
        if kind not in _TYPES[group]:
            hint = suggestion(kind, _TYPES[group])
            raise InputError(f"option {quoted(chosen.key)} cannot be {quoted(kind)}{hint}", chosen.place)
        defaults = {key: value for key, value in defaults.items() if key in parts} | {"type": kind}
    if "features" in parts:
        parts["features"] = Setting([], [*_FEATURES, *["on_road"] * (kind == "OccupancyGrid")])
    if "features_range" in parts:
        ranges = dict.fromkeys(_FEATURES, Setting([]))
        parts["features_range"] = Setting(defaults.get("features_range"), parts=ranges)
    if "order" in parts:
        parts["order"] = replace(parts["order"], words=["sorted", "shuffled"])
    if "observation_shape" in parts:
        parts["observation_shape"] = Setting(())  # the library adds it to a tuple
    return Setting(defaults, parts=parts | {"type": Setting(kind)})


def _parameters(group: str, kind: str) -> dict[str, Setting]:
    parts = parameters_of(_TYPES[group][kind]).parts if kind in _TYPES[group] else None
    return {name: _closed(part) for name, part in (parts or {}).items() if name != "env"}


def _closed(setting: Setting) -> Setting:
    return replace(setting, is_open=False)
