"""Temporal-difference learning, shared by the methods that learn from rewards."""

import torch
from torch import Tensor, nn

from reinproof_train.config import Temporal
from reinproof_train.experience import Batch


def exploration(settings: Temporal, share: float) -> float:
    """The chance of a random action: 1 at first, and `explore` from a third of the phase on."""
    return max(settings.explore, 1 - 3 * share)


def backed_up(settings: Temporal, batch: Batch, next_values: Tensor) -> Tensor:
    future = torch.where(batch["terminated"], -settings.termination_penalty, settings.discount * next_values)
    return batch["reward"] + future


def double_q_loss(settings: Temporal, online: nn.Module, target: nn.Module, batch: Batch) -> Tensor:
    """DDQN's loss. It is squared, not Huber, because a rare crash has to count in full."""
    with torch.no_grad():
        chosen = online(batch["next_state"]).argmax(1, keepdim=True)
        wanted = backed_up(settings, batch, target(batch["next_state"]).gather(1, chosen)[:, 0])
    return nn.functional.mse_loss(online(batch["state"]).gather(1, batch["action"][:, None])[:, 0], wanted)
