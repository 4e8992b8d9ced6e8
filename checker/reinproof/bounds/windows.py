"""Back-substitution from single neurons of a convolution stack, within their receptive fields.

Such a neuron depends on a small window of each earlier node, and the maps between those windows are the same
for every position. So each neuron becomes one member of a batch for a tiny network, whose vectors are
gathered from the real ones. Outside the image they are gathered as 0, which is what padding means.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from reinproof.bounds import maps
from reinproof.bounds.curves import Lines
from reinproof.bounds.network import Activation, Affine, Network
from reinproof.bounds.region import Ball, Region
from reinproof.bounds.substitution import Bend, Steps, Sum


@dataclass(frozen=True)
class Windows:
    """The receptive fields of one convolution's neurons."""

    source: int
    kernels: Tensor  # [channels, window]
    places: dict[int, Tensor]  # by node: [positions, window]; the node's size marks a place outside the image
    convolutions: dict[int, maps.Convolution]  # by node: its map between windows

    @property
    def widest(self) -> int:
        return max(places.shape[1] for places in self.places.values())

    def around(
        self, steps: Steps, region: Region, members: Tensor, neurons: Tensor
    ) -> tuple[Steps, Region, Tensor]:
        """Return the steps, the region and the kernel of each pair of a member of the batch and a neuron."""
        positions = len(self.places[0])
        places = {index: places[neurons % positions] for index, places in self.places.items()}

        def gather(vectors: Tensor, index: int) -> Tensor:
            padded = functional.pad(vectors.expand(len(region), -1), (0, 1))
            return padded.take(places[index] + padded.shape[1] * members.unsqueeze(1))

        local: dict[int, Sum | Bend] = {}
        for index in places.keys() - {0}:
            step = steps[index]
            if isinstance(step, Bend):
                local[index] = Bend(step.source, Lines(*(gather(side, index) for side in step.lines)))
                continue
            ((source, linear_map),) = step.terms
            if isinstance(linear_map, maps.Diagonal):
                term: maps.Map = maps.Diagonal(gather(linear_map.scale, index).unsqueeze(1))
            else:
                term = self.convolutions[index]
            local[index] = Sum(((source, term),), gather(step.bias, index), gather(step.noise, index))
        ball = region.l2 and Ball(
            gather(region.l2.center, 0),
            region.l2.radius[members],
            1,
            gather(region.l2.movable, 0).unsqueeze(1),
        )
        return (
            local,
            Region(gather(region.lower, 0), gather(region.upper, 0), ball),
            self.kernels[neurons // positions],
        )


def windows_of(network: Network, index: int) -> Windows | None:
    """Return None unless the node is a convolution atop a chain of convolutions, scalings and activations."""
    places: dict[int, Tensor] = {}
    convolutions: dict[int, maps.Convolution] = {}
    top, sources, follows_convolution = index, [], False
    axes: list[Tensor] = []  # for rows, then columns: [positions, window] coordinates in the current node
    shape: tuple[int, ...] = ()
    while index > 0:
        node = network.nodes[index]
        if isinstance(node, Activation):
            source, follows_convolution = node.source, False
        elif isinstance(node, Affine) and len(node.terms) == 1:
            ((source, linear_map),) = node.terms
            if isinstance(linear_map, maps.Diagonal) and axes:
                follows_convolution = False
            elif (
                isinstance(linear_map, maps.Convolution)
                and shape in ((), linear_map.output_shape)
                and not follows_convolution  # nothing between the two would put the padding to 0
            ):
                axes = axes or [torch.arange(side).unsqueeze(1) for side in linear_map.output_shape[1:]]
                convolutions[index], axes = _between_windows(linear_map, axes)
                shape, follows_convolution = linear_map.input_shape, True
            else:
                return None
        else:
            return None
        places[source] = _flat_places(shape, *axes).to(convolutions[top].weight.device)
        sources.append(source)
        index = source
    first = convolutions[top]
    return Windows(
        sources[0],
        first.rows(torch.arange(first.output_shape[0], device=first.weight.device)),
        places,
        convolutions,
    )


def _between_windows(whole: maps.Convolution, axes: list[Tensor]) -> tuple[maps.Convolution, list[Tensor]]:
    earlier = []
    geometry = zip(axes, whole.weight.shape[2:], whole.strides, whole.dilations, whole.pads[:2], strict=True)
    for coordinates, kernel, stride, dilation, pad in geometry:
        length = (coordinates.shape[1] - 1) * stride + (kernel - 1) * dilation + 1
        earlier.append(coordinates[:, :1] * stride - pad + torch.arange(length))
    local = replace(
        whole,
        input_shape=(whole.input_shape[0], *(coordinates.shape[1] for coordinates in earlier)),
        output_shape=(whole.output_shape[0], *(coordinates.shape[1] for coordinates in axes)),
        pads=(0, 0, 0, 0),
    )
    return local, earlier


def _flat_places(shape: tuple[int, ...], rows: Tensor, columns: Tensor) -> Tensor:
    channels, height, width = shape
    row, column = rows[:, None, None, :, None], columns[None, :, None, None, :]
    flat = (torch.arange(channels)[:, None, None] * height + row) * width + column
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return torch.where(inside, flat, channels * height * width).flatten(2).flatten(0, 1)
