"""Chooses how to bound a query's subdomains, by trying each method where the query is hardest."""

from dataclasses import replace

import torch

from reinproof.bounds import Network, Property, Region, pgd
from reinproof.bounds.linear_brancher import LinearBrancher
from reinproof.bounds.quadratic_brancher import QuadraticBrancher

BrancherKind = type[LinearBrancher | QuadraticBrancher]

_TRIED_CASES = 4
_TRIAL_WIDTHS = [2 ** (-step / 2) for step in range(16)]  # as fractions of the region's


@torch.no_grad()
def choose_brancher(network: Network, prop: Property) -> BrancherKind:
    """Take the method that closes more of some nested boxes around the inputs of least slack."""
    if not QuadraticBrancher.suits(network, prop):
        return LinearBrancher
    inputs, slack = pgd(network, prop, restarts=16)
    hardest = slack.argsort()[:_TRIED_CASES]
    cases = hardest.repeat_interleave(len(_TRIAL_WIDTHS))
    widths, region = inputs.new_tensor(_TRIAL_WIDTHS).repeat(len(hardest)).unsqueeze(1), prop.region[cases]
    boxes = Region(inputs[cases].lerp(region.lower, widths), inputs[cases].lerp(region.upper, widths))
    trials, owners = replace(prop[cases], region=boxes), torch.arange(len(cases), device=cases.device)

    def closed(kind: BrancherKind) -> int:
        brancher = kind(network, trials)
        parts = owners.split(brancher.batch_size)
        return sum(int((brancher.bound_roots(part).branches.children == 0).sum()) for part in parts)

    return QuadraticBrancher if closed(QuadraticBrancher) > closed(LinearBrancher) else LinearBrancher
