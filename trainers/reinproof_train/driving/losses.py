"""Loss terms and attacks that the image methods are assembled from."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from reinproof.bounds import Region
from reinproof_train.config import Robust
from reinproof_train.driving.layers import Box, propagate
from reinproof_train.driving.scene import ACTIONS, STATE_SIZE
from reinproof_train.regret import margins

_ATTACK_STEPS = 3


def ramped_radius(settings: Robust, fraction: float) -> float:
    return settings.radius * (fraction / settings.ramp if fraction < settings.ramp else 1)


def state_loss(estimates: Tensor, states: Tensor) -> Tensor:
    return (estimates[..., :STATE_SIZE] - states).square().sum(-1).mean()


def box_state_loss(box: Box, states: Tensor) -> Tensor:
    return state_loss(box.lower, states) + state_loss(box.upper, states)


def radial_loss(scores: Tensor, bounds: Box) -> Tensor:
    """The loss of Oikarinen et al., "Robust Deep Reinforcement Learning through Adversarial Loss".

    The best action's lower bound should clear each other action's upper bound by half of their nominal gap.
    An overlap is weighed by that gap, which is what the other action would lose.
    """
    best, chosen = scores.detach().max(1, keepdim=True)
    gaps = best - scores.detach()
    overlaps = (bounds.upper - bounds.lower.gather(1, chosen) + gaps / 2).relu()
    return (gaps * overlaps).sum(1).mean()


def margin_lower_bounds(q: nn.Sequential, box: Box) -> Tensor:
    """IBP lower bounds on `margins` over the box, with the differences folded into the last layer."""
    *hidden, last = q
    assert isinstance(last, nn.Linear)
    middle, radius = propagate(hidden, box)
    differences = (last.weight[None] - last.weight[:, None]).flatten(0, 1)
    return margins(last(middle)) - (radius @ differences.abs().T).unflatten(1, (ACTIONS, ACTIONS))


def pgd_attack(objective: Callable[[Tensor], Tensor], frames: Tensor, radius: float, norm: str) -> Tensor:
    """Maximise the objective within the radius of each frame, by projected gradient ascent."""
    points = frames.float()
    region = Region.ball(points, radius, norm)
    for _ in range(_ATTACK_STEPS):
        points = points.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(objective(points), points)
        direction = gradient.sign_() if region.l2 is None else region.l2.unit(gradient)
        points = region.project(points.detach().add(direction, alpha=radius / 2))
    return points
