"""Choose where to split a subdomain: at the input or neuron whose relaxation lowers the bound most.

This is a heuristic. Any split is sound.
"""

import torch
from torch import Tensor

from reinproof.bounds.backward_crown import accumulate
from reinproof.bounds.dual import NeuronIntervals
from reinproof.bounds.network import Activation, Affine, Network
from reinproof.bounds.property import Property
from reinproof.bounds.subdomains import Subdomains

# Halving an input recovers about this fraction of the loss that it causes. Splitting a ReLU recovers all.
INPUT_SPLIT_GAIN = 0.5
# It also narrows the intervals of every layer, which compounds in a deep network with few free inputs.
DEEP_INPUT_SPLIT_GAIN = 1000.0
SHALLOW = 2  # layers of activations
FEW_INPUTS = 8


def choose_splits(
    network: Network,
    intervals: NeuronIntervals,
    coefficients: Tensor,
    lower: Tensor,
    upper: Tensor,
    inputs: bool,
    tightens: bool,
) -> tuple[Tensor, Tensor]:
    """Return each subdomain's neuron and float32 split point. The neuron is -1 where no split would help.

    `lower` and `upper` bound the inputs, then the neurons. Inputs are split only if `inputs` is set.
    `tightens` says whether the children will back-substitute for their own intervals.
    """
    size = network.input_size
    points, losses = (lower + upper) / 2, torch.zeros_like(coefficients)
    gains = torch.ones_like(coefficients[0])
    for index, node in network.activations.items():
        neurons = network.neurons[index]
        ends = intervals.lower[:, neurons], intervals.upper[:, neurons]
        points[:, size:][:, neurons] = node.relaxation.split_point(*ends)
        losses[:, neurons] = node.relaxation.loss(coefficients[:, neurons], intervals.lines.of(neurons))
        gains[neurons] = node.relaxation.split_gain
    widths = (upper - lower).float()
    input_losses = (
        _input_losses(network.as_float32, intervals, losses, widths)
        if inputs
        else torch.zeros_like(widths[:, :size])
    )
    gain: Tensor | float = INPUT_SPLIT_GAIN
    if tightens and network.depth > SHALLOW:
        is_narrow = (widths[:, :size] > 0).sum(1, keepdim=True) <= FEW_INPUTS
        gain = torch.where(is_narrow, DEEP_INPUT_SPLIT_GAIN, INPUT_SPLIT_GAIN)
    scores = torch.cat([gain * input_losses, losses * gains], dim=1).nan_to_num(0, 0, 0)
    return best_split(scores, lower, upper, points)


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
