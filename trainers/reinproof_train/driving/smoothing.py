"""Training for median smoothing: perception under noise and attack, then Q on the boxes that it leaves."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from reinproof.bounds import Region
from reinproof_train import config
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.episodes import Behaviour, noise_level
from reinproof_train.driving.losses import (
    attack,
    exclusion_loss,
    leads,
    least_leads,
    ramped_radius,
    state_loss,
)
from reinproof_train.driving.method import DrivingMethod
from reinproof_train.experience import Batch
from reinproof_train.method import Round

_ROBUST_WEIGHT = 0.5
_MEDIAN_SPREAD = 0.5  # standard deviations that a median of about 100 draws may stray, at a risk of 1%


class SmoothAdv(DrivingMethod[config.SmoothAdv]):
    """SmoothAdv (Salman et al.) for regression: the attack and the update see the same noise."""

    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.perception_parameters()

    def behaviour(self, this: Round) -> Behaviour:
        return Behaviour("planner", self.settings.explore, cautious=True, jitters=self.settings.jitters)

    def loss(self, batch: Batch, share: float) -> Tensor:
        frames = batch["frame"].float()
        noise = noise_level(self.task.spec) * torch.randn_like(frames)

        def error(points: Tensor) -> Tensor:
            return state_loss(self.driver.perceive(points + noise, batch["recent"]), batch["state"])

        radius = ramped_radius(self.settings, share)
        return error(attack(error, frames, radius, "l2") if radius else frames)


class BoxQ(DrivingMethod[config.BoxQ]):
    """Q learns to exclude the planner's regretted actions over the box that the smoothed estimate can reach.

    An attack of size r moves the median to the quantile that lies r / sigma deviations away. The box takes
    that many standard deviations of a few draws, which estimates it better than their extremes do.
    """

    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.q.parameters()

    def behaviour(self, this: Round) -> Behaviour:
        return Behaviour("perception" if this.index else "planner", self.settings.explore, cautious=True)

    def loss(self, batch: Batch, share: float) -> Tensor:
        sigma, regrets = noise_level(self.task.spec), batch["regret"]
        with torch.no_grad():
            draws = self.driver.noisy_estimates(batch["frame"], batch["recent"], sigma, self.settings.draws)
        median = draws.median(0).values
        reach = draws.std(0) * (_MEDIAN_SPREAD + ramped_radius(self.settings, share) / sigma)
        worst = least_leads(self.driver.bounded_q(), Region.box(median - reach, median + reach))
        nominal = exclusion_loss(leads(self.driver.q(median)), regrets)
        return nominal + _ROBUST_WEIGHT * exclusion_loss(worst, regrets)
