"""The families of grids that are worth trying on a closed loop. Each is refined until one closes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reinproof.reach import coordinates
from reinproof.reach.cells import Grid
from reinproof.reach.exploration import Landing
from reinproof.reach.stepping import LAST_STEP
from reinproof.reach.survey import Survey
from reinproof_spec.arrays import Floats
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.dynamics.floats import run
from reinproof_spec.language.spec import UNBOUNDED

_FLATTEST = 2.0**-6  # the least extent of the late states, as a share of that of all the states
_LONGEST_PATIENCE = 128

Coordinates = Callable[[ClosedLoop, Survey, Floats], Floats]


class Family(NamedTuple):
    name: str
    weight: float
    """Its share of the effort, relative to the others'."""
    whole: Grid
    """One cell of this grid spans the simulated states."""
    patience: int
    lasting_from: int | None
    lead_in: int

    def landing(self, divisions: float) -> Landing:
        return Landing(
            Grid(self.whole.origin, self.whole.basis / divisions), self.patience, self.lasting_from
        )


def families(loop: ClosedLoop, runs: Survey) -> list[Family]:
    if runs.is_live[1:].sum() < 2 * len(loop.starts):
        return []
    lasting_from, found = _lasting_from(loop, runs), []

    def add(
        weight: float, axes: Coordinates, patience: int, lasting_from: int | None, lead_in: int = 0
    ) -> None:
        lead_in = max(lead_in, lasting_from) if lasting_from and lasting_from > patience else lead_in
        grid = _spanning(loop, runs, axes, lead_in)
        if grid.is_well_conditioned:
            name = f"{axes.__name__} {patience} {'lasting' if lasting_from else 'timed'}"
            found.append(Family(name, weight, grid, patience, lasting_from, lead_in))

    # With discrete actions, branches multiply at every step, so they must land soon.
    is_discrete = loop.decode is None
    if lasting_from and is_discrete:
        add(8, coordinates.canonical, 6, lasting_from)
        add(1, coordinates.plain, 3, lasting_from)
        add(1, coordinates.modal, 10, lasting_from)
    elif lasting_from:
        settling = _settling_time(runs)
        add(2, coordinates.canonical, 3, lasting_from)
        add(1, coordinates.modal, max(8, settling // 4), lasting_from)
        add(1, coordinates.modal, settling, lasting_from, lead_in=2 * settling)
    if loop.horizon != UNBOUNDED:
        add(4 if is_discrete and not lasting_from else 1, coordinates.canonical, 8, None)
    return found


def _spanning(loop: ClosedLoop, runs: Survey, axes: Coordinates, first_step: int) -> Grid:
    states = runs.states[runs.is_live]
    first_step = min(first_step, runs.is_live.any(axis=1).sum() - 1)
    late = runs.states[first_step:][runs.is_live[first_step:]]
    units = np.ptp(states, axis=0) + 1e-6 * (np.abs(states).max(axis=0) + 1e-3)
    rows = axes(loop, runs, units) / units
    extents = np.maximum(np.ptp(late @ rows.T, axis=0), _FLATTEST * np.ptp(states @ rows.T, axis=0)) + 1e-6
    return Grid(np.median(late, axis=0), np.linalg.inv(rows / extents[:, None]))


def _lasting_from(loop: ClosedLoop, runs: Survey) -> int | None:
    """A step from which the simulated states would meet the requirement at any later time, if any."""
    steps = np.arange(len(runs.states))[:, None].repeat(runs.is_live.shape[1], axis=1)[runs.is_live]
    states = runs.states[runs.is_live]
    status = run(loop.requirement, np.column_stack([states, np.full(len(states), LAST_STEP)]))
    last_failure = int(steps[status[:, 0] != 0].max(initial=0))
    first = last_failure + last_failure // 4 + 1
    return first if first <= steps.max() else None


def _settling_time(runs: Survey) -> int:
    """The steps in which the runs come four fifths of the way to the spread that they end with."""
    states = np.where(runs.is_live[..., None], runs.states, np.nan)[runs.is_live.any(axis=1)]
    offsets = np.abs(states - np.nanmedian(states[-1], axis=0))
    spread = np.nanmax(offsets / (np.nanmax(offsets, axis=(0, 1)) + 1e-300), axis=(1, 2))
    final = spread[len(spread) // 2 :].max()
    unsettled = (spread > final + (spread.max() - final) / 5).nonzero()[0]
    return int(np.clip(unsettled.max(initial=0), 16, _LONGEST_PATIENCE))
