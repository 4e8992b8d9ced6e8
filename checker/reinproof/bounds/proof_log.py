"""Records each subdomain that branch and bound visits, and turns a closed tree into a refutation."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from reinproof.bounds.dual import DEFAULT_SLOPE, DualBound
from reinproof.bounds.refutation import SUBDOMAIN_COLUMNS, Refutation, Tightening, as_column
from reinproof_spec.arrays import Array, Integers


@dataclass(frozen=True)
class Branches:
    """For each of a batch of subdomains: its number of children, and where it is split if that is 2."""

    children: Tensor
    neuron: Tensor
    point: Tensor


class ProofLog:
    """Pieces are numbered as they are recorded.

    A subdomain's `origin` is twice its parent's number, plus 1 for a second child. A root's is -1.
    """

    def __init__(self, input_size: int, tightening: Tightening) -> None:
        self.input_size = input_size
        self.tightening = tightening
        self.count = 0
        self.size = 0  # in bytes
        self._batches: list[dict[str, Array]] = []

    def record(
        self, owner: Tensor, origin: Tensor, sides: Tensor, proved: DualBound, branches: Branches
    ) -> None:
        steps, beta = proved.steps.cpu().numpy(), proved.beta.cpu().numpy()
        has_slope, has_beta = steps != DEFAULT_SLOPE, beta > 0
        self._batches.append(
            {
                "owner": owner.cpu().numpy(),
                "origin": origin.cpu().numpy(),
                "children": branches.children.cpu().numpy(),
                "weights": proved.weights.cpu().numpy(),
                "split_neuron": branches.neuron.cpu().numpy(),
                "split_point": branches.point.cpu().numpy(),
                "slopes": has_slope.sum(1),
                "slope_neuron": (has_slope.nonzero()[1] + self.input_size).astype(np.uint32),
                "slope_step": steps[has_slope],
                "multipliers": has_beta.sum(1),
                "multiplier_neuron": (has_beta.nonzero()[1] + self.input_size).astype(np.uint32),
                "multiplier_upper": sides.cpu().numpy()[has_beta] < 0,
                "multiplier_value": beta[has_beta],
            }
        )
        self.count += len(owner)
        self.size += sum(column.nbytes for column in self._batches[-1].values())

    def refutation(self, owner: int) -> Refutation:
        """Collect the tree of one property, all of whose leaves are closed."""
        if len(self._batches) > 1:
            names = self._batches[0]
            self._batches = [
                {name: np.concatenate([batch[name] for batch in self._batches]) for name in names}
            ]
        (table,) = self._batches
        order = _breadth_first(np.flatnonzero(table["owner"] == owner), table["origin"])
        splits = order[table["children"][order] == 2]
        slopes, beta = _entries(table["slopes"], order), _entries(table["multipliers"], order)
        picks = {"split": splits, "slope": slopes, "multiplier": beta}
        columns = {
            name: as_column(table[name][picks.get(name.split("_")[0], order)].ravel(), dtype)
            for name, dtype in SUBDOMAIN_COLUMNS.items()
        }
        return Refutation(self.tightening, table["weights"].shape[1], columns)


def _breadth_first(subdomains: Integers, origins: Integers) -> Integers:
    by_origin = dict(zip(origins[subdomains].tolist(), subdomains.tolist(), strict=True))
    order = [by_origin[-1]]
    for subdomain in order:
        order += [by_origin[origin] for origin in (2 * subdomain, 2 * subdomain + 1) if origin in by_origin]
    return np.array(order)


def _entries(counts: Integers, order: Integers) -> Integers:
    """Return the indices of these subdomains' entries, in a column where subdomain i has `counts[i]`."""
    chosen = counts[order]
    shifts = counts.cumsum()[order] - chosen.cumsum()
    return np.repeat(shifts, chosen) + np.arange(chosen.sum())
