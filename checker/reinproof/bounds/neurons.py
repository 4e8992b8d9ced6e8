"""Bounds on single neurons, in blocks that fit the processor's cache."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from reinproof.bounds.maps import Dense, unit_rows
from reinproof.bounds.network import Affine, Network
from reinproof.bounds.region import Ball, LinearForm, Region
from reinproof.bounds.substitution import Bend, Steps, Sum, accumulate, least_value, part_of, substitute
from reinproof.bounds.windows import Windows, windows_of

BLOCK = 2**17  # coefficients

Forms = Callable[[slice, Tensor], LinearForm]
"""For a part of the batch and [members, count] neurons: forms below those neurons, then their negatives."""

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
    if forms := _through_two_layers(node, steps):
        return _extremes_of(forms, region, wanted, network.widest // 2)
    return _extremes_of(partial(_through_all, node, steps), region, wanted, network.widest)


def _neurons_at_once(width: int, like: Tensor) -> int:
    return max(8, (BLOCK if like.is_cpu else 2**9 * BLOCK) // max(2 * width, 1))


def _wanted_first(wanted: Tensor) -> tuple[Tensor, list[int]]:
    """Return each member's indices with the wanted ones first, and how many those are."""
    return wanted.to(torch.uint8).argsort(dim=-1, descending=True, stable=True), wanted.sum(-1).tolist()


def _extremes_of(forms: Forms, region: Region, wanted: Tensor, width: int) -> tuple[Tensor, Tensor]:
    order, counts = _wanted_first(wanted)
    at_once = _neurons_at_once(width, wanted)
    members_at_once = max(1, at_once // max(counts))
    least, greatest = (region.lower.new_zeros(wanted.shape) for _ in range(2))
    for start in range(0, len(counts), members_at_once):
        part = slice(start, start + members_at_once)
        for neurons in order[part, : max(*counts[part], 1)].split(at_once, dim=1):
            coefficients, constant = forms(part, neurons)
            below, above = (region[part].minimum(coefficients) + constant).chunk(2, dim=1)
            least[part].scatter_(1, neurons, below)
            greatest[part].scatter_(1, neurons, -above)
    return least, greatest


def _through_all(node: Affine, steps: Steps, part: slice, neurons: Tensor) -> LinearForm:
    coefficients: dict[int, Tensor] = {}
    for source, linear_map in node.terms:
        rows = linear_map.rows(neurons)
        accumulate(coefficients, source, torch.cat([rows, -rows], dim=1))
    return substitute(part_of(steps, part), coefficients)


def _through_two_layers(node: Affine, steps: Steps) -> Forms | None:
    """The same forms in under half the time, for the second layer of a perceptron: most policies' last.

    A weight w takes the line `mean + sign(w) * half`. The part through `mean` serves a neuron and its
    negative alike, and the slope of `half` is 0 except at the few unstable ReLUs.
    """
    source, second = node.terms[0]
    bend = steps.get(source)
    below = steps[bend.source] if isinstance(bend, Bend) else None
    if not (isinstance(bend, Bend) and isinstance(below, Sum) and len(node.terms) == len(below.terms) == 1):
        return None
    origin, first = below.terms[0]
    if origin != 0 or not (isinstance(first, Dense) and isinstance(second, Dense)):
        return None
    lines = bend.lines.shifted(below.bias, below.noise)
    mean_slope, half_slope = (
        (lines.lower_slope + lines.upper_slope) / 2,
        (lines.lower_slope - lines.upper_slope) / 2,
    )
    mean_offset = second((lines.lower_offset + lines.upper_offset) / 2)
    half_offset = node.absolute_terms[0][1]((lines.lower_offset - lines.upper_offset) / 2)
    unstable, counts = _wanted_first(half_slope != 0)

    def forms(part: slice, neurons: Tensor) -> LinearForm:
        rows, columns = second.rows(neurons), unstable[part, : max(counts[part])]
        weights = rows.gather(2, columns.unsqueeze(1).expand(-1, neurons.shape[1], -1)).abs()
        half = weights @ (first.rows(columns) * half_slope[part].gather(1, columns).unsqueeze(-1))
        mean = first.pull_back(rows * mean_slope[part].unsqueeze(1))
        center, spread = mean_offset[part].gather(1, neurons), half_offset[part].gather(1, neurons)
        return LinearForm(
            torch.cat([half + mean, half - mean], 1), torch.cat([spread + center, spread - center], 1)
        )

    return forms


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
    key = (index, ball.frames, ball.perturbable.cpu().numpy().tobytes())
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
