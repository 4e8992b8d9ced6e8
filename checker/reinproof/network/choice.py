"""Chooses how to bound a query's subdomains, by trying each method where the query is hardest."""

from dataclasses import replace

import torch
from torch import Tensor

from reinproof.bounds import Network, Property, Region, pgd
from reinproof.bounds.linear_brancher import LinearBrancher
from reinproof.bounds.quadratic_brancher import QuadraticBrancher

BrancherKind = type[LinearBrancher | QuadraticBrancher]

_TRIED_CASES = 4
_TRIAL_WIDTHS = [2 ** (-step / 2) for step in range(16)]  # as fractions of the region's


@torch.no_grad()
def choose_brancher(network: Network, prop: Property) -> BrancherKind:
    """Take the method that closes more of some nested boxes around the inputs of least slack.

    If they close as many, take the one that more often has the better bound.
    """
    if not QuadraticBrancher.suits(network, prop):
        return LinearBrancher
    inputs, slack = pgd(network, prop, restarts=16)
    hardest = slack.argsort()[:_TRIED_CASES]
    cases = hardest.repeat_interleave(len(_TRIAL_WIDTHS))
    widths, region = inputs.new_tensor(_TRIAL_WIDTHS).repeat(len(hardest)).unsqueeze(1), prop.region[cases]
    boxes = Region(inputs[cases].lerp(region.lower, widths), inputs[cases].lerp(region.upper, widths))
    trials, owners = replace(prop[cases], region=boxes), torch.arange(len(cases), device=cases.device)

    linear, quadratic = (
        torch.cat([it.bound_roots(part).subdomains.parent_bound for part in owners.split(it.batch_size)])
        for it in (LinearBrancher(network, trials), QuadraticBrancher(network, trials))
    )

    def merit(own: Tensor, other: Tensor) -> tuple[int, int]:
        return int((own > 0).sum()), int((own > other).sum())

    return QuadraticBrancher if merit(quadratic, linear) > merit(linear, quadratic) else LinearBrancher
