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
    local: dict[int, maps.Convolution | Tensor]  # by node: its map between windows, or its scales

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

        inside: dict[int, Sum | Bend] = {}
        for index in places.keys() - {0}:
            step = steps[index]
            if isinstance(step, Bend):
                inside[index] = Bend(step.source, Lines(*(gather(side, index) for side in step.lines)))
                continue
            known = self.local[index]
            term = maps.Diagonal(gather(known, index).unsqueeze(1)) if isinstance(known, Tensor) else known
            terms = ((step.terms[0][0], term),)
            inside[index] = Sum(terms, gather(step.bias, index), gather(step.noise, index))
        ball = region.l2 and Ball(
            gather(region.l2.center, 0),
            region.l2.radius[members],
            1,
            gather(region.l2.perturbable, 0).unsqueeze(1),
        )
        return (
            inside,
            Region(gather(region.lower, 0), gather(region.upper, 0), ball),
            self.kernels[neurons // positions],
        )


def windows_of(network: Network, top: int) -> Windows | None:
    """Return None unless the node tops a chain of convolutions, selections and activations."""
    places: dict[int, Tensor] = {}
    local: dict[int, maps.Convolution | Tensor] = {}
    axes: list[Tensor] = []  # for rows, then columns: [positions, window] coordinates in the current node
    shape: tuple[int, ...] | None = ()  # None once a selection has rearranged the image
    index, padded = top, False
    while index > 0:
        node = network.nodes[index]
        if isinstance(node, Activation):
            places[node.source], index, padded = places[index], node.source, False
            continue
        if not isinstance(node, Affine) or len(node.terms) > 1:
            return None
        ((source, linear_map),) = node.terms
        if isinstance(linear_map, maps.Convolution):
            # Padding needs the node below to gather a slope or a scale of 0. A convolution has neither.
            if padded or shape not in ((), linear_map.output_shape):
                return None
            axes = axes or [torch.arange(side).unsqueeze(1) for side in linear_map.output_shape[1:]]
            local[index], axes = _between_windows(linear_map, axes)
            shape, padded = linear_map.input_shape, any(linear_map.pads)
            places[source] = _flat_places(shape, *axes).to(linear_map.weight.device)
        elif axes and isinstance(linear_map, maps.Diagonal):
            local[index], places[source], padded = linear_map.scale, places[index], False
        elif axes and isinstance(linear_map, maps.Sparse) and linear_map.only_selects():
            columns = functional.pad(linear_map.column_indices, (0, 1), value=linear_map.shape[1])
            local[index], places[source], shape = linear_map.entries, columns[places[index]], None
        else:
            return None
        index = source
    first = local.pop(top)
    if isinstance(first, Tensor):
        return None
    channels = torch.arange(first.output_shape[0], device=first.weight.device)
    return Windows(max(places), first.rows(channels), places, local)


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
