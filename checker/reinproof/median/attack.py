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

from reinproof.median.descent import PathDescent, Target
from reinproof.search.radii import round_up
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import SafetyQuery, Smoothing
from reinproof_spec.limits import MAX_SEED
from reinproof_spec.smoothing import TRIALS, count_followers
from reinproof_verify.safety.evidence import Counterexample, StartEvidence

_PILOT_TRIALS = 8
_PRECISION, _MOST_ATTEMPTS = 0.02, 10


def attack_starts(
    starts: Sequence[StartEvidence], query: SafetyQuery, smoothing: Smoothing, target: Target
) -> list[StartEvidence]:
    """Replace each counterexample of the `BoxAttacker` with a real one along its path, or with none."""
    ceiling = max(query.radius, query.search_up_to or 0)
    results = []
    for number, start in enumerate(starts):
        found, lead = None, start.counterexample or start.limit
        if lead and not lead.actions:
            found = start.counterexample  # the start itself is unsafe
        elif lead and not target.forest.run.should_stop():
            target.forest.run.progress("attacks", number, len(starts))
            attack = PathAttack(target, smoothing, number, lead.actions)
            found = attack.least(start.radius, query.radius, ceiling)
        results.append(replace(start, counterexample=found))
    return results


class PathAttack:
    def __init__(self, target: Target, smoothing: Smoothing, start: int, actions: Sequence[int]) -> None:
        self._target, self._policy, self._threat = target, target.questions.policy, target.threat
        self._seed, self._start, self._actions = smoothing.seed, start, tuple(actions)
        forest = target.forest
        nodes = [int(forest.roots[start])]
        for action in actions[:-1]:
            nodes.append(int(forest.child[nodes[-1] * forest.actions + action]))
        self._observations = [forest.observations[node] for node in nodes]
        self._inputs = forest.inputs(np.array(nodes))
        self._clean = np.stack([np.ravel(frame) for frame in self._observations]).astype(np.float64)
        counts = np.arange(1, TRIALS + 1)
        limits = betaincinv(counts, TRIALS - counts + 1, (1 - smoothing.confidence) / len(forest.seeds))
        # One more than the limit needs, in case another processor's last bits turn a trial.
        self._needed = int((limits <= smoothing.risk * (1 + 1e-9)).sum()) + 2

    def least(self, proved: float | None, requirement: float, ceiling: float) -> Counterexample | None:
        """The smallest attack found above the proved radius, if it passes the trials.

        Without gradients, the only attack tried is to leave the frames alone.
        """
        best = self._pilot(self._clean, 0.0) if proved is None else None
        if best is None and (replica := self._target.replica):
            force = PathDescent(self._target, replica, self._inputs, self._clean, self._actions)
            best = self._bisect(force, proved or 0.0, requirement, ceiling)
        return best if best and self._followers(best, self._seed, TRIALS) >= self._needed else None

    def _bisect(
        self, force: Callable[[float], Floats], floor: float, requirement: float, ceiling: float
    ) -> Counterexample | None:
        # The requirement comes first, since it decides the verdict. An attack is seldom far above a proof.
        best, radius = None, requirement if floor < requirement else min(2 * floor or ceiling, ceiling)
        for _ in range(_MOST_ATTEMPTS):
            if radius <= floor or self._target.forest.run.should_stop():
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

    def _pilot(self, wishes: Floats, radius: float) -> Counterexample | None:
        """The allowed frames nearest these, if they work so often that the trials should agree."""
        scales, offsets = np.zeros(len(wishes)), self._threat.no_offsets(len(wishes))
        for step, observation in enumerate(self._observations):
            encoded = self._threat.encode(observation, wishes[step], radius)
            if encoded is None:
                return None
            scales[step], offsets[step] = encoded
        attack = Counterexample(radius, self._actions, scales, offsets)
        share = self._followers(attack, MAX_SEED + 1 + self._seed, _PILOT_TRIALS) / _PILOT_TRIALS
        return attack if share >= (1 + self._needed / TRIALS) / 2 else None

    def _followers(self, attack: Counterexample, seed: int, trials: int) -> int:
        steps = zip(self._observations, attack.scales.tolist(), attack.offsets, strict=True)
        frames = [self._threat.frame(*step) for step in steps]
        return count_followers(self._policy, frames, self._actions, seed, self._start, trials)
