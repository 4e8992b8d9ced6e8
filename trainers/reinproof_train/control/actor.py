"""The control methods' network, and the rollouts that collect its transitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from reinproof.simulators import fast_adapter_for
from reinproof_spec.arrays import Array
from reinproof_spec.language.spec import History
from reinproof_spec.language.stages import find_stage
from reinproof_spec.policy.actions import ContinuousDecoder
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.simulators import open_batch
from reinproof_train.loop import derive_seed
from reinproof_train.method import Figures, Round, Task
from reinproof_train.networks import frozen_copy, mlp
from reinproof_train.replay_buffer import Columns, join

Values = TypeVar("Values", Array, Tensor)

_MIN_STD = 0.02
_CHUNKS = 8  # fixed, so that the episodes do not depend on the number of workers
_HELD_STEPS = 20


@dataclass(frozen=True)
class InputLayout:
    """The network's input: `frames` slots of `slot` numbers, the last `one_hot` of which mark an action."""

    frames: int
    slot: int
    one_hot: int

    @staticmethod
    def of(task: Task) -> "InputLayout":
        before = task.stages_before_network()
        history, size = find_stage(before.declared, History), math.prod(before.output_shape)
        if not history or history.along or any(stage.only_rearranges for stage in before.stages):
            return InputLayout(1, size, 0)
        one_hot = history.with_actions * (task.decoder.choices or 0)
        return InputLayout(history.frames, size // history.frames, one_hot)

    def zero_padding(self, inputs: Values) -> Values:
        """Zero the slots that have no action, which pad the history with copies of the first frame.

        A linear filter would otherwise count that frame's noise many times, and fail early in the episode.
        """
        if not self.one_hot:
            return inputs
        slots = inputs.reshape(-1, self.frames, self.slot)
        return (slots * slots[:, :, -self.one_hot :].sum(2)[:, :, None]).reshape(-1, self.frames * self.slot)


class Actor(nn.Module):
    """Scores for discrete actions, or a continuous action, from the standardised input."""

    center: Tensor
    gain: Tensor

    def __init__(self, task: Task, hidden: Sequence[int], *, squashed: bool) -> None:
        super().__init__()
        self.layout = InputLayout.of(task)
        self.size = self.layout.frames * self.layout.slot
        self.register_buffer("center", torch.zeros(self.size))
        self.register_buffer("gain", torch.ones(self.size))
        self.layers = mlp(self.size, hidden, task.decoder.size)
        if squashed:
            self.layers.append(nn.Tanh())

    def standardise_to(self, inputs: Array) -> None:
        self.center.copy_(torch.from_numpy(inputs.mean(0)))
        self.gain.copy_(torch.from_numpy(1 / np.maximum(inputs.std(0), _MIN_STD)))

    def standardised(self, inputs: Tensor) -> Tensor:
        return (self.layout.zero_padding(inputs) - self.center) * self.gain

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(self.standardised(inputs))


def play_round(
    task: Task, actor: Actor, episodes: int, explore: float, current: Round
) -> tuple[Columns, Figures]:
    player = frozen_copy(actor).cpu()
    seeds = np.array([derive_seed(current.seed, episode) for episode in range(episodes)])
    chunks = [chunk.tolist() for chunk in np.array_split(seeds, _CHUNKS) if len(chunk)]
    columns = join(current.workers.map(lambda chunk: play(task, player, chunk, explore), chunks))
    return columns, {"return": float(columns["reward"].sum()) / episodes} if episodes else {}


def play(task: Task, actor: Actor, seeds: list[int], explore: float) -> Columns:
    """Transitions between the network's inputs. The action is the intended one, before any random-action."""
    decoder, random = task.decoder, np.random.default_rng([1, *seeds])
    policy = Policy(task.stages_before_network(), FreshNoise(derive_seed(seeds)), in_float64=False)
    simulator = open_batch(task.spec.environment, fast_adapter_for)
    observations = simulator.reset(seeds).observation
    inputs = policy.outputs(observations).astype(np.float32)
    live, steps = np.arange(len(seeds)), []
    for step in range(task.steps):
        outputs = actor(torch.from_numpy(inputs)).numpy()
        if isinstance(decoder, ContinuousDecoder):
            # Independent noise averages out in a system with inertia, so a random action is held.
            if step % _HELD_STEPS == 0:
                exploring = random.random((len(seeds), 1)) < explore
                held = random.uniform(-1, 1, (len(seeds), decoder.size)).astype(np.float32)
            action = np.where(exploring[live], held[live], outputs)
            intended = decoder.decide(action)
        else:
            random_actions = random.integers(decoder.size, size=len(live))
            action = intended = np.where(
                random.random(len(live)) < explore, random_actions, outputs.argmax(1)
            )
        after = simulator.step(decoder.for_simulator(policy.execute(intended)))
        next_state = policy.outputs(after.observation).astype(np.float32)
        steps.append(
            {
                "observation": observations.reshape(len(live), -1),
                "state": inputs,
                "action": action,
                "reward": after.reward.astype(np.float32),
                "next_state": next_state,
                "terminated": np.array(after.terminated),
            }
        )
        running = ~(after.terminated | after.truncated)
        if not running.any():
            break
        simulator.keep(running)
        policy.keep(running)
        observations, inputs, live = after.observation[running], next_state[running], live[running]
    return join(steps)
