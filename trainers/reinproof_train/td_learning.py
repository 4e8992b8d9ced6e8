"""Temporal-difference learning, shared by the methods that learn from rewards."""

import torch
from torch import Tensor, nn

from reinproof_train.config import Gradient, TemporalDifference
from reinproof_train.replay_buffer import Batch


def epsilon_at(settings: Gradient, fraction: float) -> float:
    """The epsilon of epsilon-greedy. It falls from 1 to `explore` within the first third of the phase."""
    return max(settings.explore, 1 - 3 * fraction)


def td_target(settings: TemporalDifference, batch: Batch, next_values: Tensor) -> Tensor:
    future = torch.where(batch["terminated"], -settings.termination_penalty, settings.discount * next_values)
    return batch["reward"] + future


def double_q_targets(settings: TemporalDifference, batch: Batch, online: Tensor, target: Tensor) -> Tensor:
    """From both networks' scores at the next step: one chooses the action, and the other values it."""
    return td_target(settings, batch, target.gather(1, online.argmax(1, keepdim=True))[:, 0])


def td_loss(scores: Tensor, batch: Batch, targets: Tensor) -> Tensor:
    """It is squared error, because Huber loss would underweight rare crashes."""
    return nn.functional.mse_loss(scores.gather(1, batch["action"][:, None])[:, 0], targets)


def double_q_loss(settings: TemporalDifference, online: nn.Module, target: nn.Module, batch: Batch) -> Tensor:
    with torch.no_grad():
        targets = double_q_targets(settings, batch, online(batch["next_state"]), target(batch["next_state"]))
    return td_loss(online(batch["state"]), batch, targets)
