"""Projected gradient descent on a question's slack. Its results are candidates, never proofs."""

import math

import torch
from torch import Tensor

from reinproof.bounds.network import Network
from reinproof.bounds.question import Question


def descend(
    network: Network,
    question: Question,
    *,
    steps: int = 30,
    restarts: int = 4,
    seed: int = 0,
    start: Tensor | None = None,
    enough: float = -math.inf,
) -> tuple[Tensor, Tensor]:
    """Return, for each of the batch, the input of least slack found and that slack.

    The first restart begins at `start`, or else at the region's middle. The search ends early once every
    slack is at most `enough`. Its random starts do not depend on the batch.
    """
    rough = question.to(torch.float32) if network.rough is not network else question
    region = rough.region
    width = region.upper - region.lower
    generator = torch.Generator().manual_seed(seed)
    shares = torch.rand(restarts, 1, network.input_size, generator=generator).to(width)
    points = region.lower + width * shares
    points[0] = region.lower + width / 2 if start is None else start
    points = region.project(points)
    best, least = points, width.new_full(points.shape[:2], torch.inf)
    for step in range(steps + 1):
        with torch.enable_grad():
            slack = rough.slack(network.rough(points.requires_grad_()))
            (gradient,) = torch.autograd.grad(slack.sum(), points)
        points, slack = points.detach(), slack.detach()
        improved = slack < least
        best, least = torch.where(improved.unsqueeze(-1), points, best), torch.where(improved, slack, least)
        if step == steps or bool((least.amin(0) <= enough).all()):
            break
        stride = 0.5 * 0.01 ** (step / steps)
        direction = gradient.sign() if region.l2 is None else region.l2.unit(gradient)
        points = region.project(points - stride * width * direction)
    chosen = best.detach()[least.argmin(0), torch.arange(len(question))]
    inputs = question.region.project(chosen.to(question.rows.dtype))
    with torch.no_grad():
        return inputs, question.slack(network(inputs)).nan_to_num(nan=torch.inf)
