"""The teacher of `distil`: it plans on the true scene, and values every action without a simulator step.

The ego's controllers are first-order lags, so its position after t decisions depends only on its lane, its
speed index and the sum of its speed indices so far. Dynamic programming over that lattice is exact for a
model in which the other cars keep their course, with a margin that widens with time.
"""

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_train.config import Planner
from reinproof_train.driving.scene import ACTIONS, FASTER, IDLE, LANE_WIDTH, LEFT, RIGHT, SLOWER, Scene

_SUBSTEPS = np.linspace(0.2, 1, 5)  # the times within a decision's second at which overlap is tested
_LAG = 0.6  # of highway-env's speed and lane controllers, in seconds
_SPEED_REMAINING = (1 - 0.2 / _LAG) ** np.arange(1, 6)  # the fraction of a change to come, by substep
_OFFSET_REMAINING = np.array([0.82, 0.52, 0.3, 0.17, 0.1])
_ACCELERATION_DECAY = 1.5
_COLLISION_LENGTH = 5.2
_COLLISION_WIDTH = 2.7  # wider than a car, because a turning car's corners swing out
_RAMP_APPROACH = 18.0  # a lane change that starts this close before the road widens is undone
_NEGLIGIBLE_CLEARANCE = 10  # in units of the margin
_TIE_BREAK = 0.04
_LANE_MOVES = {LEFT: -1, IDLE: 0, RIGHT: 1, FASTER: 0, SLOWER: 0}
_SPEED_MOVES = {LEFT: 0, IDLE: 0, RIGHT: 0, FASTER: 1, SLOWER: -1}


def regrets(scene: Scene, planner: Planner, steps: int) -> Array:
    """How much value each action loses against the best, when the best `steps - 1` actions follow it.

    Ties between actions of equal effect are broken so that the action history reveals the speed: for IDLE
    at a middle target speed, FASTER at the highest and SLOWER at the lowest.
    """
    values = _action_values(scene, planner, steps)
    values[[LEFT, RIGHT]] -= 2 * _TIE_BREAK * (values[[LEFT, RIGHT]] == values[IDLE])
    values[IDLE] -= _TIE_BREAK * (scene.speed_index in (0, len(scene.target_speeds) - 1))
    return (values.max() - values).astype(np.float32)


def _action_values(scene: Scene, planner: Planner, steps: int) -> Array:
    discount, crash_penalty = planner.discount, planner.crash_penalty
    lane_count, speed_count = scene.rewards.shape
    lanes = np.arange(lane_count)[None, :, None, None]
    speed_indices = np.arange(speed_count)[None, None, :, None]
    sums = np.arange((speed_count - 1) * steps + 1)
    lane_moves = np.array([_LANE_MOVES[action] for action in range(ACTIONS)])[:, None, None, None]
    speed_moves = np.array([_SPEED_MOVES[action] for action in range(ACTIONS)])[:, None, None, None]
    next_indices = np.clip(speed_indices + speed_moves, 0, speed_count - 1)
    next_sums = np.minimum(sums + next_indices, sums[-1])

    starts, paths = _ego_paths(scene, steps, sums)
    survival = np.exp(-_hazards(scene, paths, planner.margin))
    opens, closes = scene.last_lane_open
    values = np.zeros((lane_count, speed_count, len(sums)))
    for step in reversed(range(steps)):
        last_lane_open = (starts[step] >= opens) & (starts[step] <= closes - scene.target_speeds[:, None])
        steers = (starts[step] < opens - _RAMP_APPROACH) | (starts[step] > opens + 1)
        next_lanes = np.clip(
            lanes + lane_moves * steers, 0, np.maximum(lane_count - 2 + last_lane_open, lanes)
        )
        survives = survival[step, speed_indices, next_indices, sums, lanes, next_lanes - lanes + 1]
        future = (
            scene.rewards[next_lanes, next_indices] + discount * values[next_lanes, next_indices, next_sums]
        )
        by_action = survives * (future + crash_penalty) - crash_penalty
        values = by_action.max(axis=0)
    return by_action[:, scene.lane, scene.speed_index, 0]


def _ego_paths(scene: Scene, steps: int, sums: Array) -> tuple[Array, Array]:
    """The ego's x at each decision [step, speed, sum], and after it [step, speed, next, sum, substep]."""
    speeds = np.tile(scene.target_speeds, (steps, 1))
    speeds[0] = scene.speed
    cruised = np.arange(steps)[:, None] * scene.target_speeds[0] + sums * (
        scene.target_speeds[1] - scene.target_speeds[0]
    )
    starts = scene.x + cruised[:, None, :] + _LAG * (scene.speed - speeds)[:, :, None]
    change = (scene.target_speeds - speeds[:, :, None])[..., None]
    travelled = scene.target_speeds[:, None] * _SUBSTEPS - _LAG * change * (1 - _SPEED_REMAINING)
    return starts, starts[:, :, None, :, None] + travelled[:, :, :, None, :]


def _hazards(scene: Scene, paths: Array, margin: float) -> Array:
    """-log of the chance of surviving each move: [step, speed, next speed, sum, lane, lane move + 1]."""
    steps, lane_count = len(paths), len(scene.rewards)
    times = (np.arange(steps)[:, None] + _SUBSTEPS)[..., None]
    x, y, velocity, acceleration, target_y = scene.cars.T
    faded = times + _ACCELERATION_DECAY * np.expm1(-times / _ACCELERATION_DECAY)
    cars_x = (x + velocity * times + acceleration * _ACCELERATION_DECAY * faded).astype(np.float32)
    ego_x = paths.reshape(steps, -1, len(_SUBSTEPS), 1).astype(np.float32)
    uncertainty = (margin * (1 + 0.3 * times)).astype(np.float32)

    reach = ego_x.max(1) + _COLLISION_LENGTH + _NEGLIGIBLE_CLEARANCE * uncertainty
    is_near = (cars_x < reach).any((0, 1))
    cars_x, cars_y = cars_x[..., is_near], (target_y + (y - target_y) * np.exp(-times / _LAG))[..., is_near]
    level = _overlap_probability(np.abs(ego_x - cars_x[:, None]) - _COLLISION_LENGTH, uncertainty[:, None])

    from_y = np.tile(np.arange(lane_count) * LANE_WIDTH, (steps, 1))
    from_y[0] = scene.y
    to_y = (np.arange(lane_count)[:, None] + np.array([-1, 0, 1])) * LANE_WIDTH
    ego_y = to_y[..., None] + (from_y[..., None] - to_y)[..., None] * _OFFSET_REMAINING
    beside = np.abs(ego_y.reshape(steps, -1, len(_SUBSTEPS), 1) - cars_y[:, None]) - _COLLISION_WIDTH
    in_line = _overlap_probability(beside.astype(np.float32), np.float32(0.1))

    pairs = len(_SUBSTEPS) * cars_x.shape[2]
    overlap = level.reshape(*level.shape[:2], pairs) @ in_line.reshape(*in_line.shape[:2], pairs).mT
    return 2 * overlap.reshape(*paths.shape[:-1], lane_count, 3)


def _overlap_probability(clearance: Array, uncertainty: Array | np.float32) -> Array:
    """The probability that the true clearance is negative, under logistic error."""
    return 0.5 - 0.5 * np.tanh(clearance / (2 * uncertainty))
