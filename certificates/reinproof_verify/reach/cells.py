"""The grid of cells in which a proof's branches may end ("Cells" and "Covering" in docs/format/reach.md)."""

import math

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.limits import MAX_BLOCK_ROWS
from reinproof_verify.answers import require
from reinproof_verify.bounds.relaxation import OWN_ROUNDING
from reinproof_verify.reach.sets import Sets

_ROWS_AT_ONCE = 2**16


class Grid:
    """Cell i is `origin + basis (i + [-1/2, 1/2]^n)`. `indices` is [cells, n], and has at least one."""

    def __init__(
        self, origin: Floats, basis: Floats, lasting: bool, indices: Integers, steps: Integers
    ) -> None:
        self.origin, self.basis, self.lasting = origin[:, None], basis, lasting
        require(not lasting or (steps == steps[0]).all(), "lasting cells must all have the same step")
        self._inverse = _inverse(basis)
        self._least, self._most = indices.min(axis=0)[:, None], indices.max(axis=0)[:, None]
        spans = (self._most - self._least + 1).ravel().tolist()
        require(math.prod(spans) <= 2**62, "the cells lie too far apart to be numbered")
        self._strides = np.array([math.prod(spans[axis + 1 :]) for axis in range(len(spans))])
        numbers = (indices - self._least.T) @ self._strides
        order = np.lexsort((numbers, steps))
        self._steps, self._numbers = steps[order], numbers[order]
        require((np.diff(self._steps) | np.diff(self._numbers)).all(), "a cell is listed twice")

    def sets(self, indices: Integers) -> Sets:
        rounding = OWN_ROUNDING * (np.abs(self.origin) + np.abs(self.basis) @ (np.abs(indices.T) + 1))
        generators = np.repeat(self.basis[:, :, None] / 2, len(indices), axis=2)
        far = np.full(rounding.shape, np.inf)
        return Sets(self.origin + self.basis @ indices.T, generators, rounding, -far, far)

    def covers(self, sets: Sets, steps: Integers) -> tuple[Booleans, Booleans]:
        """Whether each set's block is within the limit on its rows, and whether all its cells are listed."""
        inverse = self._inverse
        z = inverse @ (sets.c - self.origin)
        error = sets.e + OWN_ROUNDING * (sets.magnitude + np.abs(self.origin))
        s = np.abs(np.tensordot(inverse, sets.G, 1)).sum(axis=1) + np.abs(inverse) @ error + 2.0**-12
        first, last = np.floor(z - s + 0.5), np.floor(z + s + 0.5)
        is_inside = ((self._least <= first) & (last <= self._most)).all(axis=0)
        is_small = ~is_inside | ((last - first + 1)[:-1].prod(axis=0) <= MAX_BLOCK_ROWS)
        if self.lasting:
            steps = np.minimum(steps, self._steps[0])
        is_covered = np.zeros(len(steps), bool)
        for step in np.unique(steps):
            which = np.flatnonzero(is_inside & is_small & (steps == step))
            listed = self._numbers[slice(*np.searchsorted(self._steps, [step, step + 1]))]
            low, high = (end[:, which].astype(np.int64) - self._least for end in (first, last))
            is_covered[which] = self._lists(listed, self._strides @ low, high - low + 1)
        return is_small, is_covered

    def _lists(self, listed: Integers, corners: Integers, extents: Integers) -> Booleans:
        """Whether `listed`, which rises strictly, has every cell of each block."""
        counts = extents[:-1].prod(axis=0)
        ends, is_listed = np.cumsum(counts), np.ones(len(corners), bool)
        for at in range(0, counts.sum(), _ROWS_AT_ONCE):
            rows = np.arange(at, min(at + _ROWS_AT_ONCE, ends[-1]))
            blocks = np.searchsorted(ends, rows, side="right")
            rest, starts = rows - (ends - counts)[blocks], corners[blocks]
            for extent, stride in zip(extents[:-1], self._strides, strict=False):
                rest, offset = np.divmod(rest, extent[blocks])
                starts += stride * offset
            length = extents[-1, blocks]
            found = np.searchsorted(listed, starts + length) - np.searchsorted(listed, starts)
            is_listed[blocks[found != length]] = False
        return is_listed


def _inverse(basis: Floats) -> Floats:
    with np.errstate(all="ignore"):
        try:
            inverse = np.linalg.inv(basis)
        except np.linalg.LinAlgError:
            inverse = np.zeros_like(basis)
        gaps = np.abs(inverse @ basis - np.eye(len(basis))) + 2.0**-44 * (np.abs(inverse) @ np.abs(basis))
        require((gaps.sum(axis=1) <= 2.0**-30).all(), "the grid's basis has no accurate inverse")
    return np.asarray(inverse, np.float64)
