"""Restarts, and the radius that they aim at. The result does not depend on the number of workers."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import binom

from reinproof.backend import Run
from reinproof.falsification.evolution import Hit, Population, evolve, transfer
from reinproof.falsification.runs import Objective, Runs
from reinproof.falsification.strategies import Envelope, Layout, Strategies
from reinproof_spec.executors import wait_for
from reinproof_spec.language.spec import SampledStarts

POPULATIONS, ROUNDS = 4, 3
_ROUNDS_WITH_A_TIMEOUT = 24
_KNOTS = (2, 8, 32)
_AIMS = (0.85, 0.85, 0.97)  # by round, as shares of the smallest attack so far
_STARTS_IN_ENVELOPE = 16


def effort(horizon: int, has_array_dynamics: bool) -> tuple[int, int]:
    """A population's size, and its generations in a round."""
    size, steps = (48, 80_000) if has_array_dynamics else (16, 40_000)
    return size, min(max(steps // (size * horizon), 3), 8)


class Search:
    """`hits` holds the smallest attack so far on each start, so a stopped search keeps what it has found."""

    def __init__(self, runs: Runs, run: Run, has_array_dynamics: bool) -> None:
        self.hits: dict[int, Hit] = {}
        self._runs, self._run, self._query = runs, run, runs.query
        self._sample = runs.query.starts if isinstance(runs.query.starts, SampledStarts) else None
        self._size, self._generations = effort(runs.query.horizon, has_array_dynamics)
        self._scores = np.full((len(runs.seeds), len(Objective)), -np.inf)
        self._tries, self._aim = np.zeros(len(runs.seeds), np.int64), _AIMS[0]

    @property
    def is_violated(self) -> bool:
        broken = sum(hit.path.radius <= self._query.radius for hit in self.hits.values())
        if self._sample is None:
            return broken > 0
        # The Clopper-Pearson limit as a test, with a margin for another machine's last digits.
        chance = binom.sf(broken - 1, self._sample.count, min(1 - self._sample.at_least + 2e-9, 1))
        return bool(chance < 1 - self._sample.confidence)

    def explore(self) -> None:
        self._transfer(None)
        if self._is_over:
            return
        surveying = self._run.workers.submit(_envelope, self._runs)
        self._runs = replace(self._runs, envelope=wait_for(surveying, self._run.should_stop))
        rounds = _ROUNDS_WITH_A_TIMEOUT if math.isfinite(self._run.deadline) else ROUNDS
        for number in range(rounds + len(self._tries)):
            broken = len(self.hits)
            self._round(number)
            # A sample goes on for as long as its rounds break more starts.
            if self._is_over or (number + 1 >= rounds and not (self._sample and len(self.hits) > broken)):
                return

    @property
    def _best(self) -> Hit | None:
        return min(self.hits.values(), key=lambda hit: hit.path.radius, default=None)

    @property
    def _radius(self) -> float:
        """A little below the smallest attack, but never past the requirement before that has been broken."""
        required = self._query.radius
        if self._sample or self._best is None:
            return self._query.search_up_to or required
        least = self._best.path.radius
        return max(self._aim * least, required if least > required else 0.0)

    @property
    def _is_over(self) -> bool:
        is_decided = self.is_violated and self._query.search_up_to is None
        return is_decided or self._radius == 0 or not len(self._open_starts)

    @property
    def _open_starts(self) -> np.typing.NDArray[np.int64]:
        return np.setdiff1d(np.arange(len(self._tries)), list(self.hits) if self._sample else [])

    def _round(self, number: int) -> None:
        self._aim = _AIMS[number % len(_AIMS)]
        populations = [self._population(number, index) for index in range(POPULATIONS)]
        for generation in range(self._generations):
            self._run.progress(f"attacking at radius {self._radius:.3g}", generation, self._generations)
            results = self._run.workers.map(
                partial(evolve, self._runs, self._radius), populations, self._run.should_stop
            )
            for index, (population, hit) in enumerate(results):
                populations[index] = population
                self._keep(hit)
            if self._is_over or (self._sample and all(it.start in self.hits for it in populations)):
                break
        for population in populations if len(self._tries) > 1 else ():
            if population.elites and not self._is_over:
                self._transfer(population.elites[[0]])

    def _population(self, number: int, index: int) -> Population:
        """Population 0 refines the smallest attack. Others take the least tried, most promising starts."""
        objectives, starts = self._objectives(), self._open_starts
        objective = objectives[0 if index % 2 == 0 else (number + index // 2) % len(objectives)]
        random = np.random.default_rng([number, index])
        if index == 0 and not self._sample and (best := self._best) and best.strategy:
            return Population(
                best.path.start, best.strategy.layout, objective, self._size, random, best.strategy
            )
        start = int(starts[np.lexsort((-self._scores[starts, objective], self._tries[starts]))[0]])
        self._tries[start] += 1
        knots = _KNOTS[(number + index) % len(_KNOTS)]
        layout = Layout(len(self._runs.limits.errors), self._runs.policy.decoder.size, knots)
        return Population(start, layout, objective, self._size, random)

    def _objectives(self) -> list[Objective]:
        is_graded = np.isfinite(self._scores[:, Objective.MARGIN]).any()
        may_end = self._query.goal or self._query.allows_termination
        uses = (is_graded, self._query.goal, not may_end or (self._query.unsafe and not is_graded))
        return [objective for objective, is_used in zip(Objective, uses, strict=True) if is_used]

    def _transfer(self, strategy: Strategies | None) -> None:
        """Try the strategy on every unbroken start. Its scores also show where to search next."""
        starts = self._open_starts
        parts = np.array_split(starts, math.ceil(len(starts) / self._size))
        trial = partial(transfer, self._runs, self._radius, self._size)
        results = self._run.workers.map(trial, ((strategy, part) for part in parts), self._run.should_stop)
        for part, (outcomes, hits) in zip(parts, results, strict=True):
            self._scores[part] = np.maximum(self._scores[part], outcomes.scores)
            for hit in hits:
                self._keep(hit)
            if self._is_over:
                break

    def _keep(self, hit: Hit | None) -> None:
        if hit and ((known := self.hits.get(hit.path.start)) is None or hit.path.radius < known.path.radius):
            self.hits[hit.path.start] = hit


def _envelope(runs: Runs) -> Envelope:
    starts = np.arange(min(len(runs.seeds), _STARTS_IN_ENVELOPE))
    frames = runs.play(starts, None, np.zeros(len(starts)), record=True).frames
    return Envelope.of(np.concatenate(frames or [np.zeros((1, len(runs.limits.errors)))]))
