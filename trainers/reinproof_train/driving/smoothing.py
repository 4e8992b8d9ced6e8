"""Training for median smoothing: perception under noise and attack, then Q on the bounds of the median."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from reinproof_train import config
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.episodes import BehaviourPolicy, noise_level
from reinproof_train.driving.layers import Box
from reinproof_train.driving.losses import (
    margin_lower_bounds,
    pgd_attack,
    ramped_radius,
    state_loss,
)
from reinproof_train.driving.method import DrivingMethod
from reinproof_train.method import Round
from reinproof_train.regret import exclusion_loss, margins
from reinproof_train.replay_buffer import Batch

_ROBUST_WEIGHT = 0.5
_MEDIAN_ERROR = 0.5  # standard deviations that a median of about 100 draws may stray, at a risk of 1%


class SmoothAdv(DrivingMethod[config.SmoothAdv]):
    """SmoothAdv (Salman et al.) for regression: the attack and the update see the same noise."""

    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.perception_parameters()

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy("planner", self.settings.explore, cautious=True, jitters=self.settings.jitters)

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        frames = batch["frame"].float()
        noise = noise_level(self.task.spec) * torch.randn_like(frames)

        def error(points: Tensor) -> Tensor:
            return state_loss(self.driver.perceive(points + noise, batch["recent"]), batch["state"])

        radius = ramped_radius(self.settings, fraction)
        return error(pgd_attack(error, frames, radius, "l2") if radius else frames)


class BoxQ(DrivingMethod[config.BoxQ]):
    """Q learns to exclude actions of high regret over the box that the smoothed estimate can reach.

    An attack of size r moves the median to the quantile r / sigma standard deviations away. The box extends
    that many standard deviations of a few draws, which estimates the quantile better than their extremes do.
    """

    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.q.parameters()

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy(
            "perception" if current.index else "planner", self.settings.explore, cautious=True
        )

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        sigma, regrets = noise_level(self.task.spec), batch["regret"]
        with torch.no_grad():
            draws = self.driver.noisy_estimates(batch["frame"], batch["recent"], sigma, self.settings.draws)
        median = draws.median(0).values
        half_width = draws.std(0) * (_MEDIAN_ERROR + ramped_radius(self.settings, fraction) / sigma)
        worst = margin_lower_bounds(self.driver.q, Box(median, half_width))
        nominal = exclusion_loss(margins(self.driver.q(median)), regrets)
        return nominal + _ROBUST_WEIGHT * exclusion_loss(worst, regrets)
