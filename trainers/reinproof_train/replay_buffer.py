"""The replay buffer. It keeps every transition."""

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
        self._storage: Columns = {}
        self._size = 0

    def add(self, columns: Columns) -> None:
        """The storage doubles when it is full, so that a round does not copy every earlier frame."""
        start = self._size
        for name, column in columns.items():
            self._size = start + len(column)
            stored = self._storage.get(name, column[:0])
            if len(stored) < self._size or name not in self._storage:
                self._storage[name] = np.empty((2 * self._size, *column.shape[1:]), column.dtype)
                self._storage[name][:start] = stored[:start]
            self._storage[name][start : self._size] = column

    @property
    def columns(self) -> Columns:
        return {name: stored[: self._size] for name, stored in self._storage.items()}

    def sample(self, count: int) -> Batch:
        """Draw rows uniformly, with torch's generator."""
        rows = torch.randint(self._size, (count,)).numpy()
        return {name: torch.from_numpy(it[rows]).to(self._device) for name, it in self._storage.items()}
