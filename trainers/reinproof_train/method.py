"""What a training method is: a way to play episodes, and a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from reinproof.workers import Workers
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Action, Network, Spec
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.actions import ActionDecoder
from reinproof_train import config
from reinproof_train.replay_buffer import Batch, Columns, ReplayBuffer

Figures = dict[str, float]
Loss = Callable[[Batch, float], Tensor]
Settings = TypeVar("Settings", bound=config.Gradient)

_MAX_GRADIENT_NORM = 10.0


@dataclass(frozen=True)
class Task:
    """A spec and the facts about its simulator: all that a worker needs to play an episode."""

    spec: Spec
    decoder: ActionDecoder
    observation_shape: tuple[int, ...]
    steps: int  # the longest episode
    planner: config.Planner | None = None  # if a phase learns from the planner's regrets
    learns_by_td: bool = False  # if a driving phase learns by temporal differences, and so needs next states

    def stages_before_network(self) -> FittedPolicy:
        stages = [stage for stage in self.spec.policy if not isinstance(stage, Network | Action)]
        return FittedPolicy.of(stages, {}, self.observation_shape, self.decoder)


@dataclass(frozen=True)
class Round:
    """One round of a phase: collecting episodes, then learning from the buffer."""

    index: int
    count: int
    seed: int
    workers: Workers
    report: Callable[[float], None]

    def fraction(self, of_round: float = 0) -> float:
        """The fraction of the phase that is done, once `of_round` of this round is."""
        return (self.index + of_round) / self.count


class Method(nn.Module, ABC):
    """A method keeps all its state in its `state_dict`, so that a checkpoint can restore it."""

    @abstractmethod
    def play(self, current: Round) -> tuple[Columns, Figures]:
        """Play a round's episodes, and return their transitions for the replay buffer."""

    @abstractmethod
    def learn(self, buffer: ReplayBuffer, current: Round) -> Figures:
        """Improve the network."""


class Objective:
    """A loss, the parameters that it trains, and their optimiser."""

    def __init__(self, loss: Loss, trained: Iterable[nn.Parameter], weight_decay: float) -> None:
        self._loss = loss
        self.trained = [parameter for parameter in trained if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, weight_decay=weight_decay, fused=True)

    def descend(self, batch: Batch, fraction: float, learning_rate: float) -> Tensor:
        self.optimizer.param_groups[0]["lr"] = learning_rate
        loss = self._loss(batch, fraction)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.trained, _MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        return loss.detach()


class GradientMethod(Method, Generic[Settings]):
    """Minimises `loss` with AdamW, at a learning rate that falls over the phase's second half.

    A method may append further `objectives`. Each makes an update of its own on the same batch, in turn.
    """

    def __init__(self, settings: Settings, trained: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.settings = settings
        self.objectives = [Objective(self.loss, trained, settings.weight_decay)]

    @abstractmethod
    def loss(self, batch: Batch, fraction: float) -> Tensor:
        """The loss on a batch of transitions, when `fraction` of the phase is done."""

    def after_update(self) -> None:
        """Methods with a target network update it here."""

    def learn(self, buffer: ReplayBuffer, current: Round) -> Figures:
        settings, losses = self.settings, []
        for update in range(settings.updates):
            fraction = current.fraction(update / settings.updates)
            batch, rate = buffer.sample(settings.batch), settings.learning_rate * min(1, 2.02 - 2 * fraction)
            losses += [objective.descend(batch, fraction, rate) for objective in self.objectives]
            self.after_update()
            if update % 50 == 0:
                current.report(fraction)
        if not all(
            weights.isfinite().all() for objective in self.objectives for weights in objective.trained
        ):
            raise RunError(
                f"{settings.method} diverged in round {current.index + 1}; lower its learning-rate"
            )
        return {"loss": torch.stack(losses).sum().item() / settings.updates} if losses else {}

    def get_extra_state(self) -> object:
        return [objective.optimizer.state_dict() for objective in self.objectives]

    def set_extra_state(self, states: list[dict[str, object]]) -> None:
        for objective, state in zip(self.objectives, states, strict=True):
            objective.optimizer.load_state_dict(state)
