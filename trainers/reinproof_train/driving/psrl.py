"""The methods of Wu, Sibai and Vorobeychik, "Certifying Safety in Reinforcement Learning under Adversarial
Perturbation Attacks": DDQN on the true state, then perception, then one of four robust variants.

The variants train on stored experience, where a TD loss would drift, so their nominal loss is the
cross-entropy to the action that the finished DDQN takes on the true state.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from reinproof.bounds import Region
from reinproof_train import config
from reinproof_train.driving.driver import Driver
from reinproof_train.driving.episodes import BehaviourPolicy
from reinproof_train.driving.losses import (
    box_state_loss,
    pgd_attack,
    ramped_radius,
    separation_loss,
    state_loss,
)
from reinproof_train.driving.method import DrivingMethod
from reinproof_train.method import Round, Task
from reinproof_train.networks import frozen_copy, polyak_update
from reinproof_train.replay_buffer import Batch
from reinproof_train.td_learning import double_q_loss, epsilon_at

_ROBUST_WEIGHT = 0.5
_STATE_WEIGHT = 10


class StateDqn(DrivingMethod[config.StateDqn]):
    def __init__(self, settings: config.StateDqn, task: Task, driver: Driver) -> None:
        super().__init__(settings, task, driver)
        self.target = frozen_copy(driver.q)

    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.q.parameters()

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy("true state", epsilon_at(self.settings, current.fraction()))

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        return double_q_loss(self.settings, self.driver.q, self.target, batch)

    def after_update(self) -> None:
        polyak_update(self.target, self.driver.q, self.settings.target_rate)


class Perception(DrivingMethod[config.Perception]):
    @staticmethod
    def trained(driver: Driver) -> Iterable[nn.Parameter]:
        return driver.perception_parameters()

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy("true state", self.settings.explore)

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        return state_loss(self.driver.perceive(batch["frame"], batch["recent"]), batch["state"])


class _RobustVariant(DrivingMethod[config.Robust]):
    def __init__(self, settings: config.Robust, task: Task, driver: Driver) -> None:
        super().__init__(settings, task, driver)
        self.reference = frozen_copy(driver.q)

    def behaviour(self, current: Round) -> BehaviourPolicy:
        return BehaviourPolicy("perception", self.settings.explore)

    def actions(self, batch: Batch) -> Tensor:
        return self.reference(batch["state"]).argmax(1)

    def box(self, batch: Batch, fraction: float) -> Region:
        return self.driver.estimate_box(
            batch["frame"], batch["recent"], ramped_radius(self.settings, fraction)
        )

    def radial_loss(self, scores: Tensor, box: Region, actions: Tensor) -> Tensor:
        return cross_entropy(scores, actions) + _ROBUST_WEIGHT * separation_loss(
            self.driver.bounded_q(), box, actions
        )


class At(_RobustVariant):
    """Adversarial training, on frames that PGD has perturbed to change the policy's action."""

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        frames, recent, actions = batch["frame"], batch["recent"], self.actions(batch)
        scores = self.driver(frames, recent)

        def objective(points: Tensor) -> Tensor:
            return cross_entropy(self.driver(points, recent), scores.argmax(1))

        attacked = pgd_attack(objective, frames, ramped_radius(self.settings, fraction), "linf")
        return cross_entropy(scores, actions) + _ROBUST_WEIGHT * cross_entropy(
            self.driver(attacked, recent), actions
        )


class Radial(_RobustVariant):
    """IBP through perception and Q as one network."""

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        scores = self.driver(batch["frame"], batch["recent"])
        return self.radial_loss(scores, self.box(batch, fraction), self.actions(batch))


class PsrlAt(_RobustVariant):
    """Perception learns from its supervised losses alone, and Q from the boxes that perception gives it."""

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        states, box = batch["state"], self.box(batch, fraction)
        estimates = self.driver.perceive(batch["frame"], batch["recent"])
        with torch.no_grad():
            given = Region.box(box.lower.clone(), box.upper.clone())
        control = self.radial_loss(self.driver.q(estimates.detach()), given, self.actions(batch))
        return control + _STATE_WEIGHT * (state_loss(estimates, states) + box_state_loss(box, states))


class PsrlHybrid(_RobustVariant):
    """RADIAL end to end, and perception's robust supervised loss on the same batch."""

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        scores, box = self.driver(batch["frame"], batch["recent"]), self.box(batch, fraction)
        return self.radial_loss(scores, box, self.actions(batch)) + _STATE_WEIGHT * box_state_loss(
            box, batch["state"]
        )
