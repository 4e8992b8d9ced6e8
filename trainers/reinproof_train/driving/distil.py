"""Distils the planner into the driver, by DAgger on the planner's regrets."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from reinproof_train import config
from reinproof_train.driving.episodes import BehaviourPolicy
from reinproof_train.driving.losses import (
    exclusion_loss,
    margin_lower_bounds,
    margins,
    ramped_radius,
    state_loss,
)
from reinproof_train.driving.method import DrivingMethod
from reinproof_train.method import Round
from reinproof_train.replay_buffer import Batch

_IMITATION_TEMPERATURE = 0.1
_ROBUST_WEIGHT = 0.5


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
        frames, recent, regrets = batch["frame"], batch["recent"], batch["regret"]
        estimates = self.driver.perceive(frames, recent)
        scores = self.driver.q(estimates)
        loss = (
            exclusion_loss(margins(scores), regrets)
            + self.settings.imitation * cross_entropy(scores, (-regrets / _IMITATION_TEMPERATURE).softmax(1))
            + state_loss(estimates, batch["state"])
        )
        if radius := ramped_radius(self.settings, fraction):
            box = self.driver.estimate_box(frames, recent, radius)
            loss = loss + _ROBUST_WEIGHT * exclusion_loss(
                margin_lower_bounds(self.driver.bounded_q(), box), regrets
            )
        return loss
