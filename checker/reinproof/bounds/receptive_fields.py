"""CROWN's backward pass from single neurons of a convolution stack, within their receptive fields.

Such a neuron depends on a small window of each earlier node, and the maps between those windows are the same
at every position. So each neuron becomes one batch member of a small network, whose vectors are gathered from
the full ones. Positions outside the image are gathered as 0, as zero padding requires.

Every coefficient outside the windows is 0, so the bound is that of backward_crown.py, under its assumptions.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from reinproof.bounds import maps
from reinproof.bounds.activation_relaxation import Lines
from reinproof.bounds.backward_crown import ActivationStep, AffineStep, Steps
from reinproof.bounds.network import Activation, Affine, Network
from reinproof.bounds.region import Ball, Region


@dataclass(frozen=True)
class ReceptiveFields:
    """The receptive fields of one convolution's neurons."""

    source: int
    kernels: Tensor  # [channels, window]
    indices: dict[int, Tensor]  # by node: [positions, window]; the node's size marks padding
    local: dict[int, maps.Convolution | Tensor]  # by node: its map between windows, or its scales

    @property
    def widest(self) -> int:
        return max(indices.shape[1] for indices in self.indices.values())

    def around(
        self, steps: Steps, region: Region, members: Tensor, neurons: Tensor
    ) -> tuple[Steps, Region, Tensor]:
        """Return the steps, the region and the kernel of each pair of a member of the batch and a neuron."""
        positions = len(self.indices[0])
        indices = {index: indices[neurons % positions] for index, indices in self.indices.items()}

        def gather(vectors: Tensor, index: int) -> Tensor:
            padded = functional.pad(vectors.expand(len(region), -1), (0, 1))
            return padded.take(indices[index] + padded.shape[1] * members.unsqueeze(1))

        inside: dict[int, AffineStep | ActivationStep] = {}
        for index in indices.keys() - {0}:
            step = steps[index]
            if isinstance(step, ActivationStep):
                inside[index] = ActivationStep(
                    step.source, Lines(*(gather(side, index) for side in step.lines))
                )
                continue
            known = self.local[index]
            term = maps.Diagonal(gather(known, index).unsqueeze(1)) if isinstance(known, Tensor) else known
            terms = ((step.terms[0][0], term),)
            inside[index] = AffineStep(terms, gather(step.bias, index), gather(step.rounding_error, index))
        ball = region.l2 and Ball(
            gather(region.l2.center, 0),
            region.l2.radius[members],
            1,
            gather(region.l2.scales, 0).unsqueeze(1),
        )
        return (
            inside,
            Region(gather(region.lower, 0), gather(region.upper, 0), ball),
            self.kernels[neurons // positions],
        )


def receptive_fields_of(network: Network, top: int) -> ReceptiveFields | None:
    """Return None unless only a chain of convolutions, selections and activations leads to the node."""
    indices: dict[int, Tensor] = {}
    local: dict[int, maps.Convolution | Tensor] = {}
    axes: list[Tensor] = []  # for rows, then columns: [positions, window] coordinates in the current node
    shape: tuple[int, ...] | None = ()  # None once a selection has rearranged the image
    index, padded = top, False
    while index > 0:
        node = network.nodes[index]
        if isinstance(node, Activation):
            indices[node.source], index, padded = indices[index], node.source, False
            continue
        if not isinstance(node, Affine) or len(node.terms) > 1:
            return None
        ((source, linear_map),) = node.terms
        if isinstance(linear_map, maps.Convolution):
            # Padding is zeroed by the slope or scale of the node below, and a convolution has neither.
            if padded or shape not in ((), linear_map.output_shape):
                return None
            axes = axes or [torch.arange(side).unsqueeze(1) for side in linear_map.output_shape[1:]]
            local[index], axes = _between_fields(linear_map, axes)
            shape, padded = linear_map.input_shape, any(linear_map.pads)
            indices[source] = _flat_indices(shape, *axes).to(linear_map.weight.device)
        elif axes and isinstance(linear_map, maps.Diagonal):
            local[index], indices[source], padded = linear_map.scale, indices[index], False
        elif axes and isinstance(linear_map, maps.Sparse) and linear_map.only_selects():
            columns = functional.pad(linear_map.column_indices, (0, 1), value=linear_map.shape[1])
            local[index], indices[source], shape = linear_map.entries, columns[indices[index]], None
        else:
            return None
        index = source
    first = local.pop(top)
    if isinstance(first, Tensor):
        return None
    channels = torch.arange(first.output_shape[0], device=first.weight.device)
    return ReceptiveFields(max(indices), first.rows(channels), indices, local)


def _between_fields(whole: maps.Convolution, axes: list[Tensor]) -> tuple[maps.Convolution, list[Tensor]]:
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


def _flat_indices(shape: tuple[int, ...], rows: Tensor, columns: Tensor) -> Tensor:
    channels, height, width = shape
    row, column = rows[:, None, None, :, None], columns[None, :, None, None, :]
    flat = (torch.arange(channels)[:, None, None] * height + row) * width + column
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return torch.where(inside, flat, channels * height * width).flatten(2).flatten(0, 1)
