"""The other end of the bracket: a search over starts, perturbations and disturbances for a run that fails.

Feedback laws evolve on a batched copy of the loop, and with continuous actions the best are then improved
step by step, by gradient. Only a run that `reinproof_spec.traces` replays to a failure is ever returned.
"""

import math
import time
from collections.abc import Iterator
from itertools import count

import numpy as np

from reinproof.reach.attack_confirmation import HEADROOM, confirmed, is_robust
from reinproof.reach.attack_feedback import Features, FeedbackLaws
from reinproof.reach.attack_loop import Attackers, BatchLoop
from reinproof.reach.attack_margins import Margins, Outcome
from reinproof.reach.attack_schedules import Schedules, uphill
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.language.spec import Spec
from reinproof_spec.policy import FittedPolicy
from reinproof_spec.traces import Replay, Replayer

_SHORT_RUN, _LONGEST_WHOLE_RUN = 256, 1024
_STEPS_A_GENERATION = 2**16
_FEWEST_LAWS, _MOST_LAWS = 64, 1024
_GRADIENT_STEPS, _GRADIENT_EVERY = 12, 4
_RUNGS, _TRIED = 16, 4
_CUTS = (0.85, 0.97)  # how far below the best counterexample the next is sought


def find_counterexample(
    spec: Spec,
    policy: FittedPolicy,
    radius: float,
    lowest: float | None = None,
    suspects: tuple[Array, Array] | None = None,
    seconds: float = math.inf,
    patience: int = 16,
    seed: int = 0,
) -> Replay | None:
    """A replayed failure of a spec that has `(all-starts)`, with `Replay.radius` at most `radius`, or None.

    This is a work unit, since it opens the simulator. Without `lowest` it returns the first failure. With
    it, it goes on to seek the least radius, down to `lowest`: give the radius that is proved, or 0.
    `suspects` are the low and high corners [boxes, coordinates] of starts that a proof could not settle, and
    get half of the first tries. It gives up after `patience` generations with no better failure, or soon
    after `seconds`. Short of that deadline, the same arguments give the same result.
    """
    deadline = time.monotonic() + seconds
    with np.errstate(all="ignore"):
        search = _Search(Replayer(spec, policy), deadline, np.random.default_rng(seed))
        generations, best = search.generations(radius, suspects), None
        floor, cuts, idle = radius if lowest is None else min(lowest, radius), list(_CUTS), 0
        while cuts and not search.should_stop():
            failing, idle = next(generations), idle + 1
            found = search.confirm(*failing, floor) if failing else None
            if found and (best is None or found.radius < best.radius):
                best, idle = found, 0
            elif idle < (patience if best is None else patience // 2):
                continue
            else:
                cuts, idle = cuts[1:] if best else [], 0
            if best and best.radius <= floor:
                break
            if best and cuts:
                required = search.replayer.query.radius
                search.radius = max(floor, cuts[0] * best.radius, required if required < best.radius else 0)
    return best


class _Search:
    def __init__(self, replayer: Replayer, deadline: float, generator: np.random.Generator) -> None:
        self.replayer, self.radius = replayer, 0.0
        self._deadline, self._generator = deadline, generator
        self._loop, self._margins = BatchLoop(replayer), Margins(replayer.query, replayer.spec.environment)
        self._horizon = replayer.query.horizon
        is_whole = replayer.query.goal is not None or self._horizon <= _LONGEST_WHOLE_RUN
        self._usual_length = self._horizon if is_whole else _SHORT_RUN

    def should_stop(self) -> bool:
        return time.monotonic() >= self._deadline

    def generations(
        self, radius: float, suspects: tuple[Array, Array] | None
    ) -> Iterator[tuple[Attackers, Floats] | None]:
        """For each generation, the attackers that win at `self.radius`, if any, and at which steps."""
        self.radius = radius
        laws = FeedbackLaws.random(self._loop, self._features(), 4 * self._population(1), self._generator)
        if suspects is not None and len(suspects[0]):
            laws.starts[::2] = self._starts_in(*suspects, laws.starts[::2])
        for generation in count(1):
            length = self._length(generation)
            outcome = self._score(laws, np.full(len(laws.starts), self.radius), length)
            failing = _failing(laws, outcome)
            if not failing and self._loop.decoder.choices is None and generation % _GRADIENT_EVERY == 2:
                objectives = np.argsort(-outcome.fitness.max(axis=1), kind="stable")
                objective = objectives[generation // _GRADIENT_EVERY % len(objectives)]
                failing = self._climb(
                    laws.take(outcome.fitness[[objective]].argmax(axis=1)), objective, length
                )
            yield failing
            fitness = np.where(np.isfinite(outcome.failed_at), np.inf, outcome.fitness)
            laws = laws.next_generation(fitness, self._population(generation + 1), self._generator)

    def confirm(self, attackers: Attackers, failed_at: Floats, floor: float) -> Replay | None:
        """The failure of least radius that these attackers give on the real loop, robust if possible."""
        rungs = np.array([self.radius])
        length = min(self._horizon, max(self._usual_length, 3 * int(failed_at.max())))
        if floor < self.radius:
            required = np.clip(self.replayer.query.radius, floor, self.radius)
            ladder = np.geomspace(max(floor, self.radius / 8), self.radius, _RUNGS)
            rungs = np.unique([floor, required, *ladder, max(floor, self.radius / 64)])
        rows, radii = np.tile(np.arange(len(failed_at)), len(rungs)), np.repeat(rungs, len(failed_at))
        if floor < self.radius:
            failed_at = self._score(attackers.take(rows), radii, length).failed_at
        order = np.lexsort((failed_at, radii))
        order = order[np.isfinite(failed_at[order])]
        fragile = None
        for tried in dict.fromkeys([*order[:_TRIED], *order[_TRIED :: 2 * _TRIED], *order[-1:]]):
            if fragile and (radii[tried] > fragile.radius / _CUTS[-1] or self.should_stop()):
                break
            if fragile and fragile.radius <= self.replayer.query.radius < radii[tried]:
                break
            if replay := confirmed(
                self.replayer, self._loop, attackers.take(rows[[tried]]), float(radii[tried]), length
            ):
                self._usual_length = max(self._usual_length, min(len(replay.actions), _LONGEST_WHOLE_RUN))
                if is_robust(self.replayer, replay):
                    return replay
                fragile = fragile or replay
        return fragile

    def _climb(self, attacker: Attackers, objective: int, length: int) -> tuple[Attackers, Floats] | None:
        for _ in range(_GRADIENT_STEPS):
            stretches = self._loop.rollout(attacker, np.array([self.radius]), length)
            states, moves = map(np.concatenate, zip(*stretches, strict=True))
            run = Schedules(attacker.starts, moves)
            line = uphill(self._loop, self._margins, run, states[:, 0], self.radius, objective)
            outcome = self._score(line, np.full(len(line.starts), self.radius), length)
            best = outcome.fitness[[objective]].argmax(axis=1)
            if (failing := _failing(line, outcome)) or not best[0] or self.should_stop():
                return failing
            attacker = line.take(best)
        return None

    def _score(self, attackers: Attackers, radii: Floats, length: int) -> Outcome:
        stretches = self._loop.rollout(attackers, radii * (1 - HEADROOM), length)
        return self._margins.score(stretches, length, self.should_stop)

    def _length(self, generation: int) -> int:
        """For slow drifts, every fourth run is four times as long, every 16th 16 times, and so on."""
        length = _SHORT_RUN
        while generation % 4 == 0:
            length, generation = 4 * length, generation // 4
        return min(self._horizon, max(length, self._usual_length))

    def _population(self, generation: int) -> int:
        return int(np.clip(_STEPS_A_GENERATION // self._length(generation), _FEWEST_LAWS, _MOST_LAWS))

    def _features(self) -> Features:
        """Features whose scales are measured on a few runs under constant perturbations."""
        loop, size = self._loop, len(self._loop.start_low)
        moves = self._generator.choice([-1.0, 1.0], (1, 32, loop.sensors + len(loop.dynamics.disturbances)))
        runs = Schedules(self._generator.uniform(-1, 1, (32, size)), loop.project(moves))
        stretches = loop.rollout(runs, np.full(32, self.radius), min(self._horizon, _SHORT_RUN // 2))
        states = np.nan_to_num(np.concatenate([stretch for stretch, _ in stretches]))
        spread, pace = (
            np.median(np.abs(offsets), axis=(0, 1))
            for offsets in (states - states[0].mean(axis=0), np.diff(states, axis=0))
        )
        return Features(np.where(spread > 0, spread, 1), np.where(pace > 0, pace, 1), self._usual_length)

    def _starts_in(self, low: Array, high: Array, shares: Floats) -> Floats:
        """Points of the boxes, in the units of the start box."""
        loop, boxes = self._loop, np.resize(self._generator.permutation(len(low)), len(shares))
        points = low[boxes] + (high[boxes] - low[boxes]) * (shares + 1) / 2
        units = 2 * (points - loop.start_low) / (loop.start_high - loop.start_low) - 1
        return np.nan_to_num(units).clip(-1, 1)


def _failing(attackers: Attackers, outcome: Outcome) -> tuple[Attackers, Floats] | None:
    """The few attackers that fail the run soonest, with those steps. They are the likeliest to replay."""
    order = np.lexsort((-outcome.fitness.max(axis=0), outcome.failed_at))[: 2 * _TRIED]
    order = order[np.isfinite(outcome.failed_at[order])]
    return (attackers.take(order), outcome.failed_at[order]) if len(order) else None
