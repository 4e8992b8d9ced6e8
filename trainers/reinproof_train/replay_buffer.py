"""The replay buffer. It keeps every transition, because simulator steps are the main cost of training."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from reinproof_spec.arrays import Array

Columns = dict[str, Array]
Batch = dict[str, Tensor]


def join(parts: Iterable[Columns]) -> Columns:
    present = [part for part in parts if part]
    return {name: np.concatenate([part[name] for part in present]) for name in next(iter(present), {})}


class ReplayBuffer:
    def __init__(self, device: str) -> None:
        self._device = device
        self._columns: Columns = {}
        self._pending: list[Columns] = []

    def add(self, columns: Columns) -> None:
        self._pending.append(columns)

    @property
    def columns(self) -> Columns:
        if self._pending:
            self._columns, self._pending = join([self._columns, *self._pending]), []
        return self._columns

    def sample(self, count: int) -> Batch:
        """Draw rows uniformly, with torch's generator."""
        columns = self.columns
        rows = torch.randint(len(next(iter(columns.values()))), (count,)).numpy()
        return {name: torch.from_numpy(column[rows]).to(self._device) for name, column in columns.items()}
