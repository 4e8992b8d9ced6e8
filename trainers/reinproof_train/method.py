"""What a training method is: a way to play episodes, and a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from reinproof.workers import Workers
from reinproof_spec.errors import RunError
from reinproof_spec.language.spec import Spec
from reinproof_spec.policy.actions import ActionDecoder
from reinproof_train import config
from reinproof_train.replay_buffer import Batch, Columns, ReplayBuffer

Figures = dict[str, float]
Settings = TypeVar("Settings", bound=config.Gradient)

_MAX_GRADIENT_NORM = 10.0


@dataclass(frozen=True)
class Task:
    """A spec and the facts about its simulator: all that a worker needs to play an episode."""

    spec: Spec
    decoder: ActionDecoder
    observation_shape: tuple[int, ...]
    steps: int  # the longest episode
    planner: config.Planner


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


class GradientMethod(Method, Generic[Settings]):
    """Minimises `loss` with AdamW, at a learning rate that falls over the phase's second half."""

    def __init__(self, settings: Settings, trained: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.settings = settings
        self._trained = [parameter for parameter in trained if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._trained, weight_decay=settings.weight_decay, fused=True)

    @abstractmethod
    def loss(self, batch: Batch, fraction: float) -> Tensor:
        """The loss on a batch of transitions, when `fraction` of the phase is done."""

    def after_update(self) -> None:
        """Methods with a target network update it here."""

    def learn(self, buffer: ReplayBuffer, current: Round) -> Figures:
        settings, losses = self.settings, []
        for update in range(settings.updates):
            fraction = current.fraction(update / settings.updates)
            self._optimizer.param_groups[0]["lr"] = settings.learning_rate * min(1, 2.02 - 2 * fraction)
            loss = self.loss(buffer.sample(settings.batch), fraction)
            self._optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self._trained, _MAX_GRADIENT_NORM)
            self._optimizer.step()
            self.after_update()
            losses.append(loss.detach())
            if update % 50 == 0:
                current.report(fraction)
        if not all(parameter.isfinite().all() for parameter in self._trained):
            raise RunError(
                f"{settings.method} diverged in round {current.index + 1}; lower its learning-rate"
            )
        return {"loss": torch.stack(losses).mean().item()} if losses else {}

    def get_extra_state(self) -> object:
        return self._optimizer.state_dict()

    def set_extra_state(self, state: dict[str, object]) -> None:
        self._optimizer.load_state_dict(state)
