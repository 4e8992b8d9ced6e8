"""Distils the planner into the driver, by DAgger on the planner's regrets."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from reinproof_train import config
from reinproof_train.driving.episodes import Behaviour
from reinproof_train.driving.losses import exclusion_loss, leads, least_leads, ramped_radius, state_loss
from reinproof_train.driving.method import DrivingMethod
from reinproof_train.experience import Batch
from reinproof_train.method import Round

_IMITATION_TEMPERATURE = 0.1
_ROBUST_WEIGHT = 0.5


class Distil(DrivingMethod[config.Distil]):
    """The planner drives the first round and the student the rest, so it learns to mend its own mistakes.

    Cautious exploration adds the states off its path, which an attacker can steer it into.
    """

    def behaviour(self, this: Round) -> Behaviour:
        explore, jitters = self.settings.explore, self.settings.jitters
        return Behaviour("perception" if this.index else "planner", explore, cautious=True, jitters=jitters)

    def loss(self, batch: Batch, share: float) -> Tensor:
        frames, recent, regrets = batch["frame"], batch["recent"], batch["regret"]
        estimates = self.driver.perceive(frames, recent)
        scores = self.driver.q(estimates)
        loss = (
            exclusion_loss(leads(scores), regrets)
            + self.settings.imitation * cross_entropy(scores, (-regrets / _IMITATION_TEMPERATURE).softmax(1))
            + state_loss(estimates, batch["state"])
        )
        if radius := ramped_radius(self.settings, share):
            box = self.driver.estimate_box(frames, recent, radius)
            loss = loss + _ROBUST_WEIGHT * exclusion_loss(least_leads(self.driver.bounded_q(), box), regrets)
        return loss
