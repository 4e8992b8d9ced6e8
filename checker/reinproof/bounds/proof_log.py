"""Records each subdomain that branch and bound visits, and turns a closed tree into a refutation."""

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds.dual import DEFAULT_SLOPE
from reinproof.bounds.refutation import SUBDOMAIN_COLUMNS, Refutation, Tightening, as_column
from reinproof.bounds.subdomains import Branches, Hints, Subdomains
from reinproof_spec.arrays import Array, Integers


class ProofLog:
    """Subdomains are numbered as they are recorded. Logs that will be joined start at numbers far apart.

    A subdomain's `origin` is twice its parent's number, plus 1 for a second child. A root's is -1.
    """

    def __init__(self, input_size: int, tightening: Tightening, first_number: int = 0) -> None:
        self.input_size = input_size
        self.tightening = tightening
        self.size = 0  # in bytes
        self._next_number = first_number
        self._batches: list[dict[str, Array]] = []

    def record(self, subdomains: Subdomains, hints: Hints, branches: Branches) -> Tensor:
        """Return the numbers that the subdomains are given."""
        numbers = self._next_number + torch.arange(len(subdomains), device=subdomains.owner.device)
        steps, beta = hints.steps.cpu().numpy(), hints.beta.cpu().numpy()
        has_slope, has_beta = steps != DEFAULT_SLOPE, beta > 0
        self._batches.append(
            {
                "number": numbers.cpu().numpy(),
                "owner": subdomains.owner.cpu().numpy(),
                "origin": subdomains.origin.cpu().numpy(),
                "children": branches.children.cpu().numpy(),
                "weights": hints.weights.cpu().numpy(),
                "split_neuron": branches.neuron.cpu().numpy(),
                "split_point": branches.point.cpu().numpy(),
                "slopes": has_slope.sum(1),
                "slope_neuron": (has_slope.nonzero()[1] + self.input_size).astype(np.uint32),
                "slope_step": steps[has_slope],
                "multipliers": has_beta.sum(1),
                "multiplier_neuron": (has_beta.nonzero()[1] + self.input_size).astype(np.uint32),
                "multiplier_upper": subdomains.sides.cpu().numpy()[has_beta] < 0,
                "multiplier_value": beta[has_beta],
                "tangent": hints.tangent.cpu().numpy(),
            }
        )
        self._next_number += len(subdomains)
        self.size += sum(column.nbytes for column in self._batches[-1].values())
        return numbers

    def absorb(self, other: "ProofLog") -> None:
        self._batches += other._batches
        self.size += other.size

    def refutation(self, owner: int) -> Refutation:
        """Collect the tree of one property, all of whose leaves are closed."""
        if len(self._batches) > 1:
            names = self._batches[0]
            self._batches = [
                {name: np.concatenate([batch[name] for batch in self._batches]) for name in names}
            ]
        (table,) = self._batches
        own = np.flatnonzero(table["owner"] == owner)
        order = own[_breadth_first(table["number"][own], table["origin"][own])]
        splits = order[table["children"][order] == 2]
        slopes, beta = _entries(table["slopes"], order), _entries(table["multipliers"], order)
        picks = {"split": splits, "slope": slopes, "multiplier": beta}
        columns = {
            name: as_column(table[name][picks.get(name.split("_")[0], order)].ravel(), dtype)
            for name, dtype in SUBDOMAIN_COLUMNS.items()
        }
        return Refutation(self.tightening, table["weights"].shape[1], columns)


def _breadth_first(numbers: Integers, origins: Integers) -> Integers:
    by_origin = dict(zip(origins.tolist(), range(len(origins)), strict=True))
    firsts, order = (2 * numbers).tolist(), [by_origin[-1]]
    for place in order:
        order += [by_origin[origin] for origin in (firsts[place], firsts[place] + 1) if origin in by_origin]
    return np.array(order)


def _entries(counts: Integers, order: Integers) -> Integers:
    """Return the indices of these subdomains' entries, in a column where subdomain i has `counts[i]`."""
    chosen = counts[order]
    shifts = counts.cumsum()[order] - chosen.cumsum()
    return np.repeat(shifts, chosen) + np.arange(chosen.sum())
