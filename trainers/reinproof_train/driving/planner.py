"""A teacher that plans on the true scene, and prices every action without a simulator step.

The ego's controllers are first-order lags, so where it is after t decisions depends only on its lane,
its gear and the sum of its gears so far. Dynamic programming over that lattice is exact for a model
in which the other cars keep their course, with a margin that widens with time.
"""

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_train.config import Planner
from reinproof_train.driving.scene import ACTIONS, FASTER, IDLE, LANE_WIDTH, LEFT, RIGHT, SLOWER, Scene

_MOMENTS = np.linspace(0.2, 1, 5)  # the times within a decision's second at which overlap is tested
_LAG = 0.6  # of highway-env's speed and lane controllers, in seconds
_SPEED_LEFT = (1 - 0.2 / _LAG) ** np.arange(1, 6)  # the share of a change still to come, at each moment
_OFFSET_LEFT = np.array([0.82, 0.52, 0.3, 0.17, 0.1])
_ACCELERATION_LASTS = 1.5
_TOUCHING_AHEAD = 5.2
_TOUCHING_BESIDE = 2.7  # wider than a car, because a turning car's corners swing out
_SEAM = 18.0  # a lane change that starts this close before the road widens is undone
_PREFERENCE = 0.04
_LANE_MOVES = {LEFT: -1, IDLE: 0, RIGHT: 1, FASTER: 0, SLOWER: 0}
_GEAR_MOVES = {LEFT: 0, IDLE: 0, RIGHT: 0, FASTER: 1, SLOWER: -1}


def regrets(scene: Scene, planner: Planner, steps: int) -> Array:
    """How much value each action loses against the best, when the best `steps - 1` actions follow it.

    Of the actions that do the same thing, one is preferred, so that the last actions tell the speed:
    IDLE in a middle gear, FASTER in the top one and SLOWER in the lowest.
    """
    values = _action_values(scene, planner, steps)
    values[[LEFT, RIGHT]] -= 2 * _PREFERENCE * (values[[LEFT, RIGHT]] == values[IDLE])
    values[IDLE] -= _PREFERENCE * (scene.gear in (0, len(scene.gears) - 1))
    return (values.max() - values).astype(np.float32)


def _action_values(scene: Scene, planner: Planner, steps: int) -> Array:
    discount, crash_penalty = planner.discount, planner.crash_penalty
    lane_count, gear_count = scene.rewards.shape
    lanes = np.arange(lane_count)[None, :, None, None]
    gears = np.arange(gear_count)[None, None, :, None]
    sums = np.arange((gear_count - 1) * steps + 1)
    lane_moves = np.array([_LANE_MOVES[action] for action in range(ACTIONS)])[:, None, None, None]
    gear_moves = np.array([_GEAR_MOVES[action] for action in range(ACTIONS)])[:, None, None, None]
    next_gears = np.clip(gears + gear_moves, 0, gear_count - 1)
    next_sums = np.minimum(sums + next_gears, sums[-1])

    starts, paths = _ego_paths(scene, steps, sums)
    survival = np.exp(-_hazards(scene, paths, planner.margin))
    opens, closes = scene.last_lane_open
    values = np.zeros((lane_count, gear_count, len(sums)))
    for step in reversed(range(steps)):
        last_lane_open = (starts[step] >= opens) & (starts[step] <= closes - scene.gears[:, None])
        steers = (starts[step] < opens - _SEAM) | (starts[step] > opens + 1)
        next_lanes = np.clip(
            lanes + lane_moves * steers, 0, np.maximum(lane_count - 2 + last_lane_open, lanes)
        )
        survives = survival[step, gears, next_gears, sums, lanes, next_lanes - lanes + 1]
        future = scene.rewards[next_lanes, next_gears] + discount * values[next_lanes, next_gears, next_sums]
        by_action = survives * (future + crash_penalty) - crash_penalty
        values = by_action.max(axis=0)
    return by_action[:, scene.lane, scene.gear, 0]


def _ego_paths(scene: Scene, steps: int, sums: Array) -> tuple[Array, Array]:
    """The ego's x at each decision [step, gear, sum] and after it [step, gear, next gear, sum, moment]."""
    speeds = np.tile(scene.gears, (steps, 1))
    speeds[0] = scene.speed
    cruised = np.arange(steps)[:, None] * scene.gears[0] + sums * (scene.gears[1] - scene.gears[0])
    starts = scene.x + cruised[:, None, :] + _LAG * (scene.speed - speeds)[:, :, None]
    change = (scene.gears - speeds[:, :, None])[..., None]
    travelled = scene.gears[:, None] * _MOMENTS - _LAG * change * (1 - _SPEED_LEFT)
    return starts, starts[:, :, None, :, None] + travelled[:, :, :, None, :]


def _hazards(scene: Scene, paths: Array, margin: float) -> Array:
    """-log of the chance of surviving each move: [step, gear, next gear, sum, lane, lane move + 1]."""
    steps, lane_count = len(paths), len(scene.rewards)
    times = (np.arange(steps)[:, None] + _MOMENTS)[..., None]
    x, y, velocity, acceleration, target_y = scene.cars.T
    faded = times + _ACCELERATION_LASTS * np.expm1(-times / _ACCELERATION_LASTS)
    cars_x = (x + velocity * times + acceleration * _ACCELERATION_LASTS * faded).astype(np.float32)
    cars_y = target_y + (y - target_y) * np.exp(-times / _LAG)

    ego_x = paths.reshape(steps, -1, len(_MOMENTS), 1).astype(np.float32)
    doubt = (margin * (1 + 0.3 * times)).astype(np.float32)
    level = _chance_below(np.abs(ego_x - cars_x[:, None]) - _TOUCHING_AHEAD, doubt[:, None])

    from_y = np.tile(np.arange(lane_count) * LANE_WIDTH, (steps, 1))
    from_y[0] = scene.y
    to_y = (np.arange(lane_count)[:, None] + np.array([-1, 0, 1])) * LANE_WIDTH
    ego_y = to_y[..., None] + (from_y[..., None] - to_y)[..., None] * _OFFSET_LEFT
    beside = np.abs(ego_y.reshape(steps, -1, len(_MOMENTS), 1) - cars_y[:, None]) - _TOUCHING_BESIDE
    in_line = _chance_below(beside.astype(np.float32), np.float32(0.1))

    pairs = len(_MOMENTS) * len(scene.cars)
    overlap = level.reshape(*level.shape[:2], pairs) @ in_line.reshape(*in_line.shape[:2], pairs).mT
    return 2 * overlap.reshape(*paths.shape[:-1], lane_count, 3)


def _chance_below(clearance: Array, doubt: Array | np.float32) -> Array:
    """The chance that a clearance is really negative, under logistic error."""
    return 0.5 - 0.5 * np.tanh(clearance / (2 * doubt))
