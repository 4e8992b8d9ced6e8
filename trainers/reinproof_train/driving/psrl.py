"""The methods of Wu, Sibai and Vorobeychik, "Certifying Safety in Reinforcement Learning under Adversarial
Perturbation Attacks": DDQN on the true state, then perception, then one of four robust variants.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from reinproof_train import config
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.episodes import BehaviourPolicy
from reinproof_train.driving.layers import Box, propagate
from reinproof_train.driving.losses import (
    box_state_loss,
    pgd_attack,
    radial_loss,
    ramped_radius,
    state_loss,
)
from reinproof_train.driving.method import DrivingMethod
from reinproof_train.method import Objective, Round, Task
from reinproof_train.networks import TargetNetwork
from reinproof_train.replay_buffer import Batch
from reinproof_train.td_learning import double_q_loss, double_q_targets, epsilon_at, td_loss

_NOMINAL_WEIGHT = 0.8  # RADIAL's kappa; the paper gives none


class StateDqn(DrivingMethod[config.StateDqn]):
    def __init__(self, settings: config.StateDqn, task: Task, driver: Driver) -> None:
        super().__init__(settings, task, driver)
        self.target = TargetNetwork(driver.q, settings.target_rate)

    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.q.parameters()

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy("true state", epsilon_at(self.settings, current.fraction()))

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        return double_q_loss(self.settings, self.driver.q, self.target, batch)

    def after_update(self) -> None:
        self.target.polyak_update()


class Perception(DrivingMethod[config.Perception]):
    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.perception_parameters()

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy("true state", epsilon_at(self.settings, current.fraction()))

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        return state_loss(self.driver.perceive(batch["frame"], batch["recent"]), batch["state"])


class RobustVariant(DrivingMethod[config.Robust]):
    """Goes on with `dqn`'s double DQN, now from images, and adds an adversarial loss."""

    def __init__(self, settings: config.Robust, task: Task, driver: Driver, dqn: config.StateDqn) -> None:
        super().__init__(settings, task, driver)
        self.dqn, self.target = dqn, TargetNetwork(driver, dqn.target_rate)

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy("perception", self.settings.explore)

    def after_update(self) -> None:
        self.target.polyak_update()

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        seen = batch["next_frame"].float(), batch["next_recent"]
        return double_q_targets(self.dqn, batch, self.driver(*seen), self.target(*seen))

    def box(self, batch: Batch, fraction: float) -> Box:
        return self.driver.estimate_box(
            batch["frame"], batch["recent"], ramped_radius(self.settings, fraction)
        )

    def q_loss(self, estimates: Tensor, box: Box, batch: Batch) -> Tensor:
        """The TD loss at the estimates, and RADIAL's over their box."""
        scores = self.driver.q(estimates)
        nominal = td_loss(scores, batch, self.targets(batch))
        return _mixed(nominal, radial_loss(scores, propagate(self.driver.q, box)))


class At(RobustVariant):
    """The TD loss, and the same at frames that PGD has moved to lower the softmax policy's Q value."""

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        frames, recent, targets = batch["frame"], batch["recent"], self.targets(batch)
        scores = self.driver(frames, recent)
        policy = scores.detach().softmax(1)

        def harm(points: Tensor) -> Tensor:
            return -(policy * self.driver(points, recent)).sum()

        attacked = pgd_attack(harm, frames, ramped_radius(self.settings, fraction), "linf")
        return _mixed(td_loss(scores, batch, targets), td_loss(self.driver(attacked, recent), batch, targets))


class Radial(RobustVariant):
    """Perception and Q learn as one network."""

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        estimates = self.driver.perceive(batch["frame"], batch["recent"])
        return self.q_loss(estimates, self.box(batch, fraction), batch)


class PsrlAt(RobustVariant):
    """Perception learns from its supervised losses alone, and Q from what perception gives it."""

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        estimates, box = self.driver.perceive(batch["frame"], batch["recent"]), self.box(batch, fraction)
        supervised = _mixed(state_loss(estimates, batch["state"]), box_state_loss(box, batch["state"]))
        return supervised + self.q_loss(estimates.detach(), Box(*map(Tensor.detach, box)), batch)


class PsrlHybrid(Radial):
    """After each RADIAL update, perception makes a second on the same batch, on its box's error alone."""

    def __init__(self, settings: config.Robust, task: Task, driver: Driver, dqn: config.StateDqn) -> None:
        super().__init__(settings, task, driver, dqn)
        self.objectives.append(
            Objective(self.box_loss, driver.perception_parameters(), settings.weight_decay)
        )

    def box_loss(self, batch: Batch, fraction: float) -> Tensor:
        return box_state_loss(self.box(batch, fraction), batch["state"])


def _mixed(nominal: Tensor, adversarial: Tensor) -> Tensor:
    return torch.lerp(adversarial, nominal, _NOMINAL_WEIGHT)
