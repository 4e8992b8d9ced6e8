"""Branch and bound, batched over properties and over their subdomains.

Theorem. Assume that a brancher closes only subdomains that hold no counterexample, and that a subdomain's
children cover its counterexamples. Then a property with no open subdomain has no counterexample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.linear_brancher import MAX_INPUTS_FOR_CUTS, LinearBrancher
from reinproof.bounds.network import Network
from reinproof.bounds.proof_log import ProofLog
from reinproof.bounds.propagation import Method
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import Refutation
from reinproof.bounds.subdomains import Bounded, Brancher, Subdomains
from reinproof_spec.limits import MAX_EVIDENCE_BYTES

MAX_OPEN_BYTES = 2**30  # a search whose open subdomains take more gives up


@dataclass(frozen=True)
class Effort:
    """How many subdomains each property may take, and when to stop regardless."""

    subdomains: int = 1
    should_stop: Callable[[], bool] = lambda: False


class Decision(NamedTuple):
    refutation: Refutation | None
    candidate: Tensor | None
    """A counterexample in float64. It rules out a refutation, but onnxruntime has yet to confirm it."""
    subdomains: int


def decide(
    network: Network,
    prop: Property,
    effort: Effort,
    method: Method = "crown",
    *,
    max_inputs_for_cuts: int = MAX_INPUTS_FOR_CUTS,
) -> list[Decision]:
    """Refute each property of the batch, or find a candidate counterexample, or run out of effort.

    `method` is how the root's intervals are found. A network of more than `max_inputs_for_cuts` inputs is
    searched without cuts.
    """
    brancher = LinearBrancher(network, prop, method, max_inputs_for_cuts)
    forest = Forest(brancher)
    roots = list(forest.owners.split(brancher.batch_size)) if len(prop) else []
    while (roots or forest.stack) and forest.has_room and not effort.should_stop():
        if not forest.stack:
            forest.plant(brancher, roots.pop(0))
        elif subdomains := forest.take():
            forest.grow(brancher, subdomains)
        forest.failed |= forest.needed > effort.subdomains
    return [forest.decision(owner) for owner in range(len(prop))]


class Forest:
    """The trees of a batch of properties, or a part of them. It is plain data, which a worker can return."""

    def __init__(self, brancher: Brancher, first_number: int = 0) -> None:
        self.log = ProofLog(brancher.network.input_size, brancher.tightening, first_number)
        self.batch_size = brancher.batch_size
        self.stack: list[Subdomains] = []  # depth first, which keeps few subdomains open
        self.waiting: list[Subdomains] = []  # open too, but set aside until there is more effort to spend
        self.owners = torch.arange(len(brancher.prop), device=brancher.prop.rows.device)
        self.spent = torch.zeros_like(self.owners)
        self.born = torch.zeros_like(self.owners)  # children, whether or not they have been bounded
        self.failed = torch.zeros_like(self.owners, dtype=torch.bool)
        self.candidates: dict[int, Tensor] = {}

    @property
    def needed(self) -> Tensor:
        """The size that each whole tree has reached, with its open subdomains."""
        return self.born + 1

    @property
    def open_bytes(self) -> int:
        return sum(part.size for part in (*self.stack, *self.waiting))

    @property
    def has_room(self) -> bool:
        return self.log.size < MAX_EVIDENCE_BYTES and self.open_bytes < MAX_OPEN_BYTES

    def take(self) -> Subdomains | None:
        """Remove a batch from the top of the stack. Subdomains of failed properties are dropped."""
        parts: list[Subdomains] = []
        room = self.batch_size
        while self.stack and room:
            part = self.stack.pop()
            if (lost := self.failed[part.owner]).any():
                part = part[~lost]
            if len(part) > room:
                self.stack.append(part[room:])
            parts.append(part[:room])
            room -= len(parts[-1])
        return Subdomains.join(parts) if room < self.batch_size else None

    @torch.no_grad()
    def plant(self, brancher: Brancher, owner: Tensor) -> None:
        self._record(brancher, brancher.bound_roots(owner))

    @torch.no_grad()
    def grow(self, brancher: Brancher, subdomains: Subdomains) -> None:
        self._record(brancher, brancher.bound(subdomains))

    def absorb(self, other: "Forest") -> None:
        """Add the work that another forest did on subdomains from this one."""
        self.log.absorb(other.log)
        self.stack += other.stack
        self.spent += other.spent
        self.born += other.born
        self.failed |= other.failed
        self.candidates = other.candidates | self.candidates

    def decision(self, owner: int) -> Decision:
        spent = int(self.spent[owner])
        is_closed = spent == int(self.born[owner]) + 1 and not self.failed[owner]
        return Decision(self.log.refutation(owner) if is_closed else None, self.candidates.get(owner), spent)

    def try_inputs(self, brancher: Brancher, owner: Tensor, inputs: Tensor) -> None:
        """Run the network on one input for each owner, and keep those that are counterexamples."""
        prop = brancher.prop[owner]
        points = prop.region.project(inputs)
        if (is_met := prop.row_slacks(brancher.network(points)).amax(1) <= 0).any():
            self.add_candidates(owner[is_met], points[is_met])

    def add_candidates(self, owner: Tensor, inputs: Tensor) -> None:
        """End these properties' searches. Each keeps the first input that it is given."""
        for position, point in zip(owner.tolist(), inputs, strict=True):
            self.candidates.setdefault(position, point)
        self.failed[owner] = True

    def _record(self, brancher: Brancher, bounded: Bounded) -> None:
        subdomains, hints, branches, stuck, probes = bounded
        owner = subdomains.owner
        # As subdomains shrink, the probes converge to any counterexample.
        if (is_open := branches.children > 0).any():
            self.try_inputs(brancher, owner[is_open].repeat(len(probes)), probes[:, is_open].flatten(0, 1))
        self.spent.index_add_(0, owner, torch.ones_like(owner))
        self.born.index_add_(0, owner, branches.children)
        self.failed[owner[stuck]] = True
        numbers = self.log.record(subdomains, hints, branches)
        if children := subdomains.children(branches._replace(children=branches.children * ~stuck), numbers):
            self.stack.append(children)
