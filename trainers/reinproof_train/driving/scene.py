"""The true state of a highway-env road, which only a trainer may see."""

import math
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, Floats

SCENARIOS = ("highway-v0", "highway-fast-v0", "two-way-v0", "exit-v0")
LEFT, IDLE, RIGHT, FASTER, SLOWER = range(5)
ACTIONS = 5
LANE_WIDTH = 4.0
STATE_SIZE = 8

# Drivers brake for a car ahead of them, so those that are further behind than this are no threat.
BEHIND = 10.0


@dataclass(frozen=True)
class Scene:
    """Metres and seconds, with x along the road and lane i centred on y = i * LANE_WIDTH."""

    x: float
    y: float
    speed: float
    lane: int  # the lane and the speed that the ego's controller is steering to
    speed_index: int
    target_speeds: Floats
    rewards: Floats  # [lane, gear]
    last_lane_open: tuple[float, float]  # where the last lane can be entered
    cars: Floats  # a row each: x, y, velocity, acceleration, the y of its target lane
    view_distance: float  # how far ahead the frame reaches

    @property
    def has_exit(self) -> bool:
        return math.isfinite(self.last_lane_open[0])


def semantic_state(scene: Scene) -> Array:
    """The state that PSRL's perception predicts, with every entry in about [0, 1].

    It holds the ego's lateral position and speed, how close the exit is, the closeness of the nearest
    car ahead in the lane to the left, the ego's own and the lane to the right, that of the nearest
    oncoming car, and whether a car is alongside. Nothing out of sight counts.
    """
    ahead = scene.cars[:, 0] - scene.x
    side = np.rint(scene.cars[:, 1] / LANE_WIDTH) - np.rint(scene.y / LANE_WIDTH)
    closeness = np.clip(1 - np.abs(ahead) / scene.view_distance, 0, 1)
    forward = scene.cars[:, 2] >= 0
    opens, closes = scene.last_lane_open
    return np.array(
        [
            scene.y / (LANE_WIDTH * max(len(scene.rewards) - 1, 1)),
            (scene.speed - scene.target_speeds[0]) / (scene.target_speeds[-1] - scene.target_speeds[0]),
            np.interp(scene.x, (opens - scene.view_distance, closes), (0, 1), right=0)
            if scene.has_exit
            else 0,
            *(closeness[forward & (side == offset)].max(initial=0) for offset in (-1, 0, 1)),
            closeness[~forward].max(initial=0),
            np.any((np.abs(side) == 1) & (np.abs(ahead) < BEHIND)),
        ],
        dtype=np.float32,
    )
