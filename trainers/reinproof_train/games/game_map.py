"""The states that a game without sticky actions can reach, found on the emulator's saved states.

States are merged when their step and RAM are equal. The map only teaches: a certificate plays the real game.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reinproof.workers import Workers
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators import open_simulator

OFF_MAP = -1
"""The successor where the episode ends, or leads to a state that the map had no room for."""

_STATES_PER_CHUNK = 64


class GameMap(NamedTuple):
    """Nodes are numbered in order of step, and node 0 is the start."""

    screens: Array  # the distinct observations
    screen_of: Array  # [node]
    step_of: Array  # [node]
    successors: Array  # [node, action]
    rewards: Array  # [node, action]

    def action_values(self, slip: float) -> Floats:
        """[node, action]: the return to come, for a best player who acts at random with probability `slip`.

        Without slips most actions tie. With them, the best actions leave room for a noisy student's errors.
        """
        values = np.zeros(len(self.step_of) + 1)  # OFF_MAP reads the last, which stays 0
        for step in range(self.step_of[-1], -1, -1):
            nodes = slice(*self.step_of.searchsorted([step, step + 1]))
            by_action = self.rewards[nodes] + values[self.successors[nodes]]
            values[nodes] = (1 - slip) * by_action.max(1) + slip * by_action.mean(1)
        return self.rewards + values[self.successors]


class _Outcome(NamedTuple):
    saved: Any  # an `ALEState`
    ram: bytes
    screen: Array
    reward: float = 0
    has_ended: bool = False


def explore(
    environment: Environment, steps: int, width: int, workers: Workers, report: Callable[[float], None]
) -> GameMap:
    """Search breadth first. Each step keeps the `width` states that have earned the most."""
    start = workers.submit(_start, environment).result()
    level, earned = [start], np.zeros(1)
    screen_numbers: dict[bytes, int] = {}
    screen_of, step_of, successors, rewards = [], [], [], []
    for step in range(steps):
        report(step / steps)
        screen_of += [screen_numbers.setdefault(it.screen.tobytes(), len(screen_numbers)) for it in level]
        step_of += [step] * len(level)
        saved = [state.saved for state in level]
        chunks = [saved[at : at + _STATES_PER_CHUNK] for at in range(0, len(saved), _STATES_PER_CHUNK)]
        outcomes = [it for chunk in workers.map(partial(_expand, environment), chunks) for it in chunk]
        rewards.append(np.reshape([outcome.reward for outcome in outcomes], (len(level), -1)))

        totals = (earned[:, None] + rewards[-1]).ravel()
        kept = _best_distinct(outcomes, totals, width) if step + 1 < steps else []
        level, earned = [outcomes[index] for index in kept], totals[kept]
        nodes = {state.ram: len(step_of) + index for index, state in enumerate(level)}
        successors += [OFF_MAP if it.has_ended else nodes.get(it.ram, OFF_MAP) for it in outcomes]
        if not level:
            break
    screens = np.frombuffer(bytearray().join(screen_numbers), start.screen.dtype)
    return GameMap(
        screens.reshape(-1, *start.screen.shape),
        np.array(screen_of),
        np.array(step_of),
        np.reshape(successors, (len(step_of), -1)),
        np.concatenate(rewards),
    )


def _best_distinct(outcomes: Sequence[_Outcome], totals: Floats, width: int) -> list[int]:
    first_with: dict[bytes, int] = {}
    for index in np.argsort(-totals, kind="stable").tolist():
        if not outcomes[index].has_ended:
            first_with.setdefault(outcomes[index].ram, index)
    return list(first_with.values())[:width]


def _start(environment: Environment) -> _Outcome:
    env = _emulator(environment)
    screen, _ = env.reset(seed=0)
    return _Outcome(env.unwrapped.ale.cloneState(), env.unwrapped.ale.getRAM().tobytes(), screen)


def _expand(environment: Environment, states: Sequence[Any]) -> list[_Outcome]:
    """Each action's outcome, in each state in turn."""
    env, outcomes = _emulator(environment), []
    ale = env.unwrapped.ale
    for saved in states:
        for action in range(env.action_space.n):
            ale.restoreState(saved)
            screen, reward, terminated, *_ = env.step(action)
            outcomes.append(_Outcome(ale.cloneState(), ale.getRAM().tobytes(), screen, reward, terminated))
    return outcomes


def _emulator(environment: Environment) -> Any:
    def started() -> Any:
        simulator = open_simulator(environment)
        simulator.reset(0)
        return simulator.env

    return worker_state().cache.get("mapped game", repr(environment), started)
