"""Bounds on every node of a network over a region: intervals (IBP) and back-substitution (CROWN).

Theorem. Let a runtime compute each node to within the error that `reinproof_spec.graph.nodes` allows. Then for
every input in the region that meets the assumed intervals, each node's value lies within the bounds kept here, and
`Bounds.minimum` is at most the given combination of the outputs. Each node's error enters back-substitution as
one more bounded input, so it costs only what that node's coefficient makes of it.

It assumes float64 tensors. Where a value might overflow float32, or anything is NaN, the result is -inf.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor

from reinproof.bounds.curves import Lines
from reinproof.bounds.maps import unit_rows
from reinproof.bounds.network import OWN_ROUNDING, Activation, Affine, Network
from reinproof.bounds.region import Ball, LinearForm, Region, dot

Method = Literal["ibp", "crown-ibp", "crown"]
Assumed = Mapping[int, tuple[Tensor, Tensor]]
"""For some nodes, the [batch, size] intervals that one case of a proof assumes."""

LARGEST_MAGNITUDE = 1e37
# Coefficient blocks of about this many numbers stay in the processor's cache.
BLOCK = 2**17


class Bounds:
    """Each node's interval, rounding allowance and bounding lines, for a batch of regions."""

    def __init__(
        self, network: Network, region: Region, method: Method, assumed: Assumed | None = None
    ) -> None:
        self.network = network
        self.region = region
        self.lower = [region.lower]
        self.upper = [region.upper]
        self.magnitude = [torch.maximum(-region.lower, region.upper)]
        self.noise = [torch.zeros_like(region.lower)]
        self._middle = [(region.upper + region.lower) / 2]
        self._reach = [(region.upper - region.lower) / 2]
        self._lines: dict[int, Lines] = {}
        if region.l2 is not None:
            self._at_center = [region.l2.center]
            self._drift = [self.noise[0]]
        for index, node in enumerate(network.nodes):
            if isinstance(node, Affine):
                self._add_affine(index, node, method, (assumed or {}).get(index))
            elif isinstance(node, Activation):
                self._add_activation(node)

    def finite(self) -> Tensor:
        """Say which regions keep every value clear of overflow and NaN."""
        largest = torch.stack([magnitude.amax(-1) for magnitude in self.magnitude]).amax(0)
        return largest <= LARGEST_MAGNITUDE

    def lines(self, index: int) -> Lines:
        """Return an activation's default lines, moved apart by its rounding allowance."""
        if index not in self._lines:
            node = self.network.activations[index]
            lines = node.curve.lines(self.lower[node.source], self.upper[node.source])
            self._lines[index] = lines.widened(self.noise[index])
        return self._lines[index]

    def substitute(
        self,
        coefficients: dict[int, Tensor],
        lines: Mapping[int, Lines] | None = None,
        part: slice = slice(None),
    ) -> LinearForm:
        """Return a linear form of the input that lies below the sum over nodes of `coefficients @ values`.

        The coefficients are [batch, rows, size] for that `part` of the batch, and are used up.
        """
        total = torch.zeros_like(next(iter(coefficients.values()))[..., 0])
        while (index := max(coefficients)) > 0:
            node, weights = self.network.nodes[index], coefficients.pop(index)
            if isinstance(node, Affine):
                total = total + weights @ node.bias - dot(weights.abs(), self.noise[index][part])
                for source, linear_map in node.terms:
                    accumulate(coefficients, source, linear_map.pull_back(weights))
            elif isinstance(node, Activation):
                chosen = self.lines(index) if lines is None else lines[index]
                lower_slope, lower_offset, upper_slope, upper_offset = (side[part] for side in chosen)
                positive = weights.relu()
                total = total + dot(weights, upper_offset) + dot(positive, lower_offset - upper_offset)
                pulled = weights * upper_slope.unsqueeze(1)
                pulled.addcmul_(positive, (lower_slope - upper_slope).unsqueeze(1))
                accumulate(coefficients, node.source, pulled)
        return LinearForm(coefficients[0], total)

    def minimum(self, rows: Tensor) -> Tensor:
        """Bound [batch, rows, outputs] combinations of the outputs from below, by back-substitution."""
        form = self.substitute({len(self.network.nodes) - 1: rows})
        return self.region.minimum(form.coefficients) + form.constant

    def interval_minimum(self, rows: Tensor) -> Tensor:
        """Bound the same combinations by the intervals before the last layer, into which they are folded."""
        last = self.network.nodes[-1]
        if not isinstance(last, Affine):
            return Region(self.lower[-1], self.upper[-1]).minimum(rows)
        total = rows @ last.bias - dot(rows.abs(), self.noise[-1])
        for source, linear_map in last.terms:
            box = Region(self.lower[source], self.upper[source]) if source else self.region
            total = total + box.minimum(linear_map.pull_back(rows))
        return total

    def confirmed(self, minimum: Tensor, rows: Tensor) -> Tensor:
        """Keep back a margin, so that the verifier's own last bits cannot undo a proof, and drop NaN."""
        minimum = minimum - OWN_ROUNDING * dot(rows.abs(), self.magnitude[-1])
        return torch.where(self.finite().unsqueeze(-1) & minimum.isfinite(), minimum, -torch.inf)

    def _add_activation(self, node: Activation) -> None:
        lower, upper = node.curve.image(self.lower[node.source], self.upper[node.source])
        magnitude = torch.maximum(-lower, upper)
        noise = node.relative_error * magnitude + node.absolute_error
        self.noise.append(noise)
        self.magnitude.append(magnitude + noise)
        self._keep(lower - noise, upper + noise)

    def _add_affine(
        self, index: int, node: Affine, method: Method, assumed: tuple[Tensor, Tensor] | None
    ) -> None:
        middle = node.linear(self._middle) + node.bias
        if node.relative_error:
            magnitude = node.absolute(self.magnitude) + node.bias_magnitude
            noise = node.relative_error * magnitude + node.absolute_error
        else:  # training has no allowance to compute
            magnitude = noise = torch.zeros_like(middle)
        self.noise.append(noise)
        self.magnitude.append(magnitude + noise)
        reach = node.absolute(self._reach) + noise
        lower, upper = middle - reach, middle + reach
        if self.region.l2 is not None:
            lower, upper = self._within_ball(index, node, self.region.l2, lower, upper)
        if assumed is not None:
            lower, upper = lower.maximum(assumed[0]), upper.minimum(assumed[1])
        already_exact = index in self.network.linear_nodes and self.region.cut is None
        if method == "crown" and index in self.network.curves_fed and not already_exact:
            lower, upper = self._tighten(index, node, lower, upper)
        self._keep(lower, upper)

    def _keep(self, lower: Tensor, upper: Tensor) -> None:
        self.lower.append(lower)
        self.upper.append(upper)
        self._middle.append((upper + lower) / 2)
        self._reach.append((upper - lower) / 2)

    def _within_ball(
        self, index: int, node: Affine, ball: Ball, lower: Tensor, upper: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Apply Cauchy-Schwarz to a node that is linear in the input. Its box alone is sqrt(n) times too wide."""
        padding = [lower] * (index - len(self._at_center))  # never read: a linear node has linear sources
        self._at_center += padding
        self._drift += padding
        if index not in self.network.linear_nodes:
            return lower, upper
        self._at_center.append(node.linear(self._at_center) + node.bias)
        self._drift.append(node.absolute(self._drift) + self.noise[index])
        if index not in self.network.curves_fed:
            return lower, upper
        reach = ball.radius.unsqueeze(-1) * _row_norms(self.network, index, ball) + self._drift[index]
        return lower.maximum(self._at_center[index] - reach), upper.minimum(self._at_center[index] + reach)

    def _tighten(self, index: int, node: Affine, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Back-substitute from the neurons on whose interval an activation bends. The others gain nothing."""
        bends = torch.stack([curve.bends(lower, upper) for curve in self.network.curves_fed[index]]).any(0)
        counts = bends.sum(-1).tolist()
        order = bends.to(torch.uint8).argsort(dim=-1, descending=True, stable=True)
        block = BLOCK if lower.is_cpu else 2**9 * BLOCK
        neurons_at_once = max(16, block // (2 * self.network.widest))
        regions_at_once = max(1, neurons_at_once // max(*counts, 1))
        least, greatest = torch.full_like(lower, -torch.inf), torch.full_like(upper, torch.inf)
        for start in range(0, len(counts), regions_at_once):
            part = slice(start, start + regions_at_once)
            count = max(counts[part])
            for first in range(0, count, neurons_at_once):
                neurons = order[part, first : min(first + neurons_at_once, count)]
                coefficients: dict[int, Tensor] = {}
                for source, linear_map in node.terms:
                    rows = linear_map.rows(neurons)
                    accumulate(coefficients, source, torch.cat([rows, -rows], dim=1))
                form = self.substitute(coefficients, part=part)
                below, above = (self.region[part].minimum(form.coefficients) + form.constant).chunk(2, dim=1)
                least[part].scatter_(1, neurons, below)
                greatest[part].scatter_(1, neurons, -above)
        noise = self.noise[index]
        return (
            torch.where(bends, lower.maximum(least + node.bias - noise), lower),
            torch.where(bends, upper.minimum(greatest + node.bias + noise), upper),
        )


def accumulate(coefficients: dict[int, Tensor], index: int, addition: Tensor) -> None:
    coefficients[index] = coefficients[index] + addition if index in coefficients else addition


def _row_norms(network: Network, index: int, ball: Ball) -> Tensor:
    """Return how far each neuron of a linear node moves per unit of l2 radius. The network remembers it."""
    key = (index, ball.frames, ball.movable.cpu().numpy().tobytes())
    if key not in network.ball_reach:
        size, norms = network.nodes[index].size, []
        for neurons in torch.arange(size, device=ball.center.device).split(max(16, BLOCK // network.widest)):
            coefficients = {index: unit_rows(neurons, size, ball.center)}
            while (last := max(coefficients)) > 0:
                node, weights = network.nodes[last], coefficients.pop(last)
                for source, linear_map in node.terms if isinstance(node, Affine) else ():
                    accumulate(coefficients, source, linear_map.pull_back(weights))
            norms.append(ball.frame_norms(coefficients[0]).sum(-1))
        network.ball_reach[key] = torch.cat(norms)
    return network.ball_reach[key]


def interval_bounds(network: Network, region: Region) -> tuple[Tensor, Tensor]:
    """Return the outputs' IBP bounds, which are infinite where a value might overflow."""
    bounds = Bounds(network, region, "ibp")
    finite = bounds.finite().unsqueeze(-1)
    return torch.where(finite, bounds.lower[-1], -torch.inf), torch.where(finite, bounds.upper[-1], torch.inf)


def lower_bounds(network: Network, region: Region, rows: Tensor, method: Method = "crown") -> Tensor:
    """Bound [batch, rows, outputs] combinations of the outputs from below. -inf means that nothing is known.

    Each method gives the better of its own bound and the interval bound on the same intermediate bounds.
    """
    bounds = Bounds(network, region, method)
    minimum = bounds.interval_minimum(rows)
    if method != "ibp":
        minimum = minimum.maximum(bounds.minimum(rows))
    return bounds.confirmed(minimum, rows)
