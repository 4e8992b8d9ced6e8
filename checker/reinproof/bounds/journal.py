"""Keeps the hints of every piece that a search has bounded, and turns a closed tree into a refutation."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from reinproof.bounds.dual import NO_STEP, Settled
from reinproof.bounds.refutation import PIECE_COLUMNS, Refutation, Tightening, as_column
from reinproof_spec.arrays import Array, Integers


@dataclass(frozen=True)
class Branches:
    """What becomes of each of a batch of pieces."""

    children: Tensor
    neuron: Tensor
    point: Tensor


class Journal:
    """Pieces are numbered as they are recorded.

    A piece's `origin` is twice its parent's number, plus 1 for a second child. A root's is -1.
    """

    def __init__(self, input_size: int, tightening: Tightening) -> None:
        self.input_size = input_size
        self.tightening = tightening
        self.count = 0
        self.size = 0  # in bytes
        self._batches: list[dict[str, Array]] = []

    def record(
        self, owner: Tensor, origin: Tensor, sides: Tensor, settled: Settled, branches: Branches
    ) -> None:
        steps, multipliers = settled.steps.cpu().numpy(), settled.multipliers.cpu().numpy()
        sloped, multiplied = steps != NO_STEP, multipliers > 0
        self._batches.append(
            {
                "owner": owner.cpu().numpy(),
                "origin": origin.cpu().numpy(),
                "children": branches.children.cpu().numpy(),
                "weights": settled.weights.cpu().numpy(),
                "split_neuron": branches.neuron.cpu().numpy(),
                "split_point": branches.point.cpu().numpy(),
                "slopes": sloped.sum(1),
                "slope_neuron": (sloped.nonzero()[1] + self.input_size).astype(np.uint32),
                "slope_step": steps[sloped],
                "multipliers": multiplied.sum(1),
                "multiplier_neuron": (multiplied.nonzero()[1] + self.input_size).astype(np.uint32),
                "multiplier_upper": sides.cpu().numpy()[multiplied] < 0,
                "multiplier_value": multipliers[multiplied],
            }
        )
        self.count += len(owner)
        self.size += sum(column.nbytes for column in self._batches[-1].values())

    def refutation(self, owner: int) -> Refutation:
        """Collect the tree of one question, all of whose leaves are closed."""
        if len(self._batches) > 1:
            names = self._batches[0]
            self._batches = [
                {name: np.concatenate([batch[name] for batch in self._batches]) for name in names}
            ]
        (table,) = self._batches
        order = _breadth_first(np.flatnonzero(table["owner"] == owner), table["origin"])
        splits = order[table["children"][order] == 2]
        slopes, multipliers = _entries(table["slopes"], order), _entries(table["multipliers"], order)
        picks = {"split": splits, "slope": slopes, "multiplier": multipliers}
        columns = {
            name: as_column(table[name][picks.get(name.split("_")[0], order)].ravel(), dtype)
            for name, dtype in PIECE_COLUMNS.items()
        }
        return Refutation(self.tightening, table["weights"].shape[1], columns)


def _breadth_first(pieces: Integers, origins: Integers) -> Integers:
    by_origin = dict(zip(origins[pieces].tolist(), pieces.tolist(), strict=True))
    order = [by_origin[-1]]
    for piece in order:
        order += [by_origin[origin] for origin in (2 * piece, 2 * piece + 1) if origin in by_origin]
    return np.array(order)


def _entries(counts: Integers, order: Integers) -> Integers:
    """Return the places of the given pieces' entries, where piece i has `counts[i]` in a row."""
    chosen = counts[order]
    shifts = counts.cumsum()[order] - chosen.cumsum()
    return np.repeat(shifts, chosen) + np.arange(chosen.sum())
