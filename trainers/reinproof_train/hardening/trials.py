"""Measures a policy as `check` sees it: from its ONNX files, on seeds that no claim is about."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple, cast

import numpy as np

from reinproof.workers import Workers
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.episodes.clean import CleanRollouts
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import SimulatorFacts
from reinproof_train.trained import Examiner, SearchedStart

# Three ranges of seeds that never meet, and that fit a 32-bit integer.
TRAINING, VALIDATION, TEST = 2**30, 3 * 2**29, 7 * 2**28
_TRAINING_SEEDS = VALIDATION - TRAINING


class Comparison(NamedTuple):
    """The returns of two policies from the same seeds."""

    old: Floats
    new: Floats

    @property
    def change(self) -> float:
        return float(np.mean(self.new - self.old))

    @property
    def standard_error(self) -> float:
        return float(np.std(self.new - self.old, ddof=1)) / math.sqrt(len(self.old))

    def loses_more_than(self, share: float, *, beyond_errors: float = 0) -> bool:
        return not -self.change - beyond_errors * self.standard_error <= share * abs(self.old.mean())

    def __str__(self) -> str:
        return (
            f"{self.old.mean():.4g} before and {self.new.mean():.4g} after, over {len(self.old):,} episodes "
            f"(a change of {self.change:+.2g}, with a standard error of {self.standard_error:.2g})"
        )


@dataclass(frozen=True)
class Trials:
    examiner: Examiner
    workers: Workers
    facts: SimulatorFacts
    batch_size: int
    claimed: frozenset[int]

    def seeds(self, first: int, number: int) -> list[int]:
        return list(islice(self._unclaimed(first), number))

    def training_seeds(self, random: np.random.Generator, number: int) -> list[int]:
        return self.seeds(TRAINING + int(random.integers(_TRAINING_SEEDS // 2)), number)

    def play(self, problem: Problem, seeds: Sequence[int]) -> tuple[Floats, Integers]:
        """The return and the length of a whole episode from each seed, with no attack."""
        rollouts = CleanRollouts.of(problem, self.facts, self.examiner.adapt)
        units = np.array_split(seeds, math.ceil(len(seeds) / self.batch_size))
        returns, lengths = zip(*self.workers.map(rollouts.play, units), strict=True)
        return np.concatenate(returns), np.concatenate(lengths)

    def search(
        self, problem: Problem, seeds: Sequence[int], *, radius: float = 0, up_to: float | None = None
    ) -> list[SearchedStart]:
        spec = cast(Spec, problem.spec)
        query = replace(cast(SafetyQuery, spec.query), starts=tuple(seeds), radius=radius, search_up_to=up_to)
        return self.examiner.search(Problem(replace(spec, query=query), problem.models))

    def _unclaimed(self, first: int) -> Iterator[int]:
        return (seed for seed in count(first) if seed not in self.claimed)
