"""Loss terms and attacks that the image methods are assembled from."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from reinproof.bounds import Network, Region, interval_bounds, lower_bounds
from reinproof_train.config import Robust
from reinproof_train.driving.scene import ACTIONS, STATE_SIZE

_ATTACK_STEPS = 3
_MASK = 1e9


def ramped_radius(settings: Robust, fraction: float) -> float:
    return settings.radius * (fraction / settings.ramp if fraction < settings.ramp else 1)


def state_loss(estimates: Tensor, states: Tensor) -> Tensor:
    return (estimates[..., :STATE_SIZE] - states).square().sum(-1).mean()


def box_state_loss(box: Region, states: Tensor) -> Tensor:
    return state_loss(box.lower, states) + state_loss(box.upper, states)


def separation_loss(q: Network, box: Region, actions: Tensor) -> Tensor:
    """Pushes the chosen action's lower bound above every other action's upper bound."""
    lower, upper = interval_bounds(q, box)
    worst = torch.where(nn.functional.one_hot(actions, ACTIONS).bool(), lower, upper)
    return nn.functional.cross_entropy(worst, actions)


def margins(scores: Tensor) -> Tensor:
    """[batch, a, b]: by how much action b outscores action a."""
    return scores[:, None, :] - scores[:, :, None]


def margin_lower_bounds(q: Network, box: Region) -> Tensor:
    """IBP lower bounds on `margins` over the box."""
    identity = torch.eye(ACTIONS, device=box.lower.device)
    rows = (identity[None] - identity[:, None]).flatten(0, 1).expand(len(box), -1, -1)
    return lower_bounds(q, box, rows, "ibp").unflatten(1, (ACTIONS, ACTIONS))


def exclusion_loss(margins: Tensor, regrets: Tensor) -> Tensor:
    """Weigh each action's regret by a softplus of how far it is from being outscored by another action.

    The certificate excludes an action by the same test, so training makes the policy robust against actions
    that crash, and not against harmless ones. On exact margins the loss is -sum(regret * log(1 - softmax)),
    whose minimiser picks the action of least expected regret given the frame.
    """
    rivals = margins - _MASK * torch.eye(ACTIONS, device=margins.device)
    return (regrets * nn.functional.softplus(-rivals.logsumexp(-1))).sum(1).mean()


def pgd_attack(objective: Callable[[Tensor], Tensor], frames: Tensor, radius: float, norm: str) -> Tensor:
    """Maximise the objective within the radius of each frame, by projected gradient ascent."""
    points = frames.float()
    region = Region.ball(points, radius, norm)
    for _ in range(_ATTACK_STEPS):
        points = points.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(objective(points), points)
        direction = gradient.sign() if region.l2 is None else region.l2.unit(gradient)
        points = region.project(points + radius / 2 * direction)
    return points.detach()
