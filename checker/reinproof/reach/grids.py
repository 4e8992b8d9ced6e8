"""The families of grids that are worth trying on a closed loop. Each is refined until one closes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reinproof.reach import coordinates
from reinproof.reach.cells import Grid
from reinproof.reach.exploration import Landing
from reinproof.reach.stepping import LAST_STEP
from reinproof.reach.survey import Survey, survey
from reinproof_spec.arrays import Floats
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.dynamics.floats import run
from reinproof_spec.language.spec import UNBOUNDED

_FLATTEST = 2.0**-6  # the least extent of the late states, as a share of that of all the states
_WIDEST = 8  # a set that is this many times as wide as the simulated states has blown up
_SETTLED = 2.0**-9  # what is left of a cell's width when it must be safe
_LONGEST_PATIENCE = 2048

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
    overlap: int

    @property
    def coarsest(self) -> float:
        """How many cells span `whole` in the first grid. With an overlap, one large cell may do."""
        return 1 / 16 if self.overlap else 3

    def landing(self, divisions: float) -> Landing:
        grid = Grid(self.whole.origin, self.whole.basis / divisions)
        return Landing(grid, self.patience, self.lasting_from, _WIDEST * divisions + 2, self.overlap)


def plan_families(loop: ClosedLoop, radius: float) -> tuple[list[Family], bool]:
    """A work unit: the families, and whether every simulated run ended."""
    with np.errstate(all="ignore"):
        runs = survey(loop, radius)
        families = _families(loop, runs)
        if loop.decode is None and loop.horizon != UNBOUNDED:
            # Lasting cells must hold for ever, so runs that stop at the horizon misjudge their proportions.
            longer = survey(loop, radius, past_horizon=True)
            if len(longer.states) > len(runs.states) and longer.is_live[-1].all():
                timed = [family for family in families if family.lasting_from is None]
                families = [it for it in _families(loop, longer) if it.lasting_from is not None] + timed
        return families, runs.all_end


def _families(loop: ClosedLoop, runs: Survey) -> list[Family]:
    if runs.is_live[1:].sum() < 2 * len(loop.starts):
        return []
    states, lasting_from, found = runs.states[runs.is_live], _lasting_from(loop, runs), []
    units = np.ptp(states, axis=0) + 1e-6 * (np.abs(states).max(axis=0) + 1e-3)

    def add(weight: float, axes: Coordinates, patience: int, *, lasts: bool = True, overlap: int = 0) -> None:
        first = lasting_from if lasts else None
        lead_in = max(overlap, first if first and first > patience else 0)
        grid = _spanning(runs, axes(loop, runs, units) / units, lead_in)
        if grid.is_well_conditioned:
            name = f"{axes.__name__}, {'lasting' if lasts else 'timed'}{', overlapping' * bool(overlap)}"
            found.append(Family(name, weight, grid, patience, first, lead_in, overlap))

    # With discrete actions, branches multiply at every step, so they must land soon.
    is_discrete = loop.decode is None
    if lasting_from and is_discrete:
        add(8, coordinates.canonical, 6)
        add(1, coordinates.plain, 3)
        add(1, coordinates.modal, 10)
    elif lasting_from:
        rate = np.clip(coordinates.slowest_rate(runs, units), 0.5, _SETTLED ** (1 / _LONGEST_PATIENCE))
        settling = math.ceil(math.log(_SETTLED) / math.log(rate))
        add(2, coordinates.modal, settling, overlap=settling)
        add(2, coordinates.canonical, 3)
        add(1, coordinates.modal, max(8, settling // 8))
    if loop.horizon != UNBOUNDED:
        add(4 if is_discrete and not lasting_from else 1, coordinates.canonical, 8, lasts=False)
    return found


def _spanning(runs: Survey, rows: Floats, first_step: int) -> Grid:
    first_step = min(first_step, runs.is_live.any(axis=1).sum() - 1)
    late = runs.states[first_step:][runs.is_live[first_step:]] @ rows.T
    least = _FLATTEST * np.ptp(runs.states[runs.is_live] @ rows.T, axis=0)
    extents, inverse = np.maximum(np.ptp(late, axis=0), least) + 1e-6, np.linalg.inv(rows)
    return Grid(inverse @ (late.min(axis=0) + late.max(axis=0)) / 2, inverse * extents)


def _lasting_from(loop: ClosedLoop, runs: Survey) -> int | None:
    """A step from which the simulated states would meet the requirement at any later time, if any."""
    steps = np.arange(len(runs.states))[:, None].repeat(runs.is_live.shape[1], axis=1)[runs.is_live]
    states = runs.states[runs.is_live]
    status = run(loop.requirement, np.column_stack([states, np.full(len(states), LAST_STEP)]))
    last_failure = int(steps[status[:, 0] != 0].max(initial=0))
    first = last_failure + last_failure // 4 + 1
    return first if first <= steps.max() else None
