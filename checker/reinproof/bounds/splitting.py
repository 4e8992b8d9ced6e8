"""Choose where to split a piece: wherever the relaxation costs the bound most."""

import torch
from torch import Tensor

from reinproof.bounds.dual import Intervals
from reinproof.bounds.network import Activation, Affine, Network
from reinproof.bounds.substitution import accumulate

# Halving an input regains about this much of the loss that it causes, where splitting a ReLU regains all.
INPUT_YIELD = 0.5


def choose_splits(
    network: Network, intervals: Intervals, coefficients: Tensor, lower: Tensor, upper: Tensor, inputs: bool
) -> tuple[Tensor, Tensor]:
    """Return each piece's neuron and float32 split point. The neuron is -1 where no split would help.

    `lower` and `upper` are the ends of every neuron, inputs first. Inputs are split only if `inputs` is set.
    """
    size = network.input_size
    points, losses = (lower + upper) / 2, torch.zeros_like(coefficients)
    yields = torch.ones_like(coefficients[0])
    for index, node in network.activations.items():
        neurons = network.neurons[index]
        ends = intervals.lower[:, neurons], intervals.upper[:, neurons]
        points[:, size:][:, neurons] = node.curve.split_point(*ends)
        losses[:, neurons] = node.curve.loss(coefficients[:, neurons], intervals.lines.of(neurons))
        yields[neurons] = node.curve.split_yield
    points = points.float()
    widths = (upper - lower).float()
    blame = (
        _blame_inputs(network.as_float32, intervals, losses, widths)
        if inputs
        else torch.zeros_like(widths[:, :size])
    )
    scores = torch.cat([INPUT_YIELD * blame, losses * yields], dim=1).nan_to_num(0, 0, 0)
    scores = torch.where((lower < points) & (points < upper), scores, -1.0)
    score, neuron = scores.max(1)
    return torch.where(score >= 0, neuron, -1), points.gather(1, neuron.unsqueeze(1)).squeeze(1)


def _blame_inputs(network: Network, intervals: Intervals, losses: Tensor, widths: Tensor) -> Tensor:
    """Share the whole loss among the inputs, by how much each widens the neurons that incur it."""
    size = network.input_size
    density = losses / (widths[:, size:] + 1e-30)
    slopes = intervals.lines.upper_slope.abs().float()
    pending = {len(network.nodes) - 1: losses.new_zeros(len(losses), network.output_size)}
    while (index := max(pending)) > 0:
        node, pull = network.nodes[index], pending.pop(index)
        if isinstance(node, Affine):
            for source, linear_map in node.absolute_terms:
                accumulate(pending, source, linear_map.pull_back(pull))
        elif isinstance(node, Activation):
            neurons = network.neurons[index]
            accumulate(pending, node.source, pull * slopes[:, neurons] + density[:, neurons])
    blame = pending[0] * widths[:, :size]
    return blame * (losses.sum(1, keepdim=True) / (blame.sum(1, keepdim=True) + 1e-30))
