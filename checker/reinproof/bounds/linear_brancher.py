"""Bound subdomains by linear forms, and split them at an input or a neuron: methods 0 to 2 of the format.

Theorem. A subdomain's linear form is at most 0 at every counterexample in the subdomain (dual.py). So its
children may assume that inequality, called the cut, and every interval that was derived for it. A subdomain
that is empty or has a positive bound holds no counterexample. The assumptions are those of propagation.py.

Near the true threshold the cut leaves a small part of the region, on which most neurons are stable. So it is
often faster to bound a subdomain again than to split it.
"""

from dataclasses import replace

import torch
from torch import Tensor

from reinproof.bounds.branch_selection import (
    DEEP_INPUT_SPLIT_GAIN,
    INPUT_SPLIT_GAIN,
    best_split,
    favours_inputs,
    relative_widths,
    score_splits,
    try_halves,
)
from reinproof.bounds.dual import Dual, DualBound, DualVariables, NeuronIntervals
from reinproof.bounds.network import Network
from reinproof.bounds.propagation import Bounds, Method
from reinproof.bounds.property import Property
from reinproof.bounds.refutation import Tightening
from reinproof.bounds.region import LinearForm, Region
from reinproof.bounds.subdomains import Bounded, Brancher, Branches, Hints, Subdomains

ROOT_ITERATIONS = 24
ITERATIONS = 10
NEURONS_AT_ONCE = 2**17
# A cut costs a sort of the inputs for each unstable neuron, and trims little from a box of many dimensions.
MAX_INPUTS_FOR_CUTS = 256
# A subdomain is bounded again, unsplit, if its cut leaves at most this fraction of its linear form's range
DEEP_CUT = 0.25
# and its bound's distance from 0 is at most this fraction of its parent's.
GOOD_PROGRESS = 0.6


class LinearBrancher(Brancher):
    """`method` is how the roots' intervals are found. With too many inputs, there are no cuts."""

    def __init__(
        self,
        network: Network,
        prop: Property,
        method: Method = "crown",
        max_inputs_for_cuts: int = MAX_INPUTS_FOR_CUTS,
    ) -> None:
        self.network, self.prop, self._method = network, prop, method
        self._cuts = method == "crown" and network.input_size <= max_inputs_for_cuts
        uncut = Tightening.AT_ROOT if method == "crown" else Tightening.NOWHERE
        self.tightening = Tightening.WITH_CUTS if self._cuts else uncut
        self._favours_inputs = favours_inputs(network, prop.region) & self._cuts
        self.batch_size = max(4, NEURONS_AT_ONCE // (network.input_size + network.neuron_count))

    def bound_roots(self, owner: Tensor) -> Bounded:
        return self._bound_afresh(Subdomains.roots(self.prop, owner))

    def bound(self, subdomains: Subdomains) -> Bounded:
        if not (is_fresh := subdomains.parent_bound == -torch.inf).any():
            return self._bound_within_parents(subdomains)
        parts = [self._bound_afresh(subdomains[is_fresh])]
        if not is_fresh.all():
            parts.append(self._bound_within_parents(subdomains[~is_fresh]))
        return Bounded.join(parts)

    def _bound_afresh(self, subdomains: Subdomains) -> Bounded:
        """Bound subdomains that inherit only a box. Those that are unbounded on it are halved."""
        size, prop = self.network.input_size, self.prop[subdomains.owner]
        lower, upper = subdomains.lower[:, :size], subdomains.upper[:, :size]
        prop = replace(prop, region=Region(lower, upper, prop.region.l2))
        bounds = Bounds(self.network, prop.region, self._method)
        intervals = NeuronIntervals.of(bounds)
        best_row = (bounds.minimum(prop.rows) - prop.limits).nan_to_num().argmax(1, keepdim=True)
        weights = torch.zeros_like(prop.limits, dtype=torch.float32).scatter_(1, best_row, 1.0)
        alpha = intervals.default_alpha().float()
        zeros = torch.zeros_like(alpha)
        subdomains = replace(subdomains, sides=zeros, alpha=alpha, beta=zeros, weights=weights)
        bounded = self._advance(subdomains, prop, bounds, intervals, ROOT_ITERATIONS)
        if not self._cuts or prop.region.l2 is not None or (is_finite := bounds.finite()).all():
            return bounded
        middle = (lower + upper) / 2
        neuron, point = best_split(relative_widths(self.prop, subdomains), lower, upper, middle)
        # Halving never ends around an input at which the network itself is unbounded.
        halved = ~is_finite & (neuron >= 0) & Bounds(self.network, Region(middle, middle), "ibp").finite()
        bounded.subdomains.lower[halved, :size] = lower[halved]
        bounded.subdomains.upper[halved, :size] = upper[halved]
        for column, values in zip(bounded.branches, (2 * halved, neuron, point), strict=True):
            column[halved] = values[halved]
        return bounded._replace(stuck=bounded.stuck & ~halved)

    def _bound_within_parents(self, subdomains: Subdomains) -> Bounded:
        network, size = self.network, self.network.input_size
        prop = self.prop[subdomains.owner]
        cut = LinearForm(subdomains.cut_coefficients, subdomains.cut_constant) if self._cuts else None
        region = Region(subdomains.lower[:, :size], subdomains.upper[:, :size], prop.region.l2, cut)
        bounds = Bounds(
            network, region, "crown" if self._cuts else "crown-ibp", subdomains.intervals(network)
        )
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
    ) -> Bounded:
        region = prop.region
        dual = Dual(bounds, intervals, prop, subdomains.sides)
        variables, estimate = dual.optimize(
            DualVariables(subdomains.alpha, subdomains.beta, subdomains.weights), iterations
        )
        proved = dual.prove(variables, estimate)
        empty = (intervals.lower > intervals.upper).any(1) & bounds.finite()
        closed = torch.where(empty, subdomains.parent_bound > -torch.inf, proved.bound > 0)

        box = region.box_within(proved.form) if self._cuts else (region.lower, region.upper)
        lower, upper = torch.cat([box[0], intervals.lower], 1), torch.cat([box[1], intervals.upper], 1)
        owner, origin, sides = subdomains.owner, subdomains.origin, subdomains.sides
        narrowed = Subdomains(owner, origin, lower, upper, sides, *variables, *proved.form, proved.bound)
        children = torch.where(
            closed, 0, torch.where(self._worth_repeating(subdomains, region, proved), 1, 2)
        )
        neuron, point = self._choose_splits(narrowed, intervals, estimate.coefficients, children == 2)
        # At a single input only rounding keeps a neuron's interval open, and no split narrows that.
        is_point = (region.upper.float() <= region.lower.float()).all(1)
        stuck = ~closed & (empty | is_point | ~proved.bound.isfinite() | ((children == 2) & (neuron < 0)))
        return Bounded(
            narrowed,
            Hints(proved.weights, proved.steps, proved.beta, proved.weights[:, :0]),
            Branches(children, neuron, point),
            stuck,
            torch.stack([estimate.inputs.double(), (box[0] + box[1]) / 2]),
        )

    def _choose_splits(
        self, subdomains: Subdomains, intervals: NeuronIntervals, coefficients: Tensor, is_split: Tensor
    ) -> tuple[Tensor, Tensor]:
        network, favoured = self.network, self._favours_inputs[subdomains.owner]
        gain = torch.where(favoured, DEEP_INPUT_SPLIT_GAIN, INPUT_SPLIT_GAIN)
        scores, points = score_splits(
            network, intervals, coefficients, subdomains, gain if self.prop.region.l2 is None else None
        )
        if (tried := favoured & is_split & (scores.argmax(1) < network.input_size)).any():
            scores[tried] = try_halves(network, subdomains[tried], coefficients[tried], scores[tried])
        return best_split(scores, subdomains.lower, subdomains.upper, points)

    def _worth_repeating(self, subdomains: Subdomains, region: Region, proved: DualBound) -> Tensor:
        """Say which subdomains should be bounded again under their new cut, without a split."""
        if not self._cuts:
            return torch.zeros_like(proved.bound, dtype=torch.bool)
        normal = proved.form.coefficients.unsqueeze(1)
        span = -replace(region, cut=None).minimum(torch.cat([normal, -normal], 1)).sum(1)
        return (-proved.bound < DEEP_CUT * span) & (proved.bound > GOOD_PROGRESS * subdomains.parent_bound)
