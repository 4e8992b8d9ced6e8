"""Mapping a game, and distilling the map's best play into a network that sees only noisy screens."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_train import config
from reinproof_train.games.game_map import OFF_MAP, GameMap, explore
from reinproof_train.games.player import Player
from reinproof_train.method import Figures, GradientMethod, Method, Round, Task
from reinproof_train.regret import exclusion_loss, margins
from reinproof_train.replay_buffer import Batch, Columns, ReplayBuffer

_STANDARDISING_SCREENS = 2048


@dataclass
class Game:
    """What a game's phases share."""

    task: Task
    player: Player
    map: GameMap | None = None

    def inputs(self, nodes: Array) -> Tensor:
        """What the network sees at these nodes, after the spec's noise. It draws on torch's generator."""
        assert self.map
        noise = FreshNoise(int(torch.randint(2**62, ())))
        stages = Policy(self.task.stages_before_network(), noise, in_float64=False)
        seen = stages.outputs(self.map.screens[self.map.screen_of[nodes]])
        return torch.from_numpy(seen).to(self.player.gain)


class Mapping(Method):
    def __init__(self, settings: config.Map, game: Game) -> None:
        super().__init__()
        self.settings, self.game, self.player = settings, game, game.player

    def play(self, current: Round) -> tuple[Columns, Figures]:
        task = self.game.task
        found = explore(
            task.spec.environment, task.steps, self.settings.width, current.workers, current.report
        )
        if not found.rewards.any():
            cause = f"the map holds no reward in {task.steps} steps, so there is nothing to learn"
            raise InputError(f"{cause}: lengthen the horizon, or raise map's width", task.spec.query.place)
        self.game.map = found
        return {}, {"best return": float(found.action_values(slip=0)[0].max())}

    def learn(self, buffer: ReplayBuffer, current: Round) -> Figures:
        assert self.game.map
        nodes = torch.randint(len(self.game.map.step_of), (_STANDARDISING_SCREENS,)).numpy()
        self.player.standardise_to(self.game.inputs(nodes))
        return {}

    def get_extra_state(self) -> object:
        return [torch.from_numpy(part) for part in self.game.map or ()]

    def set_extra_state(self, parts: list[Tensor]) -> None:
        self.game.map = GameMap(*(part.numpy() for part in parts))


class MapDistil(GradientMethod[config.MapDistil]):
    """DAgger on the map: its best player walks the first round, and the student the rest.

    The buffer holds only the nodes that were visited, so each update draws new noise.
    """

    def __init__(self, settings: config.MapDistil, game: Game) -> None:
        super().__init__(settings, game.player.parameters())
        assert game.map
        self.game, self.map, self.player = game, game.map, game.player
        values = game.map.action_values(settings.explore)
        self._regrets = (values.max(1, keepdims=True) - values).astype(np.float32)

    @torch.no_grad()
    def play(self, current: Round) -> tuple[Columns, Figures]:
        if not (episodes := self.settings.episodes):
            return {}, {}
        random, nodes = np.random.default_rng(current.seed), np.zeros(episodes, np.int64)
        visited, total = [], 0.0
        while len(nodes):
            visited.append(nodes)
            scores = (
                self.player(self.game.inputs(nodes)).cpu().numpy() if current.index else -self._regrets[nodes]
            )
            is_random = random.random(len(nodes)) < self.settings.explore
            actions = np.where(is_random, random.integers(scores.shape[1], size=len(nodes)), scores.argmax(1))
            total += self.map.rewards[nodes, actions].sum()
            nodes = self.map.successors[nodes, actions]
            nodes = nodes[nodes != OFF_MAP]
        rows = np.concatenate(visited)
        return {"node": rows, "regret": self._regrets[rows]}, {"return": float(total) / episodes}

    def loss(self, batch: Batch, fraction: float) -> Tensor:
        scores = self.player(self.game.inputs(batch["node"].cpu().numpy()))
        return exclusion_loss(margins(scores), batch["regret"])
