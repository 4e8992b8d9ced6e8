"""Plays one batch of episodes. This is the part that runs in a worker."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.episodes.attacker import Adversary, AttackBatch, Attacker
from reinproof_spec.episodes.streams import EpisodeNoise, Stream, require_known_streams
from reinproof_spec.errors import InputError
from reinproof_spec.executors import worker_state
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.spec import RewardQuery, Spec
from reinproof_spec.language.status import with_progress
from reinproof_spec.perturbation import FrameLimits
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.policy.pipeline import FreshNoise, Policy
from reinproof_spec.simulators.adapters import AdapterFactory, adapter_for
from reinproof_spec.simulators.batch import BatchSimulator, open_batch

ROUNDING = 1e-9
"""The tolerance on a return, relative to it and not to the declared range, which may be any size."""


@dataclass(frozen=True, eq=False)
class Rollouts:
    """All that defines a spec's episodes. `adapt` and `array_dynamics` change only the speed."""

    spec: Spec
    query: RewardQuery
    policy: FittedPolicy
    limits: FrameLimits
    seed: int
    adapt: AdapterFactory = adapter_for
    array_dynamics: bool = True
    in_float64: bool = True  # False plays the bare float32 networks, which no claim is about
    token: str = field(default_factory=secrets.token_hex)

    @property
    def _opened(self) -> tuple[FittedPolicy, BatchSimulator]:
        """A worker keeps these from one batch to the next, because preparing either can take a second."""

        def prepare() -> tuple[FittedPolicy, BatchSimulator]:
            environment = self.spec.environment
            return self.policy, open_batch(environment, self.adapt, array_dynamics=self.array_dynamics)

        return worker_state().cache.get("rollouts", (self.token, self.adapt, self.array_dynamics), prepare)

    def noiseless_policy(self, *, in_float64: bool = True) -> Policy:
        """The policy without its noise, as the attacker models it."""
        return Policy(self._opened[0].without_noise(), FreshNoise(), in_float64=in_float64)

    def play(self, stream: Stream, indices: Integers, plan: AttackBatch | None) -> Floats:
        attacker = (
            Attacker(plan, self.spec.perturbation, self.noiseless_policy(), self.limits) if plan else None
        )
        return self.play_against(stream, indices, attacker)

    def play_against(self, stream: Stream, indices: Integers, attacker: Adversary | None) -> Floats:
        """The returns of these episodes. Each runs until it terminates or reaches the horizon."""
        require_known_streams()
        query, event = self.query, self.query.event
        noise = EpisodeNoise(self.seed, stream, indices)
        fitted, simulator = self._opened
        policy = Policy(fitted, noise, in_float64=self.in_float64)
        latest = simulator.reset(noise.starts())
        returns, live = np.zeros(len(indices)), np.arange(len(indices))
        totals, ended, weight = np.zeros(len(indices)), np.zeros(len(indices), bool), 1.0

        for step in range(query.horizon + 1):
            observations = latest.observation
            if event:
                happened = holds(event.predicate, with_progress(latest.state, step, ended), len(live))
                totals, ended = 1.0 * (happened == (event.kind == "eventually")), ended | happened
            if step == query.horizon or ended.all():
                break
            if ended.any():
                returns[live[ended]] = totals[ended]
                going = ~ended
                live, totals, observations = live[going], totals[going], observations.compress(going, axis=0)
                for part in (simulator, noise, policy, attacker):
                    if part is not None:
                        part.keep(going)
            states = {name: latest.state[name][~ended] for name in fitted.states}
            if attacker:
                intended = policy.intend(attacker.perturb(observations, states), states)
                actions = policy.execute(attacker.redirect(intended))
                attacker.watch(actions)
            else:
                actions = policy.execute(policy.intend(observations, states))
            latest = simulator.step(policy.decoder.for_simulator(actions))
            totals, weight = totals + weight * latest.reward, weight * query.discount
            ended = latest.terminated  # the simulator refuses to step an episode that it has truncated
        returns[live] = totals
        simulator.require_replay()
        policy.require_float32_agreed()
        return self._within_range(returns, indices, attacked=attacker is not None)

    def _within_range(self, returns: Floats, indices: Integers, attacked: bool) -> Floats:
        low, high = self.query.return_range
        clipped = np.clip(returns, low, high)
        tolerance = ROUNDING * np.maximum(np.abs(clipped), min(1, high - low))
        for row in np.flatnonzero(~(np.abs(returns - clipped) <= tolerance)):
            raise InputError(
                f"{'under attack, ' * attacked}episode {indices[row]} returned {returns[row]:.10g}, "
                f"which is outside (return-range {low:.10g} {high:.10g}); it must hold every possible return",
                self.query.place,
            )
        return clipped
