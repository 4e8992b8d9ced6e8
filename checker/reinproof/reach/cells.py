"""A lattice of cells in the state space, and the cells that a proof has taken on as roots."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reinproof.reach.forms import MARGIN, OWN_ROUNDING
from reinproof.reach.sets import Sets
from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.limits import MAX_BLOCK_ROWS

INDEX_OFFSET = 2**15
_PAD = 2.0**-11  # of a cell: twice the verifier's
_GREATEST_CONDITION = 2.0**12
_CELLS_AT_ONCE = 2**18
_KEY_BITS = 62


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell i is `origin + basis @ (i + f)`, for every f with no entry beyond 1/2."""

    origin: Floats
    basis: Floats

    @cached_property
    def inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.basis), np.float64)

    @property
    def is_well_conditioned(self) -> bool:
        if not np.isfinite(self.basis).all() or np.linalg.matrix_rank(
            self.basis / _row_sizes(self.basis)
        ) < len(self.basis):
            return False
        return bool((np.abs(self.inverse) @ np.abs(self.basis)).sum(axis=1).max() <= _GREATEST_CONDITION)

    @cached_property
    def _extent(self) -> int:
        """Cells along each axis. A key is the index in that base."""
        return min(2 * INDEX_OFFSET, int(2 ** (_KEY_BITS / len(self.origin))))

    @cached_property
    def _strides(self) -> Integers:
        return self._extent ** np.arange(len(self.origin))[::-1]

    def indices(self, keys: Integers) -> Integers:
        """[states, cells]."""
        return keys // self._strides[:, None] % self._extent - self._extent // 2

    def sets(self, keys: Integers) -> Sets:
        indices, origin = self.indices(keys), self.origin[:, None]
        center, generators = origin + self.basis @ indices, np.repeat(self.basis[..., None] / 2, len(keys), 2)
        error = OWN_ROUNDING * (np.abs(origin) + np.abs(self.basis) @ (np.abs(indices) + 1))
        everywhere = np.full_like(center, np.inf)
        return Sets(center, generators, error, -everywhere, everywhere)

    def blocks(self, sets: Sets) -> tuple[Integers, Integers, Booleans]:
        """The first and last index of the cells that each set may meet, and whether those fit the grid."""
        origin = self.origin[:, None]
        center = self.inverse @ (sets.center - origin)
        error = sets.error + OWN_ROUNDING * (np.abs(sets.center) + sets.radius + np.abs(origin))
        radius = (
            np.abs(np.tensordot(self.inverse, sets.generators, 1)).sum(axis=1) + np.abs(self.inverse) @ error
        )
        radius = (1 + MARGIN) * radius + _PAD
        first, last = np.floor(center - radius + 0.5), np.floor(center + radius + 0.5)
        fits = (np.maximum(-first, last) < self._extent // 2 - 1).all(axis=0)
        fits &= (last - first + 1).prod(axis=0) <= MAX_BLOCK_ROWS
        return np.where(fits, first, 0).astype(np.int64), np.where(fits, last, 0).astype(np.int64), fits

    def keys(self, first: Integers, last: Integers) -> Integers:
        """The sorted keys of all the cells in some blocks."""
        blocks = np.unique(self._strides @ (np.array([first, last]) + self._extent // 2), axis=1)
        first, last = self.indices(blocks[0]), self.indices(blocks[1])
        return np.unique(
            np.concatenate(
                [
                    np.zeros(0, np.int64),
                    *(np.unique(keys) for _, keys in self._expand(first, last, len(first))),
                ]
            )
        )

    def covers(self, known: Integers, first: Integers, last: Integers) -> Booleans:
        """Whether each block lies within the cells that have these sorted keys."""
        covered = np.full(first.shape[1], len(known) > 0)
        for axes in (0, len(first) - 1):  # one row of cells rules out most blocks
            undecided = covered.nonzero()[0]
            for owners, keys in self._expand(first[:, undecided], last[:, undecided], axes):
                length = (last[-1] - first[-1])[undecided[owners]]
                ends = np.searchsorted(known, keys) + length
                is_missing = (ends >= len(known)) | (known.take(ends, mode="clip") != keys + length)
                covered[undecided[owners[is_missing]]] = False
        return covered

    def _expand(self, first: Integers, last: Integers, axes: int) -> Iterator[tuple[Integers, Integers]]:
        """The cells that differ from a block's first only on the leading `axes`: their blocks and keys."""
        sizes = last - first + 1
        parts = sizes[:axes].prod(axis=0).cumsum() // _CELLS_AT_ONCE
        for part in np.unique(parts):
            owners = (parts == part).nonzero()[0]
            keys = self._strides @ (first[:, owners] + self._extent // 2)
            for axis in range(axes):
                counts = sizes[axis, owners]
                offsets = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
                owners, keys = owners.repeat(counts), keys.repeat(counts) + offsets * self._strides[axis]
            yield owners, keys


def _row_sizes(matrix: Floats) -> Floats:
    return np.abs(matrix).max(axis=1, keepdims=True) + np.finfo(float).tiny
