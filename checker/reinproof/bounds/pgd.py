"""Projected gradient descent on a property's slack. It finds candidate counterexamples, never proofs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from reinproof.bounds.network import Network
from reinproof.bounds.property import Property
from reinproof.bounds.stopping import leave_if_stopped


def pgd(
    network: Callable[[Tensor], Tensor],
    prop: Property,
    *,
    steps: int = 30,
    restarts: int = 4,
    seed: int = 0,
    start: Tensor | None = None,
    enough: float = -math.inf,
    first_step: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Return, for each of the batch, the input of least slack found and that slack.

    `network` is a `Network` or any differentiable function of [batch, inputs]. The first restart begins at
    `start`, or else at the region's middle. The search ends early once every slack is at most `enough`. Its
    random starts do not depend on the batch. `first_step` is a fraction of the region's width.
    """
    searched = network.as_float32 if isinstance(network, Network) else network
    search_prop = prop if searched is network else prop.to(torch.float32)
    region = search_prop.region
    width = region.upper - region.lower
    generator = torch.Generator().manual_seed(seed)
    points = region.lower + width * torch.rand(restarts, 1, width.shape[1], generator=generator).to(width)
    points[0] = region.lower + width / 2 if start is None else start
    points = region.project(points)
    best, least = points, width.new_full(points.shape[:2], torch.inf)
    momentum = torch.zeros_like(points)
    for step in range(steps + 1):
        leave_if_stopped()
        with torch.enable_grad():
            outputs = searched(points.requires_grad_().flatten(0, 1)).unflatten(0, points.shape[:2])
            slacks = search_prop.row_slacks(outputs)
            slack = slacks.amax(-1)
            (gradient,) = torch.autograd.grad(slack.sum() + slacks.relu().sum(), points)
        points, slack = points.detach(), slack.detach()
        improved = slack < least
        best, least = torch.where(improved.unsqueeze(-1), points, best), torch.where(improved, slack, least)
        if step == steps or bool((least.amin(0) <= enough).all()):
            break
        # Without momentum, steps zigzag where two rows tie for the greatest slack, or at a ReLU's kink.
        momentum.lerp_(gradient.nan_to_num(), 0.5)
        direction = momentum.sign() if region.l2 is None else region.l2.unit(momentum)
        points = region.project(points - first_step * 0.01 ** (step / steps) * width * direction)
    chosen = best.detach()[least.argmin(0), torch.arange(len(prop))]
    inputs = prop.region.project(chosen.to(prop.rows.dtype))
    with torch.no_grad():
        return inputs, prop.row_slacks(network(inputs)).amax(-1).nan_to_num(nan=torch.inf)
