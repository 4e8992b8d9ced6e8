"""Branch and bound, batched over properties and over their subdomains.

Theorem. A subdomain's linear form is at most 0 at every counterexample in the subdomain (dual.py). So its
children may assume that inequality, called the cut, and every interval that was derived for it. The two
halves of a split cover their parent. If every leaf is empty or has a positive bound, the property has no
counterexample. The assumptions are those of propagation.py.

Near the true threshold the cut leaves a small part of the region, on which most neurons are stable. So it is
often faster to bound a subdomain again than to split it.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch
from torch import Tensor

from reinproof.bounds.branch_selection import choose_splits
from reinproof.bounds.dual import Dual, DualBound, DualVariables, NeuronIntervals
from reinproof.bounds.network import Network
from reinproof.bounds.proof_log import Branches, ProofLog
from reinproof.bounds.propagation import Bounds, Method
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import Refutation, Tightening
from reinproof.bounds.region import LinearForm, Region
from reinproof_spec.limits import MAX_EVIDENCE_BYTES

ROOT_ITERATIONS = 24
ITERATIONS = 10
NEURONS_AT_ONCE = 2**17
# A cut costs a sort of the inputs for each unstable neuron, and trims little from a box of many dimensions.
MAX_INPUTS_FOR_CUTS = 256
# A subdomain is bounded again, unsplit, if its cut leaves at most this fraction of its linear form's range
DEEP_CUT = 0.25
# and its bound's distance from 0 is at most this fraction of its parent's.
GOOD_PROGRESS = 0.6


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


@dataclass(frozen=True)
class Subdomains:
    """A batch of open subdomains, with the bounds and dual variables inherited from their parents."""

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
    parent_bound: Tensor

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, index: Tensor | slice) -> "Subdomains":
        return Subdomains(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: "Subdomains") -> "Subdomains":
        return Subdomains(*(torch.cat([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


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
    cuts = method == "crown" and network.input_size <= max_inputs_for_cuts
    with torch.no_grad():
        return _BranchAndBound(network, prop, effort, method, cuts).run()


class _BranchAndBound:
    def __init__(self, network: Network, prop: Property, effort: Effort, method: Method, cuts: bool) -> None:
        self.network, self.prop, self.effort, self.method = network, prop, effort, method
        self.cuts = cuts
        uncut = Tightening.AT_ROOT if method == "crown" else Tightening.NOWHERE
        self.log = ProofLog(network.input_size, Tightening.WITH_CUTS if self.cuts else uncut)
        self.batch_size = max(4, NEURONS_AT_ONCE // (network.input_size + network.neuron_count))
        owners = torch.arange(len(prop), device=prop.rows.device)
        self.owners = owners
        self.spent, self.open = torch.zeros_like(owners), torch.ones_like(owners)
        self.failed = torch.zeros_like(owners, dtype=torch.bool)
        self.candidates: dict[int, Tensor] = {}

    def run(self) -> list[Decision]:
        roots = list(self.owners.split(self.batch_size)) if len(self.owners) else []
        stack: list[Subdomains] = []  # depth first, which keeps few subdomains open
        while (roots or stack) and self.log.size < MAX_EVIDENCE_BYTES and not self.effort.should_stop():
            if not stack:
                stack.append(self._bound_roots(roots.pop(0)))
                continue
            subdomains = stack.pop()
            while stack and len(subdomains) < self.batch_size:
                subdomains += stack.pop()
            subdomains = subdomains[~self.failed[subdomains.owner]]
            if len(subdomains) > self.batch_size:
                stack.append(subdomains[self.batch_size :])
            if len(subdomains):
                stack.append(self._bound_children(subdomains[: self.batch_size]))
        closed = ((self.open == 0) & ~self.failed).tolist()
        return [
            Decision(self.log.refutation(owner) if closed[owner] else None, self.candidates.get(owner), spent)
            for owner, spent in enumerate(self.spent.tolist())
        ]

    def _bound_roots(self, owner: Tensor) -> Subdomains:
        prop = self.prop[owner]
        bounds = Bounds(self.network, prop.region, self.method)
        intervals = NeuronIntervals.of(bounds)
        best_row = (bounds.minimum(prop.rows) - prop.limits).nan_to_num().argmax(1, keepdim=True)
        weights = torch.zeros_like(prop.limits, dtype=torch.float32).scatter_(1, best_row, 1.0)
        alpha = intervals.default_alpha().float()
        zeros = torch.zeros_like(alpha)
        lower, upper, placeholder = prop.region.lower, prop.region.upper, prop.limits[:, 0]
        no_parent = torch.full_like(placeholder, -torch.inf)
        origin = torch.full_like(owner, -1)
        roots = Subdomains(
            owner, origin, lower, upper, zeros, alpha, zeros, weights, lower, placeholder, no_parent
        )
        return self._advance(roots, prop, bounds, intervals, ROOT_ITERATIONS)

    def _bound_children(self, subdomains: Subdomains) -> Subdomains:
        network, size = self.network, self.network.input_size
        prop = self.prop[subdomains.owner]
        cut = LinearForm(subdomains.cut_coefficients, subdomains.cut_constant) if self.cuts else None
        region = Region(subdomains.lower[:, :size], subdomains.upper[:, :size], prop.region.l2, cut)
        assumed: dict[int, tuple[Tensor, Tensor]] = {}
        for index, node in network.activations.items():
            lower, upper = (
                ends[:, size:][:, network.neurons[index]] for ends in (subdomains.lower, subdomains.upper)
            )
            if node.source in assumed:
                lower, upper = lower.maximum(assumed[node.source][0]), upper.minimum(assumed[node.source][1])
            assumed[node.source] = (lower, upper)
        bounds = Bounds(network, region, "crown" if self.cuts else "crown-ibp", assumed)
        return self._advance(
            subdomains, replace(prop, region=region), bounds, NeuronIntervals.of(bounds), ITERATIONS
        )

    def _advance(
        self,
        subdomains: Subdomains,
        prop: Property,
        bounds: Bounds,
        intervals: NeuronIntervals,
        iterations: int,
    ) -> Subdomains:
        """Bound the subdomains, record them, and return their children."""
        network, region, size = self.network, prop.region, self.network.input_size
        dual = Dual(bounds, intervals, prop, subdomains.sides)
        variables, estimate = dual.optimize(
            DualVariables(subdomains.alpha, subdomains.beta, subdomains.weights), iterations
        )
        proved = dual.prove(variables, estimate)
        finite = bounds.finite()
        empty = (intervals.lower > intervals.upper).any(1) & finite
        closed = torch.where(empty, subdomains.origin >= 0, proved.bound > 0)

        box = region.box_within(proved.form) if self.cuts else (region.lower, region.upper)
        probes = torch.cat([estimate.inputs[~closed].double(), ((box[0] + box[1]) / 2)[~closed]])
        self._look_for_counterexamples(subdomains.owner[~closed].repeat(2), probes)
        lower, upper = torch.cat([box[0], intervals.lower], 1), torch.cat([box[1], intervals.upper], 1)
        neuron, point = choose_splits(
            network, intervals, estimate.coefficients, lower, upper, region.l2 is None
        )
        children = torch.where(
            closed, 0, torch.where(self._worth_repeating(subdomains, region, proved), 1, 2)
        )
        # At a single input only rounding keeps a neuron's interval open, and no split narrows that.
        is_point = (region.upper.float() <= region.lower.float()).all(1)
        stuck = ~closed & (empty | is_point | ~proved.bound.isfinite() | ((children == 2) & (neuron < 0)))
        self.spent.index_add_(0, subdomains.owner, torch.ones_like(children))
        self.open.index_add_(0, subdomains.owner, children - 1)
        self.failed[subdomains.owner[stuck]] = True
        self.failed |= self.spent + self.open > self.effort.subdomains

        numbers = self.log.count + torch.arange(len(subdomains), device=children.device)
        self.log.record(
            subdomains.owner, subdomains.origin, subdomains.sides, proved, Branches(children, neuron, point)
        )
        inherited = Subdomains(
            subdomains.owner,
            2 * numbers,
            lower,
            upper,
            subdomains.sides,
            *variables,
            *proved.form,
            proved.bound,
        )
        split = (children == 2) & ~stuck
        return inherited[children == 1] + _halves(
            inherited[split], neuron[split], point[split].double(), size
        )

    def _worth_repeating(self, subdomains: Subdomains, region: Region, proved: DualBound) -> Tensor:
        """Say which subdomains should be bounded again under their new cut, without a split."""
        if not self.cuts:
            return torch.zeros_like(proved.bound, dtype=torch.bool)
        normal = proved.form.coefficients.unsqueeze(1)
        span = -replace(region, cut=None).minimum(torch.cat([normal, -normal], 1)).sum(1)
        return (-proved.bound < DEEP_CUT * span) & (proved.bound > GOOD_PROGRESS * subdomains.parent_bound)

    def _look_for_counterexamples(self, owner: Tensor, inputs: Tensor) -> None:
        """Run the network on the probes. As subdomains shrink, these converge to any counterexample."""
        if not len(owner):
            return
        prop = self.prop[owner]
        points = prop.region.project(inputs)
        for position in (prop.row_slacks(self.network(points)).amax(1) <= 0).nonzero().flatten().tolist():
            self.candidates.setdefault(int(owner[position]), points[position])
            self.failed[owner[position]] = True


def _halves(subdomains: Subdomains, neuron: Tensor, point: Tensor, input_size: int) -> Subdomains:
    """Return the lower halves of the subdomains, then the upper halves."""
    halves = subdomains + subdomains
    below = torch.arange(len(subdomains), device=neuron.device)
    above = below + len(subdomains)
    halves.origin[above] += 1
    halves.upper[below, neuron] = point
    halves.lower[above, neuron] = point
    inner = neuron >= input_size
    for half, side in ((below, -1), (above, 1)):
        halves.sides[half[inner], neuron[inner] - input_size] = side
        halves.beta[half[inner], neuron[inner] - input_size] = 0
    return halves
