from itertools import product

import numpy as np
import pytest

from reinproof.reach.cells import Grid
from reinproof.reach.sets import Sets

GRID = Grid(np.array([0.3, -1, 2]), np.array([[0.1, 0.05, 0], [0, 0.2, 0.1], [0.02, 0, 0.3]]))


def test_a_block_has_the_cell_of_every_state_of_its_set():
    generator = np.random.default_rng(0)
    lower = generator.normal(size=(3, 50))
    upper = lower + generator.random((3, 50)) / 4
    first, last, fits = GRID.blocks(Sets.of_boxes(lower, upper))
    corners = np.array(
        [np.where(np.array(side)[:, None], upper, lower) for side in product([0, 1], repeat=3)]
    )
    cells = np.rint(np.linalg.solve(GRID.basis, corners - GRID.origin[:, None]))
    assert fits.all()
    assert ((first <= cells) & (cells <= last)).all()
    assert np.mean(first == cells.min(axis=0)) > 0.95


def test_one_missing_cell_uncovers_exactly_the_blocks_that_hold_it():
    known = GRID.keys(np.full((3, 1), -3), np.full((3, 1), 3))
    assert len(known) == 7**3
    known = known[(GRID.indices(known) != [[1], [0], [-1]]).any(axis=0)]
    first = np.random.default_rng(0).integers(-4, 3, (3, 500))
    last = first + np.random.default_rng(1).integers(0, 3, (3, 500))
    has_hole = ((first <= [[1], [0], [-1]]) & (last >= [[1], [0], [-1]])).all(axis=0)
    is_inside = ((first >= -3) & (last <= 3)).all(axis=0)
    assert np.array_equal(GRID.covers(known, first, last), is_inside & ~has_hole)


@pytest.mark.parametrize("end", [np.nan, np.inf, 1e9])
def test_a_set_beyond_the_grid_does_not_fit(end):
    with np.errstate(all="ignore"):
        assert not GRID.blocks(Sets.of_boxes(np.zeros((3, 1)), np.full((3, 1), end)))[2]
