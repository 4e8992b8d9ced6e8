"""CROWN's intermediate bounds on single neurons, in torch: for gradients, and for CUDA.

Both routes compute the bound of backward_crown.py, under its assumptions, and differ only in speed.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from reinproof.bounds.backward_crown import (
    Steps,
    accumulate,
    back_substitute,
    backward_bound,
    slice_steps,
)
from reinproof.bounds.maps import unit_rows
from reinproof.bounds.network import Affine, Network
from reinproof.bounds.receptive_fields import ReceptiveFields, receptive_fields_of
from reinproof.bounds.region import Ball, LinearForm, Region

BLOCK = 2**17  # coefficients

# Caches of what depends only on the network.
_RECEPTIVE_FIELDS: WeakKeyDictionary[Network, dict[int, ReceptiveFields | None]] = WeakKeyDictionary()
_ROW_NORMS: WeakKeyDictionary[Network, dict[tuple[int, int, bytes], Tensor]] = WeakKeyDictionary()


def extremes(
    network: Network,
    index: int,
    node: Affine,
    steps: Steps,
    region: Region,
    wanted: Tensor,
    receptive_fields: bool,
) -> tuple[Tensor, Tensor]:
    """Bound the sum of the node's terms at the wanted neurons. The results mean nothing elsewhere.

    `receptive_fields` allows the faster route for convolution stacks.
    """
    known = _RECEPTIVE_FIELDS.setdefault(network, {})
    if index not in known:
        known[index] = receptive_fields_of(network, index)
    fields = known[index] if receptive_fields else None
    if fields and region.cut is None and (region.l2 is None or region.l2.frames == 1):
        return _extremes_in_fields(steps, region, fields, wanted)
    return _extremes_through_all(node, steps, region, wanted, network.widest)


def _neurons_at_once(width: int, like: Tensor) -> int:
    return max(8, (BLOCK if like.is_cpu else 2**9 * BLOCK) // max(2 * width, 1))


def _extremes_through_all(
    node: Affine, steps: Steps, region: Region, wanted: Tensor, width: int
) -> tuple[Tensor, Tensor]:
    order = wanted.to(torch.uint8).argsort(dim=-1, descending=True, stable=True)  # the wanted ones first
    counts = wanted.sum(-1).tolist()
    at_once = _neurons_at_once(width, wanted)
    members_at_once = max(1, at_once // max(counts))
    least, greatest = (region.lower.new_zeros(wanted.shape) for _ in range(2))
    for start in range(0, len(counts), members_at_once):
        part = slice(start, start + members_at_once)
        for neurons in order[part, : max(*counts[part], 1)].split(at_once, dim=1):
            coefficients, constant = _through_all(node, steps, part, neurons)
            below, above = (region[part].minimum(coefficients) + constant).chunk(2, dim=1)
            least[part].scatter_(1, neurons, below)
            greatest[part].scatter_(1, neurons, -above)
    return least, greatest


def _through_all(node: Affine, steps: Steps, part: slice, neurons: Tensor) -> LinearForm:
    coefficients: dict[int, Tensor] = {}
    for source, linear_map in node.terms:
        rows = linear_map.rows(neurons)
        accumulate(coefficients, source, torch.cat([rows, -rows], dim=1))
    return back_substitute(slice_steps(steps, part), coefficients)


def _extremes_in_fields(
    steps: Steps, region: Region, fields: ReceptiveFields, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    least, greatest = (region.lower.new_zeros(wanted.shape) for _ in range(2))
    at_once = _neurons_at_once(fields.widest, wanted)
    members_at_once = max(1, at_once // int(wanted.sum(-1).max()))
    for start in range(0, len(wanted), members_at_once):
        part = slice(start, start + members_at_once)
        for pairs in wanted[part].nonzero().split(at_once) if wanted[part].any() else ():
            members, neurons = pairs.unbind(1)
            local_steps, local_region, rows = fields.around(
                slice_steps(steps, part), region[part], members, neurons
            )
            bounds = backward_bound(
                local_steps, local_region, {fields.source: torch.stack([rows, -rows], dim=1)}
            )
            least[start + members, neurons] = bounds[:, 0]
            greatest[start + members, neurons] = -bounds[:, 1]
    return least, greatest


def row_norms(network: Network, index: int, ball: Ball) -> Tensor:
    """Return each neuron's Lipschitz constant in the ball's radius, for a node linear in the input."""
    key = (index, ball.frames, ball.scales.cpu().numpy().tobytes())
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
