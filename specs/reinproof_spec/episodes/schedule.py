"""Spreads episodes over the workers, in batches whose size changes nothing but the speed."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.episodes.attacker import Attack, AttackBatch
from reinproof_spec.episodes.rollout import ROUNDING, Rollouts
from reinproof_spec.episodes.streams import Stream, require_known_streams
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import RewardQuery, Spec
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import fit_policy
from reinproof_spec.simulators.adapters import AdapterFactory, adapter_for
from reinproof_spec.simulators.facts import inspect_simulator

if TYPE_CHECKING:
    from reinproof_spec.executors import Executor
    from reinproof_spec.problem import Problem

Indices = Sequence[int] | Integers

_NUMBERS_PER_BATCH = 2**19


class Episodes:
    """The episodes of a `certify-reward` spec, under its own seed or another.

    Making one checks all that can be checked without playing: the stages against the simulator's spaces, the
    horizon against its time limit, and the declared lowest return against the true one.
    """

    def __init__(
        self,
        problem: Problem,
        workers: Executor,
        seed: int | None = None,
        should_stop: Callable[[], bool] = lambda: False,
        adapt: AdapterFactory = adapter_for,
    ) -> None:
        spec = problem.spec
        if not (isinstance(spec, Spec) and isinstance(spec.query, RewardQuery)):
            raise InputError(f"{spec.path} is not a certify-reward spec, so it has no episodes")
        require_known_streams()
        self.spec, self.query = spec, spec.query
        self._workers, self._should_stop = workers, should_stop
        self.facts = facts = inspect_simulator(spec.environment, workers, should_stop)
        facts.require_horizon(self.query.horizon, self.query.place)
        self._require_true_floor()

        space = facts.observation_space
        self.sensors = space.low.size
        policy = fit_policy(spec.policy, problem.models, space, facts.action_space)
        self.models, self.decoder = problem.models, policy.decoder
        limits = FrameLimits.of(spec.perturbation, space)
        seed = self.query.seed if seed is None else seed
        self.rollouts = Rollouts(spec, self.query, policy, limits, seed, adapt, facts.has_array_dynamics)
        self.prefer_batches_of(facts.preferred_batch_size)

    def prefer_batches_of(self, size: int) -> None:
        self.batch_size = max(1, min(size, _NUMBERS_PER_BATCH // self.rollouts.policy.widest))

    @property
    def uses_array_dynamics(self) -> bool:
        return self.rollouts.array_dynamics

    def on_library(self) -> Episodes:
        """The same episodes, played on the simulator's own library and never on a copy of it."""
        return self.played_by(replace(self.rollouts, adapt=adapter_for, array_dynamics=False))

    def played_by(self, rollouts: Rollouts) -> Episodes:
        episodes = copy.copy(self)
        episodes.rollouts = rollouts
        return episodes

    @property
    def slopes_shape(self) -> tuple[int, int]:
        scores = self.decoder.score_count
        return scores, 0 if self.spec.perturbation.norm == "l0" else self.sensors

    def batches(self, stream: Stream, indices: Indices, plan: AttackBatch | None = None) -> Iterator[Floats]:
        """The returns of these episodes, in order and in pieces. `plan` has a row for each."""
        workers, count = self._workers.count, len(indices)
        pieces = min(count, workers * math.ceil(count / (workers * self.batch_size)))
        edges = (count * piece // max(pieces, 1) for piece in range(pieces + 1))
        parts = ((np.asarray(indices[a:b], np.int64), plan and plan[a:b]) for a, b in pairwise(edges))
        return self._workers.map(partial(_play, self.rollouts, stream), parts, self._should_stop)

    def returns(self, stream: Stream, indices: Indices, plan: AttackBatch | None = None) -> Floats:
        return np.concatenate([np.zeros(0), *self.batches(stream, indices, plan)])

    def attacked(
        self, stream: Stream, attack: Attack, radii: Sequence[float] | Floats, indices: Indices
    ) -> Floats:
        """The returns of the same episodes under each budget: [radii, episodes]."""
        budgets = np.repeat(np.asarray(radii, np.float64), len(indices))
        if attack.slopes.shape != self.slopes_shape:
            raise InputError(
                f"the attack's slopes have shape {list(attack.slopes.shape)}, not {list(self.slopes_shape)}"
            )
        if not (1 <= attack.attack_steps <= self.query.horizon and (budgets >= 0).all()):
            raise InputError("an attack needs from 1 to `horizon` attack steps, and a budget of at least 0")
        attack_steps, thresholds = (
            np.full(len(budgets), attack.attack_steps),
            np.full(len(budgets), attack.threshold),
        )
        plan = AttackBatch(attack.slopes, budgets, attack_steps, thresholds)
        return self.returns(stream, np.tile(indices, len(radii)), plan).reshape(len(radii), len(indices))

    def _require_true_floor(self) -> None:
        query = self.query
        floor = 0 if query.event else self.facts.return_floor(query.horizon, query.discount)
        low = query.return_range[0]
        if floor is not None and low > floor + ROUNDING * abs(floor):
            raise InputError(
                f"return-range starts at {low:.10g}, but an attacked episode can return as little as "
                f"{floor:.10g}; a bound holds only if the range starts at or below that",
                query.place,
            )


def _play(rollouts: Rollouts, stream: Stream, part: tuple[Integers, AttackBatch | None]) -> Floats:
    return rollouts.play(stream, *part)
