"""Attackers that are a fixed move for each step, which a gradient improves if actions are continuous."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reinproof.reach.attack_loop import BatchLoop
from reinproof.reach.attack_margins import Margins
from reinproof_spec.arrays import Floats, Integers

_STRIDES = np.geomspace(2, 2**-7, 9)
_DIFFERENCE = 1e-6


@dataclass(frozen=True, eq=False)
class Schedules:
    starts: Floats  # [runs, coordinates]
    planned: Floats  # [steps, runs, sensors + disturbances]; the last is repeated

    def take(self, rows: Integers) -> Self:
        return replace(self, starts=self.starts[rows], planned=self.planned[:, rows])

    def moves(
        self, step: int, first: Floats, previous: Floats, states: Floats, observations: Floats
    ) -> Floats:
        return self.planned[min(step, len(self.planned) - 1)]


def uphill(
    loop: BatchLoop, margins: Margins, run: Schedules, states: Floats, radius: float, objective: int
) -> Schedules:
    """A line search from one run, of `states` [steps + 1, coordinates]. Its first row is that run."""
    moves, size = run.planned[:, 0], states.shape[1]
    step, costate = _steepest(margins, states, objective)
    jacobians = _jacobians(loop, states[:step], moves[:step], radius)
    of_moves = np.zeros_like(moves)
    for earlier in reversed(range(step)):
        gradient = jacobians[earlier] @ costate
        costate, of_moves[earlier] = gradient[:size], gradient[size:]
    whole = np.nan_to_num(np.append(costate * (loop.start_high - loop.start_low) / 2, of_moves))
    relative = whole / max(np.abs(whole).max(), 1e-300)
    signs = np.sign(whole)
    if loop.is_l2:
        part, norms = signs[size:].reshape(moves.shape), np.linalg.norm(of_moves[:, : loop.sensors], axis=1)
        part[:, : loop.sensors] = np.nan_to_num(of_moves[:, : loop.sensors] / norms[:, None])
    changes = np.vstack([np.zeros_like(whole), np.outer(_STRIDES, signs), np.outer(4 * _STRIDES, relative)])
    planned = moves[:, None] + changes[:, size:].reshape(-1, *moves.shape).swapaxes(0, 1)
    return Schedules(np.clip(run.starts + changes[:, :size], -1, 1), loop.project(planned))


def _steepest(margins: Margins, states: Floats, objective: int) -> tuple[int, Floats]:
    """The step that decides the objective, and the objective's gradient in that step's state."""
    widths = _DIFFERENCE * (1 + np.abs(states))
    nearby = states[:, None] + widths[:, None] * np.eye(states.shape[1] + 1, states.shape[1], -1)
    dangers, goal = margins.series(nearby, np.arange(len(states)))
    series, sign = (dangers[objective], 1) if objective < len(dangers) or goal is None else (goal, -1)
    step = 1 + int(series[1:, 0].argmax())
    return step, sign * (series[step, 1:] - series[step, 0]) / widths[step]


def _jacobians(loop: BatchLoop, states: Floats, moves: Floats, radius: float) -> Floats:
    """[steps, inputs, coordinates]: each step's finite differences in its state and its move."""
    points, size = np.hstack([states, moves]), states.shape[1]
    widths = np.hstack([_DIFFERENCE * (1 + np.abs(states)), np.where(moves > 0, -1e-3, 1e-3)])
    count = points.shape[1]
    rows = (points[:, None] + widths[:, None] * np.eye(count + 1, count, -1)).reshape(-1, count)
    clean, radii = loop.observe(rows[:, :size]), np.full(len(rows), radius)
    after = loop.advance(rows[:, :size], clean, rows[:, size:], radii, loop.smooth_policy)
    after = after.reshape(len(points), count + 1, size)
    return (after[:, 1:] - after[:, :1]) / widths[..., None]
