"""Rows of coefficients over a node, in the forms that keep back-substitution quick.

Rows come in bundles, which share a region of the batch and whatever is looked up for it. A figure for each
row has the shape [rows in a bundle, bundles]. The forms differ only in which zeros they leave out.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph.matrices import Matrix, convolution_rows
from reinproof_verify.bounds.layers import Convolver, Shape, diagonal_of

_SPARSE_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class Rows:
    """The dense form, whose entries are [rows in a bundle, bundles, coordinates]."""

    entries: Floats
    owners: Integers  # each bundle's region

    def beside(self, table: Floats) -> Floats:
        """For each entry, the number for its region and coordinate. One row of `table` may serve all."""
        return table if len(table) == 1 else table.take(self.owners, axis=0)

    def dot(self, entries: Floats, table: Floats) -> Floats:
        """Each row's sum of products, where `entries` are laid out as its own."""
        return np.vecdot(entries, self.beside(table))

    def times(self, matrix: Matrix) -> "Rows":
        rows, bundles, size = (entries := self.dense()).shape
        flat = entries.reshape(rows * bundles, size)
        if sparse.issparse(matrix) and np.count_nonzero(flat) < _SPARSE_SHARE * flat.size:
            flat = sparse.csr_array(flat)
        return Scattered.of(flat @ matrix, self.owners)

    def plus(self, other: "Rows") -> "Rows":
        return Rows(self.dense() + other.dense(), self.owners)

    def dense(self) -> Floats:
        return self.entries


@dataclass(frozen=True, eq=False)
class Scattered(Rows):
    """The entries of a sparse matrix, whose row r belongs to bundle r modulo their number."""

    pattern: Matrix
    row: Integers  # each entry's
    place: Integers  # each entry's in a flat table of [regions, coordinates]

    @staticmethod
    def of(matrix: Matrix, owners: Integers) -> Rows:
        if not sparse.issparse(matrix):
            return Rows(matrix.reshape(len(matrix) // len(owners), len(owners), -1), owners)
        (count, size), lengths = matrix.shape, np.diff(matrix.indptr)
        if matrix.nnz >= _SPARSE_SHARE * count * size:
            return Scattered.of(matrix.toarray(), owners)
        starts = np.tile(owners * size, count // len(owners)).repeat(lengths)
        return Scattered(
            matrix.data, owners, matrix, np.arange(count).repeat(lengths), starts + matrix.indices
        )

    def matrix(self) -> Matrix:
        matrix = copy(self.pattern)  # far quicker than making a new one, which SciPy would check
        matrix.data = self.entries
        return matrix

    def beside(self, table: Floats) -> Floats:
        return table.take(self.pattern.indices if len(table) == 1 else self.place)

    def dot(self, entries: Floats, table: Floats) -> Floats:
        sums = np.bincount(self.row, entries * self.beside(table), self.pattern.shape[0])
        return sums.astype(np.float64).reshape(-1, len(self.owners))

    def times(self, matrix: Matrix) -> Rows:
        rows = self.matrix()
        if isinstance(matrix, Convolver):
            used, columns = np.unique(rows.indices, return_inverse=True)
            rows = sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], len(used)))
            matrix = convolution_rows(matrix.convolution, used)
        return Scattered.of(rows @ matrix, self.owners)

    def plus(self, other: Rows) -> Rows:
        if isinstance(other, Scattered):
            return Scattered.of(self.matrix() + other.matrix(), self.owners)
        return super().plus(other)

    def dense(self) -> Floats:
        return self.matrix().toarray().reshape(-1, len(self.owners), self.pattern.shape[1])


@dataclass(frozen=True, eq=False)
class Units(Rows):
    """Rows with one entry each, as they are at the affine node whose coordinates they bound."""

    coordinates: Integers

    def dot(self, entries: Floats, table: Floats) -> Floats:
        return entries * table[self.owners if len(table) > 1 else 0, self.coordinates]

    def times(self, matrix: Matrix) -> Rows:
        chosen = matrix[self.coordinates.ravel()]
        if sparse.issparse(chosen):
            chosen.data *= np.repeat(self.entries.ravel(), np.diff(chosen.indptr))
        else:
            chosen *= self.entries.reshape(-1, 1)
        return Scattered.of(chosen, self.owners)


@dataclass(frozen=True, eq=False)
class Patches(Rows):
    """Each bundle's rows are 0 outside a window of an image, and in the part of it that overhangs the image.

    The entries are [rows in a bundle, channels, height, width, bundles].
    """

    image: Shape
    corners: Integers  # [2, bundles]: each window's top and left

    def _pixels(self) -> tuple[Integers, Integers]:
        """[height, width, bundles]: each place's pixel, or 0 outside the image, and whether it is inside."""
        y, x = np.indices(self.entries.shape[2:4])[..., None] + self.corners[:, None, None]
        inside = (y >= 0) & (y < self.image[1]) & (x >= 0) & (x < self.image[2])
        return (y * self.image[2] + x) * inside, inside

    @cached_property
    def _coordinates(self) -> Integers:
        return np.add.outer(np.arange(self.image[0]) * math.prod(self.image[1:]), self._pixels()[0])

    @cached_property
    def _place(self) -> Integers:
        return self._coordinates + self.owners * math.prod(self.image)

    def beside(self, table: Floats) -> Floats:
        return table.take(self._coordinates if len(table) == 1 else self._place)

    def dot(self, entries: Floats, table: Floats) -> Floats:
        return np.asarray(np.einsum("rchwb,chwb->rb", entries, self.beside(table)))

    def times(self, matrix: Matrix) -> Rows:
        if isinstance(matrix, Convolver) and matrix.convolution.output_shape == self.image:
            each = matrix.convolution
            corners = self.corners * np.array(each.strides)[:, None] - np.array(each.pads[:2])[:, None]
            rows = Patches(matrix.back(self.entries), self.owners, each.input_shape, corners)
            if not (inside := rows._pixels()[1]).all():
                np.multiply(rows.entries, inside, out=rows.entries)
            is_small = math.prod(rows.entries.shape[1:4]) < math.prod(rows.image)
            return rows if is_small else Rows(rows.dense(), self.owners)
        if (diagonal := diagonal_of(matrix)) is not None:
            is_identity = (diagonal == 1).all()
            return self if is_identity else replace(self, entries=self.entries * self.beside(diagonal[None]))
        return self.scattered().times(matrix)

    def plus(self, other: Rows) -> Rows:
        if not isinstance(other, Patches):
            return self.scattered().plus(other)
        shift = other.corners - self.corners
        if other.image != self.image or (shift != shift[:, :1]).any():
            return self.scattered().plus(other.scattered())
        corners = np.minimum(self.corners, other.corners)
        ends = [(part.corners - corners)[:, 0] + part.entries.shape[2:4] for part in (self, other)]
        total = np.zeros((*self.entries.shape[:2], *np.maximum(*ends), len(self.owners)))
        for part, (bottom, right) in zip((self, other), ends, strict=True):
            height, width = part.entries.shape[2:4]
            total[:, :, bottom - height : bottom, right - width : right] += part.entries
        return Patches(total, self.owners, self.image, corners)

    def scattered(self) -> Rows:
        row, channel, y, x, bundle = places = np.nonzero(self.entries)
        where = row * len(self.owners) + bundle, self._coordinates[channel, y, x, bundle]
        shape = len(self.entries) * len(self.owners), math.prod(self.image)
        return Scattered.of(sparse.csr_array((self.entries[places], where), shape), self.owners)

    def dense(self) -> Floats:
        (pixels, inside), (rows, channels, *_, bundles) = self._pixels(), self.entries.shape
        y, x, bundle = np.nonzero(inside)
        result = np.zeros((rows, bundles, channels, math.prod(self.image[1:])))
        result.swapaxes(1, 2)[:, :, bundle, pixels[inside]] = self.entries[:, :, y, x, bundle]
        return result.reshape(rows, bundles, -1)
