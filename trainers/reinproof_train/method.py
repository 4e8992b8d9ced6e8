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
from reinproof_train.experience import Batch, Columns, Experience

Figures = dict[str, float]
Settings = TypeVar("Settings", bound=config.Gradient)

_LARGEST_GRADIENT = 10.0


@dataclass(frozen=True)
class Task:
    """A spec, with what its simulator adds. It is all that a worker needs to play an episode."""

    spec: Spec
    decoder: ActionDecoder
    observation_shape: tuple[int, ...]
    steps: int  # the longest episode
    planner: config.Planner


@dataclass(frozen=True)
class Round:
    """Where a round stands in its phase. Shares of the phase run from 0 to 1."""

    index: int
    count: int
    seed: int
    workers: Workers
    report: Callable[[float], None]

    def share(self, of_round: float = 0) -> float:
        return (self.index + of_round) / self.count


class Method(nn.Module, ABC):
    """All that a method remembers is in its `state_dict`, so that a checkpoint can restore it."""

    @abstractmethod
    def play(self, this: Round) -> tuple[Columns, Figures]:
        """Play a round's episodes, and return what they add to the experience."""

    @abstractmethod
    def learn(self, experience: Experience, this: Round) -> Figures:
        """Improve the network."""


class GradientMethod(Method, Generic[Settings]):
    """Minimises `loss` with AdamW, at a learning rate that falls over the phase's second half."""

    def __init__(self, settings: Settings, trained: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.settings = settings
        self._trained = [parameter for parameter in trained if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._trained, weight_decay=settings.weight_decay, fused=True)

    @abstractmethod
    def loss(self, batch: Batch, share: float) -> Tensor:
        """The loss on a batch of experience, when `share` of the phase is done."""

    def after_update(self) -> None:
        """Methods with a target network move it here."""

    def learn(self, experience: Experience, this: Round) -> Figures:
        settings, losses = self.settings, []
        for update in range(settings.updates):
            share = this.share(update / settings.updates)
            self._optimizer.param_groups[0]["lr"] = settings.learning_rate * min(1, 2.02 - 2 * share)
            loss = self.loss(experience.sample(settings.batch), share)
            self._optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self._trained, _LARGEST_GRADIENT)
            self._optimizer.step()
            self.after_update()
            losses.append(loss.detach())
            if update % 50 == 0:
                this.report(share)
        if not all(parameter.isfinite().all() for parameter in self._trained):
            raise RunError(f"{settings.method} diverged in round {this.index + 1}; lower its learning-rate")
        return {"loss": torch.stack(losses).mean().item()} if losses else {}

    def get_extra_state(self) -> object:
        return self._optimizer.state_dict()

    def set_extra_state(self, state: dict[str, object]) -> None:
        self._optimizer.load_state_dict(state)
