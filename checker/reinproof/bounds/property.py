"""The one question that the engine answers, whether it comes from an action at a node or a VNN-LIB file."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reinproof.bounds.region import Region


@dataclass(frozen=True)
class Property:
    """For each of a batch: is there an input in the region whose outputs y meet `rows @ y <= limits`?"""

    region: Region
    rows: Tensor  # [batch, rows, outputs]
    limits: Tensor  # [batch, rows]

    def __len__(self) -> int:
        return len(self.region)

    def __getitem__(self, index: Tensor | slice) -> "Property":
        return Property(self.region[index], self.rows[index], self.limits[index])

    def to(self, dtype: torch.dtype) -> "Property":
        return Property(self.region.to(dtype), self.rows.to(dtype), self.limits.to(dtype))

    def row_slacks(self, outputs: Tensor) -> Tensor:
        """Return by how much [..., batch, outputs] values miss each row. An answer misses none."""
        return (self.rows * outputs.unsqueeze(-2)).sum(-1) - self.limits
