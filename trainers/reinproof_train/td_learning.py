"""Temporal-difference learning, shared by the methods that learn from rewards."""

import torch
from torch import Tensor, nn

from reinproof_train.config import TemporalDifference
from reinproof_train.replay_buffer import Batch


def epsilon_at(settings: TemporalDifference, fraction: float) -> float:
    """The epsilon of epsilon-greedy. It falls from 1 to `explore` within the first third of the phase."""
    return max(settings.explore, 1 - 3 * fraction)


def td_target(settings: TemporalDifference, batch: Batch, next_values: Tensor) -> Tensor:
    future = torch.where(batch["terminated"], -settings.termination_penalty, settings.discount * next_values)
    return batch["reward"] + future


def double_q_loss(settings: TemporalDifference, online: nn.Module, target: nn.Module, batch: Batch) -> Tensor:
    """Double DQN's loss. It is squared error, because Huber loss would underweight rare crashes."""
    with torch.no_grad():
        chosen = online(batch["next_state"]).argmax(1, keepdim=True)
        targets = td_target(settings, batch, target(batch["next_state"]).gather(1, chosen)[:, 0])
    return nn.functional.mse_loss(online(batch["state"]).gather(1, batch["action"][:, None])[:, 0], targets)
