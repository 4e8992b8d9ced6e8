"""Distils the planner into the driver, by DAgger on the planner's regrets."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from reinproof_train import config
from reinproof_train.driving.episodes import BehaviourPolicy
from reinproof_train.driving.losses import (
    box_state_loss,
    margin_lower_bounds,
    ramped_radius,
    state_loss,
)
from reinproof_train.driving.method import DrivingMethod
from reinproof_train.method import Round
from reinproof_train.regret import exclusion_loss, margins
from reinproof_train.replay_buffer import Batch

_IMITATION_TEMPERATURE = 0.1
_ROBUST_WEIGHT = 0.5
_BOX_WEIGHT = 2  # the box's error keeps perception from narrowing its bounds by ignoring the frame


class Distil(DrivingMethod[config.Distil]):
    """The planner drives the first round and the student the rest, so it learns to recover from its errors.

    Cautious exploration adds the states off its usual path, which an attacker can steer it into.
    """

    def behaviour(self, current: Round) -> BehaviourPolicy:
        explore, jitters = self.settings.explore, self.settings.jitters
        return BehaviourPolicy(
            "perception" if current.index else "planner", explore, cautious=True, jitters=jitters
        )

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        frames = photographed(batch["frame"], self.settings.exposure, self.settings.grain)
        recent, regrets = batch["recent"], batch["regret"]
        estimates = self.driver.perceive(frames, recent)
        scores = self.driver.q(estimates)
        loss = (
            exclusion_loss(margins(scores), regrets)
            + self.settings.imitation * cross_entropy(scores, (-regrets / _IMITATION_TEMPERATURE).softmax(1))
            + state_loss(estimates, batch["state"])
        )
        if radius := ramped_radius(self.settings, fraction):
            box = self.driver.estimate_box(frames, recent, radius)
            loss = loss + _ROBUST_WEIGHT * exclusion_loss(margin_lower_bounds(self.driver.q, box), regrets)
            loss = loss + _BOX_WEIGHT * box_state_loss(box, batch["state"])
        return loss


def photographed(frames: Tensor, exposure: float, grain: float) -> Tensor:
    """Frames as a camera might give them, so that no surface keeps one grey.

    Each frame's brightness is scaled by up to `exposure` either way. Its pixels get Gaussian noise, whose
    sigma is drawn for the frame from 0 to `grain` grey levels.
    """
    if not (exposure or grain):
        return frames
    brightness, sigma = torch.rand(2, len(frames), 1, device=frames.device)
    noisy = torch.randn(frames.shape, device=frames.device).mul_(sigma * grain)
    return noisy.addcmul_(frames.float(), 1 + exposure * (2 * brightness - 1)).clamp_(0, 255)
