"""Learning from a teacher that values every action. An action's regret is what it loses against the best."""

import torch
from torch import Tensor, nn

_MASK = 1e9


def margins(scores: Tensor) -> Tensor:
    """[batch, a, b]: by how much action b outscores action a."""
    return scores[:, None, :] - scores[:, :, None]


def exclusion_loss(margins: Tensor, regrets: Tensor) -> Tensor:
    """Weigh each action's regret by a softplus of how far it is from being outscored by another action.

    The certificate excludes an action by the same test, so training makes the policy robust against actions
    that crash, and not against harmless ones. On exact margins the loss is -sum(regret * log(1 - softmax)),
    whose minimiser picks the action of least expected regret given the frame.
    """
    rivals = margins - _MASK * torch.eye(regrets.shape[1], device=margins.device)
    return (regrets * nn.functional.softplus(-rivals.logsumexp(-1))).sum(1).mean()
