"""The open subdomains of branch and bound, and what a method of bounding them returns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from reinproof.bounds.network import Network
from reinproof.bounds.propagation import Assumed
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import Tightening


@dataclass(frozen=True)
class Subdomains:
    """A batch of open subdomains, with the bounds and dual variables inherited from their parents.

    A method that splits only inputs keeps no neurons, and so has no columns for them.
    """

    owner: Tensor  # the index of the property
    origin: Tensor  # see ProofLog
    lower: Tensor  # [subdomains, inputs + neurons]
    upper: Tensor
    sides: Tensor  # see Dual
    alpha: Tensor
    beta: Tensor
    weights: Tensor  # of the property's rows
    cut_coefficients: Tensor
    cut_constant: Tensor
    parent_bound: Tensor  # -inf where there is no parent, or it was unbounded

    @staticmethod
    def roots(prop: Property, owner: Tensor) -> "Subdomains":
        """Return the whole regions of these properties, with no neurons and equal weights."""
        lower, upper, limits = prop.region.lower[owner], prop.region.upper[owner], prop.limits[owner]
        none, weights = lower[:, :0].float(), torch.full_like(limits, 1 / limits.shape[1]).float()
        origin, no_parent = torch.full_like(owner, -1), torch.full_like(limits[:, 0], -torch.inf)
        return Subdomains(owner, origin, lower, upper, none, none, none, weights, none, no_parent, no_parent)

    @staticmethod
    def join(parts: Sequence["Subdomains"]) -> "Subdomains":
        return Subdomains(*map(torch.cat, zip(*(part._columns for part in parts), strict=True)))

    def __len__(self) -> int:
        return self.owner.shape[0]

    def __getitem__(self, index: Tensor | slice) -> "Subdomains":
        if isinstance(index, slice):
            return Subdomains(*(column[index] for column in self._columns))
        chosen = index.nonzero()[:, 0] if index.dtype == torch.bool else index
        return Subdomains(*(column.index_select(0, chosen) for column in self._columns))

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(column.nbytes for column in self._columns)

    @property
    def _columns(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def intervals(self, network: Network) -> Assumed:
        """Return the inherited interval of each node that feeds an activation."""
        assumed: dict[int, tuple[Tensor, Tensor]] = {}
        for index, node in network.activations.items():
            lower, upper = (
                ends[:, network.input_size :][:, network.neurons[index]] for ends in (self.lower, self.upper)
            )
            if node.source in assumed:
                lower, upper = lower.maximum(assumed[node.source][0]), upper.minimum(assumed[node.source][1])
            assumed[node.source] = (lower, upper)
        return assumed

    def children(self, branches: "Branches", numbers: Tensor) -> "Subdomains":
        """Return the only children, then the lower halves, then the upper halves."""
        only, split = ((branches.children == count).nonzero()[:, 0] for count in (1, 2))
        parents = torch.cat([only, split, split])
        children, neuron, point = self[parents], branches.neuron[split], branches.point[split].to(self.lower)
        below = len(only) + torch.arange(len(split), device=split.device)
        above = below + len(split)
        children.origin[:] = 2 * numbers[parents]
        children.origin[above] += 1
        children.upper[below, neuron] = point
        children.lower[above, neuron] = point
        inputs = self.lower.shape[1] - self.sides.shape[1]
        if (inner := neuron >= inputs).any():
            for half, side in ((below, -1), (above, 1)):
                children.sides[half[inner], neuron[inner] - inputs] = side
                children.beta[half[inner], neuron[inner] - inputs] = 0
        return children


class Branches(NamedTuple):
    """For each of a batch of subdomains: its number of children, and where it is split if that is 2."""

    children: Tensor
    neuron: Tensor
    point: Tensor


class Hints(NamedTuple):
    """What a certificate stores of each subdomain's bound. A method leaves out the columns that it lacks."""

    weights: Tensor
    steps: Tensor  # see DualBound
    beta: Tensor
    tangent: Tensor


class Bounded(NamedTuple):
    subdomains: Subdomains  # with what their children inherit
    hints: Hints
    branches: Branches
    stuck: Tensor  # where the subdomain is not closed, and no split would help
    probes: Tensor  # [probes, subdomains, inputs]: where a counterexample is most likely

    @staticmethod
    def join(parts: Sequence["Bounded"]) -> "Bounded":
        subdomains, hints, branches, stuck, probes = zip(*parts, strict=True)
        return Bounded(
            Subdomains.join(subdomains),
            Hints(*map(torch.cat, zip(*hints, strict=True))),
            Branches(*map(torch.cat, zip(*branches, strict=True))),
            torch.cat(stuck),
            torch.cat(probes, dim=1),
        )


class Brancher(Protocol):
    """One method of bounding and splitting the subdomains of a batch of properties."""

    network: Network
    prop: Property
    tightening: Tightening
    batch_size: int

    def bound_roots(self, owner: Tensor) -> Bounded: ...

    def bound(self, subdomains: Subdomains) -> Bounded: ...
