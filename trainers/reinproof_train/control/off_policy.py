"""DQN and DDPG, with the noise that the certificate relies on applied throughout training.

This follows Mu et al., "Reward Certification for Policy Smoothed Reinforcement Learning".
"""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from reinproof_train import config
from reinproof_train.control.actor import Actor, play_round
from reinproof_train.method import Figures, GradientMethod, Round, Task
from reinproof_train.networks import TargetNetwork, mlp
from reinproof_train.replay_buffer import Batch, Columns
from reinproof_train.td_learning import double_q_loss, epsilon_at, td_target

Settings = TypeVar("Settings", bound=config.TemporalDifference)

_CRITIC_HIDDEN = (128, 128)
_SATURATION_COST = 0.01  # keeps the final tanh from saturating


class _OffPolicy(GradientMethod[Settings]):
    def __init__(self, settings: Settings, task: Task, actor: Actor, value: nn.Module) -> None:
        super().__init__(settings, nn.ModuleList([actor, value]).parameters())
        self.task, self.actor, self.value = task, actor, value
        self.target = TargetNetwork(value, settings.target_rate)

    def play(self, current: Round) -> tuple[Columns, Figures]:
        explore = epsilon_at(self.settings, current.fraction())
        columns, figures = play_round(self.task, self.actor, self.settings.episodes, explore, current)
        if bool((self.actor.gain == 1).all()):
            self.actor.standardise_to(columns["state"])
            self.target.copy.load_state_dict(self.value.state_dict())
        return columns, figures

    def after_update(self) -> None:
        self.target.polyak_update()


class Dqn(_OffPolicy[config.Dqn]):
    def __init__(self, settings: config.Dqn, task: Task, actor: Actor) -> None:
        super().__init__(settings, task, actor, actor)

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        return double_q_loss(self.settings, self.actor, self.target, batch)


class Ddpg(_OffPolicy[config.Ddpg]):
    def __init__(self, settings: config.Ddpg, task: Task, actor: Actor) -> None:
        critic = mlp(actor.size + task.decoder.size, _CRITIC_HIDDEN, 1).to(actor.gain.device)
        super().__init__(settings, task, actor, critic)
        self.target_actor = TargetNetwork(actor.layers, settings.target_rate)

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        state, next_state = (
            self.actor.standardised(batch["state"]),
            self.actor.standardised(batch["next_state"]),
        )
        with torch.no_grad():
            next_values = self.target(torch.cat([next_state, self.target_actor(next_state)], 1))[:, 0]
        values = self.value(torch.cat([state, batch["action"]], 1))[:, 0]
        critic_loss = nn.functional.mse_loss(values, td_target(self.settings, batch, next_values))

        pre_tanh = self.actor.layers[:-1](state)
        fixed_critic = {name: weights.detach() for name, weights in self.value.named_parameters()}
        q_values = functional_call(self.value, fixed_critic, torch.cat([state, pre_tanh.tanh()], 1))
        return critic_loss - q_values.mean() + _SATURATION_COST * pre_tanh.square().mean()

    def after_update(self) -> None:
        super().after_update()
        self.target_actor.polyak_update()
