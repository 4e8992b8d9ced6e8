"""Plays batches of attacked runs in a worker, scores them, and turns a failure into a counterexample."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from reinproof.falsification.margins import margin
from reinproof.falsification.strategies import Envelope, Perturber, Strategies
from reinproof.simulators import fast_adapter_for
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.language.status import Status, judge, with_progress
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.simulators.batch import BatchSimulator, open_batch
from reinproof_verify.falsification.evidence import Counterexample
from reinproof_verify.falsification.replay import replay


class Objective(IntEnum):
    """Measures of how near a run came to failing. Higher is nearer."""

    MARGIN = 0  # of the unsafe set
    LATENESS = 1  # in reaching the goal
    NOVELTY = 2  # distance outside the runs with no attack, for a failure that is only a flag


@dataclass(frozen=True, eq=False)
class Outcomes:
    statuses: Integers
    scores: Floats  # [runs, objectives]
    frames: list[Floats]  # with `record`, those of the runs that were going on at each step
    actions: list[Floats]

    @property
    def failed(self) -> Integers:
        return np.flatnonzero(self.statuses < Status.DONE)


@dataclass(frozen=True, eq=False)
class Runs:
    spec: Spec
    query: SafetyQuery
    policy: FittedPolicy
    limits: FrameLimits
    seeds: Sequence[int]
    envelope: Envelope | None = None  # known once the starts have been played with no attack
    token: str = field(default_factory=secrets.token_hex)

    def play(
        self, starts: Integers, strategies: Strategies | None, radii: Floats, *, record: bool = False
    ) -> Outcomes:
        """Each argument has a row for each run. With no strategies there is no attack."""
        query, (fitted, simulator) = self.query, self._opened
        policy = Policy(fitted, FreshNoise(), in_float64=False)
        perturber = self.envelope and Perturber(
            fitted, self.spec.perturbation.norm, self.limits, self.envelope
        )
        result = Outcomes(
            np.zeros(len(starts), np.int64), np.full((len(starts), len(Objective)), -np.inf), [], []
        )
        latest, live = simulator.reset([self.seeds[start] for start in starts]), np.arange(len(starts))
        for step in range(query.horizon + 1):
            frames = latest.observation.reshape(len(live), -1).astype(np.float64)
            result.statuses[live] = judge(query, latest.state, step, latest.terminated)
            state = with_progress(latest.state, step, latest.terminated)
            scores = np.zeros((len(live), len(Objective)))
            scores[:, Objective.MARGIN] = margin(query.unsafe, state, len(live)) if query.unsafe else -np.inf
            if query.goal:  # ties in the step of arrival go to the run that is less deep in the goal
                scores[:, Objective.LATENESS] = step - np.tanh(margin(query.goal, state, len(live))) / 4
            if self.envelope:
                scores[:, Objective.NOVELTY] = self.envelope.excess(frames)
            result.scores[live] = np.fmax(result.scores[live], scores)

            going = result.statuses[live] == Status.GOING_ON
            if not going.any():
                break
            if not going.all():
                live, frames = live[going], frames[going]
                simulator.keep(going)
                policy.keep(going)
            states = {name: latest.state[name][going] for name in fitted.states}
            if strategies and perturber:
                frames = perturber.frames(strategies[live], radii[live], step / query.horizon, frames, states)
            actions = policy.execute(policy.intend(frames, states))
            if record:
                result.frames.append(frames)
                result.actions.append(actions)
            latest = simulator.step(policy.decoder.for_simulator(actions))
        return result

    def confirm(self, start: int, strategy: Strategies | None, radius: float) -> Counterexample | None:
        """Play the attack at batch size 1, as a user would, and then on the simulator's own library.

        A batch rounds differently, so a run that only just failed there may not fail here.
        """
        run = self.play(np.array([start]), strategy, np.array([radius]), record=True)
        if not len(run.failed):
            return None
        frames = np.reshape(run.frames, (len(run.frames), len(self.limits.errors)))
        actions = np.reshape(run.actions, (len(frames), self.policy.decoder.size)).astype(np.float64)
        path = Counterexample(start, self.seeds[start], radius, Status(run.statuses[0]), frames, actions)
        replayed = replay(self.spec, self._opened[0], path)
        is_same = replayed.status == path.failure and np.array_equal(replayed.intended, actions)
        return replace(path, radius=replayed.radius) if is_same and replayed.radius <= radius else None

    @property
    def _opened(self) -> tuple[FittedPolicy, BatchSimulator]:
        """A worker keeps these from one batch to the next."""
        return worker_state().cache.get(
            "attacked runs",
            self.token,
            lambda: (self.policy, open_batch(self.spec.environment, fast_adapter_for)),
        )
