"""Rows of coefficients, each of which belongs to one region of a batch.

A matrix is dense or sparse. Rows that start in a convolution stay sparse, and so quick.
"""

import numpy as np
from scipy import sparse

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.graph.matrices import Matrix


def dense(matrix: Matrix) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class Rows:
    """Entry-by-entry arithmetic on either kind of matrix. Row i belongs to region `owners[i]`."""

    def __init__(self, matrix: Matrix, owners: Integers) -> None:
        self._owners = owners
        self._sparse = sparse.csr_array(matrix) if sparse.issparse(matrix) else None
        self.entries: Floats = matrix if self._sparse is None else self._sparse.data
        if self._sparse is not None:
            self._rows = np.repeat(np.arange(len(owners)), np.diff(self._sparse.indptr))

    def beside(self, table: Floats) -> Floats:
        """For each entry, the number in `table` [regions, columns] for its region and its column."""
        if self._sparse is not None:
            return table[self._owners[self._rows], self._sparse.indices]
        return table if len(table) == 1 else table[self._owners]

    def dot(self, entries: Floats, factors: Floats) -> Floats:
        """Each row's sum of products."""
        if self._sparse is not None:
            return np.bincount(self._rows, entries * factors, len(self._owners)).astype(np.float64)
        return entries @ factors[0] if len(factors) == 1 else np.vecdot(entries, factors)

    def matrix_of(self, entries: Floats) -> Matrix:
        if self._sparse is not None:
            return sparse.csr_array((entries, self._sparse.indices, self._sparse.indptr), self._sparse.shape)
        return entries
