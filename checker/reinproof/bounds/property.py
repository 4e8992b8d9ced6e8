"""What the engine decides, whether it comes from an action at a node or from a VNN-LIB file."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reinproof.bounds.region import Region


@dataclass(frozen=True)
class Property:
    """A batch of properties, each given by its counterexamples as in VNN-LIB.

    A counterexample is an input in the region whose outputs y meet `rows @ y <= limits`. A refutation proves
    that there is none.
    """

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
        """Return `rows @ y - limits` for [..., batch, outputs] y: all at most 0 at a counterexample."""
        return (self.rows * outputs.unsqueeze(-2)).sum(-1) - self.limits
