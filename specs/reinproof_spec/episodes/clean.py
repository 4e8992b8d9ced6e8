"""Whole episodes with no attack, which every closed-loop certificate records (docs/format/certificate.md).

The networks have their float64 meaning, so a near-tie falls the same way on every CPU and in every batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_spec.episodes.streams import require_known_streams
from reinproof_spec.language.spec import Median, Spec
from reinproof_spec.limits import STEPS_WITHOUT_A_LIMIT
from reinproof_spec.policy import FittedPolicy, fit_policy
from reinproof_spec.policy.pipeline import Policy
from reinproof_spec.simulators.adapters import AdapterFactory, adapter_for
from reinproof_spec.simulators.batch import open_batch

if TYPE_CHECKING:
    from reinproof_spec.problem import Problem
    from reinproof_spec.simulators import SimulatorFacts

MOST_DRAWS = 101  # of a median: with thousands, whole episodes would cost far more than the proof


@dataclass(frozen=True, eq=False)
class CleanRollouts:
    """All that defines the episodes. `adapt` and `array_dynamics` change only the speed."""

    spec: Spec
    policy: FittedPolicy
    most_steps: int
    array_dynamics: bool
    adapt: AdapterFactory

    @classmethod
    def of(
        cls, problem: Problem, facts: SimulatorFacts, adapt: AdapterFactory = adapter_for
    ) -> CleanRollouts:
        spec = cast(Spec, problem.spec)
        stages = [
            replace(stage, draws=min(stage.draws, MOST_DRAWS)) if isinstance(stage, Median) else stage
            for stage in spec.policy
        ]
        policy = fit_policy(stages, problem.models, facts.observation_space, facts.action_space)
        return cls(spec, policy, facts.time_limit or STEPS_WITHOUT_A_LIMIT, facts.has_array_dynamics, adapt)

    def split(self, seeds: Sequence[int], workers: int) -> list[Integers]:
        """Work units. A step of the array dynamics costs the same for one episode as for all."""
        return np.array_split(seeds, 1 if self.array_dynamics else min(workers, len(seeds)))

    def play(self, seeds: Integers) -> tuple[Floats, Integers]:
        """The undiscounted return and the length of the episode that each seed begins."""
        require_known_streams()
        simulator = open_batch(self.spec.environment, self.adapt, array_dynamics=self.array_dynamics)
        noise = _SeededNoise(seeds)
        policy = Policy(self.policy, noise, in_float64=True)
        returns, steps, live = np.zeros(len(seeds)), np.zeros(len(seeds), np.int64), np.arange(len(seeds))
        latest, going = simulator.reset(seeds), np.ones(len(seeds), bool)
        observations = latest.observation
        for step in range(1, self.most_steps + 1):
            states = {name: latest.state[name][going] for name in self.policy.states}
            actions = policy.execute(policy.intend(observations, states))
            latest = simulator.step(policy.decoder.for_simulator(actions))
            returns[live], steps[live] = returns[live] + latest.reward, step
            observations, going = latest.observation, ~(latest.terminated | latest.truncated)
            if not going.any():
                break
            if not going.all():
                live, observations = live[going], observations[going]
                for part in (simulator, noise, policy):
                    part.keep(going)
        simulator.require_replay()
        policy.require_float32_agreed()
        return returns, steps


class _SeededNoise:
    """A generator for each episode. A median asks for several draws at once, each a row for every episode."""

    def __init__(self, seeds: Integers) -> None:
        self._generators = [np.random.Generator(np.random.Philox(key=int(seed))) for seed in seeds]

    def normal(self, rows: int, size: int) -> Floats:
        shape = rows // len(self._generators), size
        return np.stack([it.standard_normal(shape) for it in self._generators], axis=1).reshape(rows, size)

    def uniform(self, rows: int) -> Floats:
        return np.array([it.random() for it in self._generators])

    def keep(self, mask: Booleans) -> None:
        self._generators = [it for it, is_kept in zip(self._generators, mask, strict=True) if is_kept]
