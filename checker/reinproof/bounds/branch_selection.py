"""Choose where to split a subdomain: at the input or neuron whose relaxation lowers the bound most.

This is a heuristic. Any split is sound.
"""

from dataclasses import replace

import torch
from torch import Tensor

from reinproof.bounds.backward_crown import accumulate
from reinproof.bounds.dual import NeuronIntervals
from reinproof.bounds.network import Activation, Affine, Network
from reinproof.bounds.propagation import Estimates
from reinproof.bounds.property import Property
from reinproof.bounds.region import Region
from reinproof.bounds.subdomains import Branches, Subdomains

# Halving an input recovers about this fraction of the loss that it causes. Splitting a ReLU recovers all.
INPUT_SPLIT_GAIN = 0.5
# It also narrows the intervals of every layer, which compounds in a deep network with few free inputs.
DEEP_INPUT_SPLIT_GAIN = 1000.0
SHALLOW = 2  # layers of activations
FEW_INPUTS = 8
# There, the halves of the inputs that score best are bounded on trial, which makes a tree a quarter smaller.
TRIED_INPUTS = 3
LEAST_TRIED_SCORE = 0.1  # as a fraction of the best


def favours_inputs(network: Network, region: Region) -> Tensor:
    """Say which regions are best split at their inputs, if each subdomain back-substitutes."""
    is_narrow = (region.upper > region.lower).sum(1) <= FEW_INPUTS
    return is_narrow & (network.depth > SHALLOW and region.l2 is None)


def score_splits(
    network: Network,
    intervals: NeuronIntervals,
    coefficients: Tensor,
    subdomains: Subdomains,
    input_gain: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return a score and a split point for each input, and then each neuron. No gain means no inputs."""
    size, lower, upper = network.input_size, subdomains.lower, subdomains.upper
    points, losses = (lower + upper) / 2, torch.zeros_like(coefficients)
    gains = torch.ones_like(coefficients[0])
    for index, node in network.activations.items():
        neurons = network.neurons[index]
        ends = intervals.lower[:, neurons], intervals.upper[:, neurons]
        points[:, size:][:, neurons] = node.relaxation.split_point(*ends)
        losses[:, neurons] = node.relaxation.loss(coefficients[:, neurons], intervals.lines.of(neurons))
        gains[neurons] = node.relaxation.split_gain
    widths = (upper - lower).float()
    input_scores = (
        torch.zeros_like(widths[:, :size])
        if input_gain is None
        else input_gain.unsqueeze(1) * _input_losses(network.as_float32, intervals, losses, widths)
    )
    return torch.cat([input_scores, losses * gains], dim=1).nan_to_num(0, 0, 0), points


def try_halves(network: Network, subdomains: Subdomains, coefficients: Tensor, scores: Tensor) -> Tensor:
    """Rescore the best inputs by how little their halves would lose. The others, and all neurons, get 0.

    The halves' bounds would mislead: they favour the steepest input, which may tighten nothing.
    """
    size = network.input_size
    first_scores, inputs = scores[:, :size].topk(min(TRIED_INPUTS, size), dim=1)
    parents = torch.arange(len(subdomains), device=scores.device).repeat_interleave(inputs.shape[1])
    middle = ((subdomains.lower + subdomains.upper)[:, :size] / 2).gather(1, inputs).flatten()
    rough = replace(subdomains, lower=subdomains.lower.float(), upper=subdomains.upper.float())
    halves = rough[parents].children(Branches(torch.full_like(parents, 2), inputs.flatten(), middle), parents)
    region = Region(halves.lower[:, :size], halves.upper[:, :size])
    bounds = Estimates(network.as_float32, region, "crown", halves.intervals(network))
    coefficients = coefficients[parents.repeat(2)]
    losses = torch.stack(
        [
            node.relaxation.loss(coefficients[:, network.neurons[index]], bounds.lines(index)).sum(1)
            for index, node in network.activations.items()
        ]
    )
    totals = losses.view(-1, *inputs.shape).sum(0).nan_to_num(torch.inf)
    totals = totals.where(first_scores > LEAST_TRIED_SCORE * first_scores[:, :1], torch.inf)
    ranks = totals.argsort(dim=1, stable=True).argsort(dim=1)
    return torch.zeros_like(scores).scatter_(1, inputs, TRIED_INPUTS - ranks.to(scores))


def relative_widths(prop: Property, subdomains: Subdomains) -> Tensor:
    """Return each input's width, as a fraction of that in its property's whole region."""
    whole = (prop.region.upper - prop.region.lower)[subdomains.owner]
    return ((subdomains.upper - subdomains.lower)[:, : whole.shape[1]] / whole).nan_to_num()


def best_split(scores: Tensor, lower: Tensor, upper: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best of the neurons whose point lies inside their interval in float32, or else -1."""
    points = points.float()
    scores = torch.where((lower < points) & (points < upper), scores, -1.0)
    score, neuron = scores.max(1)
    return torch.where(score >= 0, neuron, -1), points.gather(1, neuron.unsqueeze(1)).squeeze(1)


def _input_losses(network: Network, intervals: NeuronIntervals, losses: Tensor, widths: Tensor) -> Tensor:
    """Divide the total loss among the inputs, by how much each widens the neurons that incur it."""
    size = network.input_size
    density = losses / (widths[:, size:] + 1e-30)
    slopes = intervals.lines.upper_slope.abs().float()
    pending = {len(network.nodes) - 1: losses.new_zeros(len(losses), network.output_size)}
    while (index := max(pending)) > 0:
        node, sensitivity = network.nodes[index], pending.pop(index)
        if isinstance(node, Affine):
            for source, linear_map in node.absolute_terms:
                accumulate(pending, source, linear_map.pull_back(sensitivity))
        elif isinstance(node, Activation):
            neurons = network.neurons[index]
            accumulate(pending, node.source, sensitivity * slopes[:, neurons] + density[:, neurons])
    input_losses = pending[0] * widths[:, :size]
    return input_losses * (losses.sum(1, keepdim=True) / (input_losses.sum(1, keepdim=True) + 1e-30))
