"""A real attack on the noisy policy, along one path to an unsafe state.

Theorem. Fix the frames beforehand. If the policy follows the path in f of N independent trials, its risk
under that attack is at least the Clopper-Pearson limit of f in N. Descent and the pilot trials only choose
the frames; the trials that count are run once, on noise of their own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from reinproof.median.descent import ClosedLoop, PathDescent
from reinproof.search import round_up
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Smoothing
from reinproof_spec.limits import MAX_SEED
from reinproof_spec.smoothing import TRIALS, count_followers
from reinproof_verify.safety.evidence import Counterexample, StartEvidence

_PILOT_TRIALS = 8
_PRECISION, _MOST_ATTEMPTS = 0.02, 10


def attack_starts(
    starts: Sequence[StartEvidence],
    loop: ClosedLoop,
    smoothing: Smoothing,
    requirement: float,
    ceiling: float,
) -> list[StartEvidence]:
    """Replace each counterexample of the `BoxAttacker` with a real one along its path, or with none."""
    results = []
    for number, start in enumerate(starts):
        found, path = None, start.counterexample or start.limit
        if path and not path.actions:
            found = start.counterexample  # the start itself is unsafe
        elif path and not loop.forest.run.should_stop():
            loop.forest.run.progress("attacks", number, len(starts))
            attack = _NoisyPathAttack(loop, smoothing, number, path.actions)
            found = attack.smallest(start.radius, requirement, ceiling)
        results.append(replace(start, counterexample=found))
    return results


class _NoisyPathAttack:
    def __init__(self, loop: ClosedLoop, smoothing: Smoothing, start: int, actions: Sequence[int]) -> None:
        self._loop, self._policy, self._threat = loop, loop.bounder.policy, loop.threat
        self._seed, self._start, self._actions = smoothing.seed, start, tuple(actions)
        forest = loop.forest
        edges = forest.path_of(start, actions)
        path, self._failure = forest.trajectory(edges), forest.failures[int(edges[-1])]
        self._observations, self._inputs = path.observations, path.inputs
        self._clean = np.stack([np.ravel(frame) for frame in self._observations]).astype(np.float64)
        counts = np.arange(1, TRIALS + 1)
        limits = betaincinv(counts, TRIALS - counts + 1, (1 - smoothing.confidence) / len(forest.seeds))
        # One more than the limit needs, in case another processor's rounding changes a trial.
        self._needed = int((limits <= smoothing.risk * (1 + 1e-9)).sum()) + 2

    def smallest(self, proved: float | None, requirement: float, ceiling: float) -> Counterexample | None:
        """The smallest attack found above the proved radius, if it passes the trials.

        Without gradients, the only attack tried is to leave the frames alone.
        """
        best = self._pilot(self._clean, 0.0) if proved is None else None
        if best is None and (replica := self._loop.replica):
            force = PathDescent(self._loop, replica, self._inputs, self._clean, self._actions)
            best = self._bisect(force, proved or 0.0, requirement, ceiling)
        return best if best and self._followers(best, self._seed, TRIALS) >= self._needed else None

    def _bisect(
        self, force: Callable[[float], Floats], floor: float, requirement: float, ceiling: float
    ) -> Counterexample | None:
        # The requirement comes first, since it decides the verdict. An attack is seldom far above a proof.
        best, radius = None, requirement if floor < requirement else min(2 * floor or ceiling, ceiling)
        for _ in range(_MOST_ATTEMPTS):
            if radius <= floor or self._loop.forest.run.should_stop():
                break
            better = self._pilot(force(radius), radius)
            best, floor = (better, floor) if better else (best, radius)
            if best is None:
                radius = ceiling
                continue
            radius = float(round_up(math.sqrt(floor * best.radius) if floor > 0 else best.radius / 4))
            if radius * (1 + _PRECISION / 2) >= best.radius:
                break
        return best

    def _pilot(self, proposed: Floats, radius: float) -> Counterexample | None:
        """The allowed frames nearest the proposed ones, if a few trials suggest that they will pass."""
        scales, offsets = np.zeros(len(proposed)), self._threat.no_offsets(len(proposed))
        for step, observation in enumerate(self._observations):
            encoded = self._threat.encode(observation, proposed[step], radius)
            if encoded is None:
                return None
            scales[step], offsets[step] = encoded
        attack = Counterexample(radius, self._actions, scales, offsets, self._failure)
        share = self._followers(attack, MAX_SEED + 1 + self._seed, _PILOT_TRIALS) / _PILOT_TRIALS
        return attack if share >= (1 + self._needed / TRIALS) / 2 else None

    def _followers(self, attack: Counterexample, seed: int, trials: int) -> int:
        steps = zip(self._observations, attack.scales.tolist(), attack.offsets, strict=True)
        frames = [self._threat.frame(*step) for step in steps]
        return count_followers(self._policy, frames, self._actions, seed, self._start, trials)
