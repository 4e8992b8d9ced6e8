"""Bounds on single neurons, in blocks that fit the processor's cache."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from reinproof.bounds.maps import unit_rows
from reinproof.bounds.network import Affine, Network
from reinproof.bounds.region import Ball, Region
from reinproof.bounds.substitution import Steps, accumulate, least_value, part_of
from reinproof.bounds.windows import Windows, windows_of

BLOCK = 2**17  # coefficients

# What depends only on the network is worked out once.
_WINDOWS: WeakKeyDictionary[Network, dict[int, Windows | None]] = WeakKeyDictionary()
_ROW_NORMS: WeakKeyDictionary[Network, dict[tuple[int, int, bytes], Tensor]] = WeakKeyDictionary()


def extremes(
    network: Network, index: int, node: Affine, steps: Steps, region: Region, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    """Bound the sum of the node's terms at the wanted neurons. The results mean nothing elsewhere."""
    known = _WINDOWS.setdefault(network, {})
    if index not in known:
        known[index] = windows_of(network, index)
    windows = known[index]
    if windows and region.cut is None and (region.l2 is None or region.l2.frames == 1):
        return _extremes_in_windows(steps, region, windows, wanted)
    return _extremes_in_full(steps, region, node, wanted, network.widest)


def _neurons_at_once(width: int, like: Tensor) -> int:
    return max(8, (BLOCK if like.is_cpu else 2**9 * BLOCK) // (2 * width))


def _extremes_in_full(
    steps: Steps, region: Region, node: Affine, wanted: Tensor, width: int
) -> tuple[Tensor, Tensor]:
    counts = wanted.sum(-1).tolist()
    order = wanted.to(torch.uint8).argsort(dim=-1, descending=True, stable=True)
    at_once = _neurons_at_once(width, wanted)
    members_at_once = max(1, at_once // max(counts))
    least, greatest = (region.lower.new_zeros(wanted.shape) for _ in range(2))
    for start in range(0, len(counts), members_at_once):
        part = slice(start, start + members_at_once)
        local_steps, local_region = part_of(steps, part), region[part]
        for neurons in order[part, : max(*counts[part], 1)].split(at_once, dim=1):
            coefficients: dict[int, Tensor] = {}
            for source, linear_map in node.terms:
                rows = linear_map.rows(neurons)
                accumulate(coefficients, source, torch.cat([rows, -rows], dim=1))
            below, above = least_value(local_steps, local_region, coefficients).chunk(2, dim=1)
            least[part].scatter_(1, neurons, below)
            greatest[part].scatter_(1, neurons, -above)
    return least, greatest


def _extremes_in_windows(
    steps: Steps, region: Region, windows: Windows, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    least, greatest = (region.lower.new_zeros(wanted.shape) for _ in range(2))
    at_once = _neurons_at_once(windows.widest, wanted)
    members_at_once = max(1, at_once // int(wanted.sum(-1).max()))
    for start in range(0, len(wanted), members_at_once):
        part = slice(start, start + members_at_once)
        for pairs in wanted[part].nonzero().split(at_once) if wanted[part].any() else ():
            members, neurons = pairs.unbind(1)
            local_steps, local_region, rows = windows.around(
                part_of(steps, part), region[part], members, neurons
            )
            bounds = least_value(
                local_steps, local_region, {windows.source: torch.stack([rows, -rows], dim=1)}
            )
            least[start + members, neurons] = bounds[:, 0]
            greatest[start + members, neurons] = -bounds[:, 1]
    return least, greatest


def row_norms(network: Network, index: int, ball: Ball) -> Tensor:
    """Return how far each neuron of a linear node moves per unit of l2 radius."""
    key = (index, ball.frames, ball.movable.cpu().numpy().tobytes())
    known = _ROW_NORMS.setdefault(network, {})
    if key not in known:
        size, norms = network.nodes[index].size, []
        for neurons in torch.arange(size, device=ball.center.device).split(max(16, BLOCK // network.widest)):
            coefficients = {index: unit_rows(neurons, size, ball.center)}
            while (last := max(coefficients)) > 0:
                node, weights = network.nodes[last], coefficients.pop(last)
                for source, linear_map in node.terms if isinstance(node, Affine) else ():
                    accumulate(coefficients, source, linear_map.pull_back(weights))
            norms.append(ball.frame_norms(coefficients[0]).sum(-1))
        known[key] = torch.cat(norms)
    return known[key]
