"""Coordinates in which cells lose little, derived from the plant's linearisation and from simulated runs.

Each function gives a matrix whose rows are the new coordinates, for states in units of their own extents.
"""

import numpy as np

from reinproof.reach.survey import Survey
from reinproof_spec.arrays import Floats
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.dynamics.floats import run

_NUDGE = 1e-5
_INDEPENDENT = 1e-5  # the least sine of the angle between a new direction and the span of the others
_GREATEST_CONDITION = 1e4


def canonical(loop: ClosedLoop, runs: Survey, units: Floats) -> Floats:
    """The controllable canonical form: chains of differences, of which an action moves only the last.

    A change of discrete action then splits a set along that coordinate alone, so its box stays tight.
    """
    drift, inputs = _linearise(loop, runs, units)
    size = len(drift)
    columns: list[Floats] = []
    chains: dict[int, list[int]] = {}
    for power in range(size):
        for index, column in enumerate((np.linalg.matrix_power(drift, power) @ inputs).T):
            if len(chains.get(index, ())) == power and _extends(columns, column):
                chains.setdefault(index, []).append(len(columns))
                columns.append(column / np.linalg.norm(column))
    controllable = len(columns)
    for column in np.eye(size):
        if _extends(columns, column):
            columns.append(column)
    duals = np.linalg.inv(np.array(columns).T)
    rows = [
        duals[chain[-1]] @ np.linalg.matrix_power(drift, k)
        for chain in chains.values()
        for k in range(len(chain))
    ]
    return _or_identity(np.array([*duals[controllable:], *rows]))


def modal(loop: ClosedLoop, runs: Survey, units: Floats) -> Floats:
    """The modes of the linear map that best fits the runs. The closed loop nearly keeps them apart."""
    fit = _fit(runs, units)
    rows = []
    for value, vector in zip(*(it.T for it in np.linalg.eig(fit)), strict=True):
        if value.imag >= 0:
            turned = vector * np.exp(
                -0.5j * np.angle(vector @ vector)
            )  # its two parts are now at right angles
            rows += [turned.real, turned.imag] if value.imag else [vector.real]
    return _or_identity(np.array(rows))


def plain(loop: ClosedLoop, runs: Survey, units: Floats) -> Floats:
    return np.eye(len(units))


def slowest_rate(runs: Survey, units: Floats) -> float:
    """The factor by which the slowest mode shrinks in a step."""
    return float(np.abs(np.linalg.eigvals(_fit(runs, units))).max())


def _fit(runs: Survey, units: Floats) -> Floats:
    """The least-squares map from a state to the next, with the errors and disturbances regressed out."""
    live = runs.is_live[1:]
    before, after = runs.states[:-1][live] / units, runs.states[1:][live] / units
    causes = np.column_stack([before, runs.noises[:-1][live], np.ones(len(before))])
    return np.linalg.lstsq(causes, after)[0][: len(units)]


def _linearise(loop: ClosedLoop, runs: Survey, units: Floats) -> tuple[Floats, Floats]:
    """The derivatives of a step's change of state, by the state and by the action, where the runs linger."""
    dynamics, size = loop.dynamics, len(units)
    state = np.median(runs.states[runs.is_live], axis=0)
    calm = (np.array(dynamics.disturbances.low) + dynamics.disturbances.high) / 2

    def mean_step(states: Floats, actions: Floats) -> Floats:
        steps = [
            run(dynamics.step, np.column_stack([states, np.tile([*it, *calm], (len(states), 1))]))
            for it in actions
        ]
        return np.mean(steps, axis=0) / units

    if dynamics.action_count:
        usual = np.arange(dynamics.action_count, dtype=np.float64)[:, None]
        changes = list(zip(usual[1:], usual[:-1], strict=True))
    else:
        usual = np.median(runs.actions[runs.is_live], axis=0, keepdims=True)
        changes = [(usual[0] + nudge, usual[0] - nudge) for nudge in np.diag(1e-3 * (1 + np.abs(usual[0])))]
    nudges = _NUDGE * np.diag(units)
    drift = (mean_step(state + nudges, usual) - mean_step(state - nudges, usual)).T / (2 * _NUDGE) - np.eye(
        size
    )
    inputs = [
        mean_step(state[None], more[None])[0] - mean_step(state[None], less[None])[0]
        for more, less in changes
    ]
    return np.nan_to_num(drift), np.nan_to_num(np.reshape(inputs, (-1, size)).T)


def _extends(columns: list[Floats], column: Floats) -> bool:
    length = np.linalg.norm(column)
    return bool(0 < length < np.inf) and np.linalg.matrix_rank(
        [*columns, column / length], _INDEPENDENT
    ) > len(columns)


def _or_identity(rows: Floats) -> Floats:
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    is_usable = np.isfinite(rows).all() and np.linalg.cond(rows) < _GREATEST_CONDITION
    return rows if is_usable else np.eye(len(rows))
