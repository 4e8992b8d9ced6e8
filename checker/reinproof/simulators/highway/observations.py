"""What the policy is shown of each road."""

import numpy as np

from reinproof.simulators.highway.blueprint import Blueprint, Images, Kinematics
from reinproof.simulators.highway.kernels import camera, sensors
from reinproof.simulators.highway.kernels.layout import FEATURES, LANE_WIDTH, MAX_SPEED, SIGHT, Records
from reinproof_spec.arrays import Array, Integers

_X, _RELATIVE, _INTENTIONS = 1, slice(1, 5), slice(8, 10)  # places in FEATURES


def observe(blueprint: Blueprint, roads: Records, lanes_at_start: Integers) -> Array:
    """Only the newest image of a stack, and kinematics before any shuffle."""
    view, shape = blueprint.view, blueprint.observation_shape
    if isinstance(view, Kinematics):
        return _kinematics(blueprint, view, roads, lanes_at_start)
    if isinstance(view, Images):
        images = np.empty((len(roads), *shape[1:]), np.uint8)
        camera.draw(blueprint.lanes, roads, view.camera, view.sprites, images)
        return images
    grids = np.zeros((len(roads), *shape), np.float32)
    sensors.time_collisions(
        blueprint.lanes, roads, blueprint.target_speeds, view.connected, view.period, grids
    )
    return grids


def _kinematics(blueprint: Blueprint, view: Kinematics, roads: Records, lanes_at_start: Integers) -> Array:
    table = np.zeros((len(roads), blueprint.observation_shape[0], len(FEATURES)))
    sensors.measure(blueprint.lanes, roads, view.sees_behind, view.sorts, table)
    if not view.is_absolute:
        table[:, 1:, _RELATIVE] -= table[:, :1, _RELATIVE]
    if not view.sees_intentions:
        table[:, :, _INTENTIONS] = 0
    if view.x_origin is not None:
        table[:, 0, _X] -= view.x_origin
    shown, ranges = np.empty((len(roads), *blueprint.observation_shape), np.float32), view.ranges
    if ranges is None:
        width, speeds = LANE_WIDTH * lanes_at_start[:, None], (-2 * MAX_SPEED, 2 * MAX_SPEED)
        ranges = {"x": (-SIGHT, SIGHT), "y": (-width, width), "vx": speeds, "vy": speeds}  # type: ignore[dict-item]
    for column, name in enumerate(view.features):
        values = table[:, :, FEATURES.index(name)]
        if name in ranges:
            low, high = ranges[name]
            values = (values - low) * 2 / (high - low) - 1
            values = np.minimum(np.maximum(values, -1), 1) if view.clips else values
        shown[:, :, column] = values
    shown[table[:, :, 0] == 0] = 0
    return shown
