"""One round's data: the states that the policy meets, and what each action costs where it has failed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reinproof.workers import Workers
from reinproof_spec.arrays import Array, Integers
from reinproof_train.hardening.episodes import Arena, Games, Path, Played
from reinproof_train.replay_buffer import Columns

_STATES_OF_A_FAILURE = 6


@dataclass(frozen=True, eq=False)
class Scout:
    """Plays one set of weights. Its work units depend on its generator alone, and not on the workers."""

    arena: Arena
    workers: Workers
    weights: Array
    radius: float
    lookahead: int
    random: np.random.Generator

    def unattacked(self, seeds: Sequence[int]) -> list[Played]:
        steps = np.full(len(seeds), self.arena.most_steps)
        return self._play([Path(seed) for seed in seeds], steps, 0, is_judged=False)

    def attacked(self, seeds: Sequence[int], boldness: float) -> list[Played]:
        """Under `boldness` times the radius. A random attack needs more than the best one does."""
        steps = np.full(len(seeds), self.arena.query.horizon + self.lookahead // 2)
        return self._play([Path(seed) for seed in seeds], steps, boldness * self.radius)

    def replayed(self, paths: Sequence[Path]) -> list[Played]:
        return self._play(paths, np.array([len(path.actions) for path in paths], int), 0)

    def costs_before(
        self, counterexamples: Sequence[Played], others: Sequence[Played], steps: int
    ) -> Columns:
        """The last states of the failures, with a cost for each action, within a budget of simulator steps.

        An action costs 1 if it fails at once, less if the attacked policy fails later, and 0 if that survives
        the lookahead. A state's least cost is taken off, since what no action avoids says nothing of any.
        A counterexample's own actions are known to fail, even where the lookahead's attack is too weak.
        """
        states = self._affordable([it for it in (*counterexamples, *others) if it.has_failed], steps)
        is_proved = {it.path for it in counterexamples}
        choices = self.arena.reach.controller.action_count
        inputs = np.array([it.inputs[step] for it, step in states], np.float32)
        inputs = inputs.reshape(len(states), self.arena.reach.controller.input_size)
        is_legal = self.arena.reach.legal(inputs)
        trials = np.argwhere(is_legal).tolist()
        scripts = [Path(states[at][0].path.seed, _before(*states[at], action)) for at, action in trials]
        begun = np.array([len(script.actions) for script in scripts], int)
        outcomes = self._play(scripts, begun + self.lookahead - 1, self.radius, keeps_inputs=False)
        costs = np.zeros((len(states), choices), np.float32)
        for (at, action), outcome in zip(trials, outcomes, strict=True):
            failure, step = states[at]
            is_known = failure.path in is_proved and action == failure.path.actions[step]
            known = [outcome, failure] if is_known else [outcome]
            delays = [len(it.path.actions) - step - 1 for it in known if it.has_failed]
            costs[at, action] = 1 - min(delays, default=self.lookahead) / self.lookahead
        least = np.where(is_legal, costs, 1).min(1, keepdims=True)
        return {"inputs": inputs, "costs": (costs - least).clip(min=0)}

    def _affordable(self, failures: Sequence[Played], steps: int) -> list[tuple[Played, int]]:
        """Earlier failures in the list come first. Of a long lookahead, a few states are taken at random."""
        states: list[tuple[Played, int]] = []
        for failure in failures:
            last = np.arange(len(failure.path.actions))[-self.lookahead :]
            for step in self.random.permutation(last)[:_STATES_OF_A_FAILURE].tolist():
                if steps <= 0:
                    return states
                states.append((failure, step))
                steps -= (step + self.lookahead) * self.arena.reach.controller.action_count
        return states

    def _play(
        self,
        scripts: Sequence[Path],
        last_steps: Integers,
        radius: float,
        *,
        is_judged: bool = True,
        keeps_inputs: bool = True,
    ) -> list[Played]:
        size = self.arena.batch_size
        units = [
            Games(
                self.arena,
                self.weights,
                radius,
                scripts[first : first + size],
                last_steps[first : first + size],
                int(self.random.integers(2**63)),
                is_judged,
                keeps_inputs,
            )
            for first in range(0, len(scripts), size)
        ]
        return [played for unit in self.workers.map(Games.play, units) for played in unit]


def _before(failure: Played, step: int, action: int) -> tuple[int, ...]:
    return (*failure.path.actions[:step], action)
