"""Episodes under attack, and the lookahead that says which actions lead to a failure.

A state is reached again by replaying its actions from its seed, so any simulator serves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from reinproof.bounds import Network
from reinproof_spec.arrays import Array, Booleans, Integers
from reinproof_spec.controller import Controller
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.language.status import Status, judge
from reinproof_spec.simulators.adapters import AdapterFactory
from reinproof_spec.simulators.batch import Steps, open_batch
from reinproof_train.hardening.tunable import Reach, TunablePolicy, descend

_CHANGE_OF_AIM = 0.3  # the chance, at each step, that the attacker wants another action


class Path(NamedTuple):
    seed: int
    actions: tuple[int, ...] = ()


class Played(NamedTuple):
    path: Path
    has_failed: bool
    inputs: Array  # the policy's input before each action, if it was asked for


@dataclass(frozen=True, eq=False)
class Arena:
    """All that a worker needs to play, apart from the weights."""

    environment: Environment
    query: SafetyQuery
    adapt: AdapterFactory
    policy: TunablePolicy
    reach: Reach
    most_steps: int
    batch_size: int


@dataclass(frozen=True, eq=False)
class Games:
    """A work unit. Each row follows its script, and then the policy under attack, until its last step.

    The attacker pushes towards one action for a while, beginning with the script's last. A row that
    `is_judged` ends at its first failure, or in the goal.
    """

    arena: Arena
    weights: Array
    radius: float
    scripts: Sequence[Path]
    last_steps: Integers
    seed: int
    is_judged: bool
    keeps_inputs: bool

    def play(self) -> list[Played]:
        arena, count = self.arena, len(self.scripts)
        controller, random = arena.reach.controller, np.random.default_rng(self.seed)
        network = arena.policy.network(torch.from_numpy(self.weights))
        actions = np.full((count, self.last_steps.max()), -1)
        aims = random.integers(controller.action_count, size=count)
        for row, (_, script) in enumerate(self.scripts):
            actions[row, : len(script)], aims[row] = script, script[-1] if script else aims[row]
        lengths, has_failed, live = np.zeros(count, int), np.zeros(count, bool), np.arange(count)
        seen: list[list[Array]] = [[] for _ in range(count)]
        simulator = open_batch(arena.environment, arena.adapt)
        latest = simulator.reset([script.seed for script in self.scripts])
        inputs = first_inputs(controller, latest)
        for step in range(actions.shape[1] + 1):
            has_failed[live], is_over = self._judge(latest, step)
            lengths[live], going = step, ~is_over & (step < self.last_steps[live])
            if not going.any():
                break
            if not going.all():
                live, inputs = live[going], inputs[going]
                simulator.keep(going)
            if (is_free := actions[live, step] < 0).any():
                free = live[is_free]
                actions[free, step] = self._act(network, inputs[is_free], aims[free])
                changes = free[random.random(len(free)) < _CHANGE_OF_AIM]
                aims[changes] = random.integers(controller.action_count, size=len(changes))
            for row, each in zip(live.tolist(), inputs, strict=True) if self.keeps_inputs else ():
                seen[row].append(each)
            latest = simulator.step(actions[live, step])
            inputs = next_inputs(controller, inputs, actions[live, step], latest)
        return [
            Played(
                Path(script.seed, tuple(actions[row, : lengths[row]].tolist())),
                bool(has_failed[row]),
                np.array(seen[row], np.float32).reshape(-1, controller.input_size),
            )
            for row, script in enumerate(self.scripts)
        ]

    def _judge(self, latest: Steps, step: int) -> tuple[Booleans, Booleans]:
        """Which rows have failed, and which are over.

        A policy cannot tell the horizon, so an unsafe state beyond it counts too. An end beyond it does not.
        """
        query, has_ended = self.arena.query, latest.terminated | latest.truncated
        if not self.is_judged:
            return np.zeros_like(has_ended), has_ended
        status = judge(query, latest.state, step, latest.terminated)
        has_failed = status < Status.DONE if step <= query.horizon else status == Status.UNSAFE
        return has_failed, has_failed | has_ended | ((status == Status.DONE) & bool(query.goal))

    def _act(self, network: Network, inputs: Array, aims: Integers) -> Integers:
        reach, seen = self.arena.reach, torch.from_numpy(inputs)
        is_illegal = torch.from_numpy(~reach.legal(inputs))
        best = network(seen).masked_fill(is_illegal, -torch.inf).argmax(1)
        if self.radius and (rows := (best != torch.from_numpy(aims)).nonzero()[:, 0]).numel():
            each = torch.eye(is_illegal.shape[1])
            leads = each[best[rows]] - each[torch.from_numpy(aims)[rows]]
            shown = descend(network, reach.region(seen[rows], self.radius), leads, seen[rows])
            best[rows] = network(shown).masked_fill(is_illegal[rows], -torch.inf).argmax(1)
        return best.numpy()


def first_inputs(controller: Controller, latest: Steps) -> Array:
    """`FrameStack.inputs` at the start of each episode of a batch."""
    inputs = np.zeros((len(latest.observation), controller.input_size), np.float32)
    slots = controller.split(inputs)
    slots.padding[:] = 1
    if controller.history.pad == "first":
        slots.frames[:] = latest.observation.reshape(len(inputs), 1, -1)
    return next_inputs(controller, inputs, None, latest)


def next_inputs(controller: Controller, inputs: Array, actions: Integers | None, latest: Steps) -> Array:
    """The same, one step later."""
    slot = controller.input_size // controller.frames
    later = np.hstack([inputs[:, slot:], np.zeros_like(inputs[:, :slot])])
    slots = controller.split(later)
    slots.frames[:, -1] = latest.observation.reshape(len(inputs), -1)
    if controller.history.with_actions and actions is not None:
        slots.actions[:, -1] = controller.decoder.encode(actions)
    slots.states[:] = 0
    slots.states[:, -1] = controller.fitted.read_states(latest.state, len(inputs))
    return later
